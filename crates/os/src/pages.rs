//! The pages that an adapter shares with us.
//!
//! They are never borrowed as a slice: a peer may write them at any time.

use std::ffi::{c_int, c_void};
use std::ptr;

use zerocopy::{FromBytes, IntoBytes};

use super::buffers::{ReceiveBuffers, SendBuffers};
use super::fork::PerProcess;
use super::heap;
use super::sync::Mutex;
use abi::{Errno, Result};

/// Faulting pages in and freeing them is much of what a connection costs, so some are kept.
static SPARES: PerProcess<Mutex<Vec<Pages>>> = PerProcess::new();
const MAX_SPARES: usize = 8;
const MAX_SPARE_LENGTH: usize = 64 * 1024;

/// Pages that a forked child does not get, unless they are [shared](Self::shared). An access beyond
/// them is a bug, and touches nothing.
pub struct Pages {
    start: *mut c_void,
    length: usize,
    is_shared: bool,
}

pub fn page_size() -> usize {
    // SAFETY: there are no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

// SAFETY: the pages belong to no thread.
unsafe impl Send for Pages {}

impl Pages {
    /// They may hold what an earlier user left.
    pub fn any(length: usize) -> Result<Self> {
        Self::spare(length).map_or_else(|| Self::map(length), Ok)
    }

    pub fn zeroed(length: usize) -> Result<Self> {
        let Some(pages) = Self::spare(length) else { return Self::map(length) };
        // SAFETY: the range is the mapping.
        unsafe { pages.start.write_bytes(0, length) };
        Ok(pages)
    }

    fn spare(length: usize) -> Option<Self> {
        let mut spares = SPARES.existing()?.lock();
        let at = spares.iter().rposition(|spare| spare.length == length)?;
        Some(spares.remove(at))
    }

    /// Keeps the pages for reuse, and leaves `self` empty. No adapter may reach them any more.
    pub fn give_back(&mut self) {
        let pages = std::mem::replace(self, Self { start: ptr::null_mut(), length: 0, ..*self });
        if (1..=MAX_SPARE_LENGTH).contains(&pages.length)
            && !pages.is_shared
            && let Ok(mut spares) = SPARES.lock()
        {
            let oldest = (spares.len() == MAX_SPARES).then(|| spares.remove(0));
            let _ = heap::push(&mut spares, pages);
            // Unlocks before it unmaps.
            drop((spares, oldest));
        }
    }

    fn map(length: usize) -> Result<Self> {
        Self::anonymous(length, libc::MAP_PRIVATE).map(Self::keep_from_children)
    }

    /// Zeroed pages that forked children share. They take no memory until they are touched.
    pub fn shared(length: usize) -> Result<Self> {
        Self::anonymous(length, libc::MAP_SHARED | libc::MAP_NORESERVE)
    }

    fn anonymous(length: usize, flags: c_int) -> Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches nothing else.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) };
        Self::mapped(start, length, flags & libc::MAP_SHARED != 0)
    }

    fn mapped(start: *mut c_void, length: usize, is_shared: bool) -> Result<Self> {
        // EAGAIN here means the locked-memory limit, not "try again".
        (start != libc::MAP_FAILED).then(|| Self { start, length, is_shared }).ok_or(Errno::ENOMEM)
    }

    /// Else a fork would copy them, or on older kernels move them from under the adapter.
    fn keep_from_children(self) -> Self {
        #[cfg(not(miri))]
        // SAFETY: the range is the mapping.
        unsafe {
            libc::madvise(self.start, self.length, libc::MADV_DONTFORK)
        };
        self
    }

    /// A second mapping of the first `length` bytes of shared pages.
    pub fn alias(&self, length: usize) -> Result<Self> {
        if !self.is_shared || length > self.length {
            return Err(Errno::EINVAL);
        }
        // SAFETY: with no old length, the mapping stays as it is.
        let start = unsafe { libc::mremap(self.start, 0, length, libc::MREMAP_MAYMOVE) };
        Self::mapped(start, length, true).map(Self::keep_from_children)
    }

    /// New pages with the same bytes.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::map(self.length)?;
        // SAFETY: both ranges are whole mappings.
        unsafe { ptr::copy(self.start.cast::<u8>(), copy.start.cast(), self.length) };
        Ok(copy)
    }

    /// Takes the first `length` bytes away, which must be whole pages.
    pub fn split_front(&mut self, length: usize) -> Option<Self> {
        (length <= self.length && length.is_multiple_of(page_size())).then(|| {
            let front = Self { length, ..*self };
            self.start = self.start.wrapping_byte_add(length);
            self.length -= length;
            front
        })
    }

    /// Frees the first `length` bytes of shared pages, for every process. They read as zero again.
    pub fn clear_front(&self, length: usize) {
        // SAFETY: the range lies within the pages, or is rounded up to them.
        unsafe { libc::madvise(self.start, length.min(self.length), libc::MADV_REMOVE) };
    }

    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn at(&self, offset: usize, length: usize) -> Option<*mut u8> {
        let is_within = offset.checked_add(length).is_some_and(|end| end <= self.length);
        debug_assert!(is_within, "{length} bytes at {offset} are beyond {}", self.length);
        is_within.then(|| self.start.cast::<u8>().wrapping_add(offset))
    }

    pub fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read(offset, value.as_mut_bytes());
        value
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        if let Some(from) = self.at(offset, bytes.len()) {
            // SAFETY: the range lies within the pages.
            unsafe { ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) }
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        if let Some(to) = self.at(offset, bytes.len()) {
            // SAFETY: the range lies within the pages.
            unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) }
        }
    }

    /// Copies `length` bytes from `offset` to the offset `to` of other pages.
    pub fn copy_to(&self, offset: usize, length: usize, other: &Self, to: usize) {
        if let Some((from, to)) = self.at(offset, length).zip(other.at(to, length)) {
            // SAFETY: each range lies within its pages.
            unsafe { ptr::copy(from, to, length) }
        }
    }

    /// Copies up to `length` bytes to the program, and returns how many.
    pub fn copy_out(&self, offset: usize, length: usize, cursor: &mut ReceiveBuffers<'_>) -> usize {
        let Some(from) = self.at(offset, length) else { return 0 };
        // SAFETY: the piece lies within the pages, and within the program's buffer.
        cursor.advance(length, |to, at, length| unsafe { ptr::copy(from.add(at), to, length) })
    }

    /// Copies up to `length` bytes from the program, and returns how many.
    pub fn copy_in(&self, offset: usize, length: usize, cursor: &mut SendBuffers<'_>) -> usize {
        let Some(to) = self.at(offset, length) else { return 0 };
        // SAFETY: the piece lies within the pages, and within the program's buffer.
        cursor.advance(length, |from, at, length| unsafe { ptr::copy(from, to.add(at), length) })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: the mapping is ours.
            unsafe { libc::munmap(self.start, self.length) };
        }
    }
}
