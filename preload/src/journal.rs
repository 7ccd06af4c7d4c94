//! A connection's send ring and latest checkpoint, in memory that forked relatives share.
//!
//! With it, another holder can return the connection to TCP after its user has been killed. So each
//! change takes effect with a single store.

use std::sync::atomic::{Ordering, compiler_fence};

use abi::Result;
use libc::iovec;
use os::pages::{Pages, page_size};
use proto::migration::{Checkpoint, WINDOW};
use zerocopy::IntoBytes;

use crate::reason::Reason;
use crate::sys::tcp::Linger;

const RING: usize = WINDOW as usize;
/// 1 or 2 for the valid checkpoint, or 0 while the kernel's socket may not match either.
const CURRENT: usize = RING;
const IS_EXPOSED: usize = RING + 1;
const PIN: usize = RING + 2;
const LINGER: usize = RING + 8;
const CHECKPOINTS: usize = RING + 16;

pub struct Journal(Pages);

/// Room for several, which costs one mapping.
pub struct Journals(Pages);

impl Journals {
    fn size() -> usize {
        (RING + 1).next_multiple_of(page_size())
    }

    pub fn new(count: usize) -> Result<Self> {
        Pages::shared(count.saturating_mul(Self::size())).map(Self)
    }

    pub fn take(&mut self) -> Option<Journal> {
        self.0.split_front(Self::size()).map(Journal)
    }
}

impl Journal {
    #[inline]
    pub fn ring(&self) -> &Pages {
        &self.0
    }

    /// The ring's bytes between two offsets of the stream.
    pub fn parts(&self, start: u64, end: u64) -> [iovec; 2] {
        let (offset, length) = ((start % WINDOW) as usize, (end - start).min(WINDOW) as usize);
        let part = |offset, iov_len| iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(self.0.address() + offset),
            iov_len,
        };
        let first = length.min(RING - offset);
        [part(offset, first), part(0, length - first)]
    }

    pub fn free_ring(&self) {
        self.0.clear_front(RING);
    }

    #[inline]
    pub fn save(&self, checkpoint: &Checkpoint) {
        let spare = u8::from(self.0.load::<u8>(CURRENT) == 1);
        self.0.write(
            CHECKPOINTS + usize::from(spare) * size_of::<Checkpoint>(),
            checkpoint.as_bytes(),
        );
        self.commit(spare + 1);
    }

    /// Until the next save, no heir can go on.
    pub fn invalidate(&self) {
        self.commit(0);
    }

    #[inline]
    fn commit(&self, current: u8) {
        compiler_fence(Ordering::SeqCst);
        self.0.write(CURRENT, &[current]);
        compiler_fence(Ordering::SeqCst);
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        let which = self.0.load::<u8>(CURRENT).checked_sub(1).filter(|&which| which < 2)?;
        Some(self.0.load(CHECKPOINTS + usize::from(which) * size_of::<Checkpoint>()))
    }

    /// The program's own `SO_LINGER`.
    pub fn linger(&self) -> Linger {
        self.0.load(LINGER)
    }

    pub fn set_linger(&self, linger: Linger) {
        self.0.write(LINGER, linger.as_bytes());
    }

    /// Whether a relative has let another program inherit the socket.
    pub fn is_exposed(&self) -> bool {
        self.0.load::<u8>(IS_EXPOSED) != 0
    }

    pub fn expose(&self) {
        self.0.write(IS_EXPOSED, &[1]);
    }

    /// Why a relative keeps the connection on TCP for all.
    pub fn pin(&self) -> Option<Reason> {
        Reason::from_code(self.0.load(PIN))
    }

    pub fn set_pin(&self, reason: Reason) {
        self.0.write(PIN, &[reason.code()]);
    }
}
