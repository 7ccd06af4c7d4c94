//! What is known of a socket without taking its lock. That is all that a call on plain TCP needs.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use os::log::{self, Level, info};
use os::sync::Notifier;
use os::thread;
use os::time::now_ms;
use proto::address::Address;
use zerocopy::IntoBytes;

use crate::completions::Demand;
use crate::hidden;
use crate::journal::Journal;
use crate::link::Link;
use crate::listing::Listing;
use crate::reason::Reason;
use crate::session::Session;
use crate::set::Watch;
use crate::sys::lock::{InChild, Lock};
use crate::sys::signals::Critical;
use crate::sys::slab::{Pooled, Ref, Slab, Slot};
use crate::sys::tcp::Tcp;
use crate::table::Table;
use crate::usage::Usage;
use crate::wakers::Wakers;

pub static CONNECTIONS: Table<Connection> = Table::new();

static EPOCH: AtomicU32 = AtomicU32::new(1);
static TRANSITIONS: AtomicU32 = AtomicU32::new(1);

/// Whether it is descriptor 0, 1 or 2, which stdio may use without `fdopen`.
pub fn is_standard_stream(connection: &Ref<Connection>) -> bool {
    (0..=2).any(|fd| CONNECTIONS.key_of(fd) == connection.key())
}

/// It changes whenever other processes may have come to hold our sockets.
#[inline]
pub fn epoch() -> u32 {
    EPOCH.load(SeqCst)
}

pub fn next_epoch() {
    EPOCH.fetch_add(1, SeqCst);
}

/// While this stays the same, no socket has begun to need more than the kernel's `poll`.
#[inline]
pub fn transitions() -> u32 {
    TRANSITIONS.load(SeqCst)
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    pub struct Flags: u32 {
        /// Calls go through the lock: it has a session, or is being connected to a direct peer.
        const MANAGED = 1 << 0;
        /// Another process may hold it, and this one must claim it before its next use.
        const UNCLAIMED = 1 << 1;
        /// The next data call waits for the move.
        const AWAITS_MOVE = 1 << 2;
        /// The `RDMAV_FORK_SAFE` handshake is still to be done.
        const AWAITS_HANDSHAKE = 1 << 3;
        /// If its non-blocking connect fails, a direct peer may answer.
        const MAY_DIAL = 1 << 4;
        const NOT_PLAIN = 0b1_1111;

        const NONBLOCKING = 1 << 5;
        const LISTENING = 1 << 6;
        const INCOMING = 1 << 7;
        /// Another process has held it.
        const SHARED = 1 << 8;
        /// Another program has.
        const EXPOSED = 1 << 9;
        /// Stdio may use it at any time, so its claim is never given up.
        const STDIO = 1 << 10;
        /// The worker has been asked to move it.
        const REQUESTED = 1 << 11;
        /// Its peer in the kernel is a relay.
        const RELAYED = 1 << 12;
        const CLOSED = 1 << 13;
    }
}

/// The upper half of the flags' word counts calls on plain TCP.
const ONE_CALL: u64 = 1 << 32;
/// What the log last said, if not a reason's code.
const ON_RDMA: u8 = u8::MAX;

/// What the worker needs to meet the peer.
#[derive(Clone, Copy, PartialEq)]
pub struct Request {
    pub serial: u32,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The socket's inode, if other programs may hold it.
    pub exposed_inode: Option<u64>,
    pub has_unseen_waits: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub journal: Option<Journal>,
    pub session: Option<Session>,
    /// Only the worker puts it here, and takes it away.
    pub link: Option<Box<Link>>,
    pub demand: Option<Demand>,
    pub request: Option<Request>,
    pub serial: u32,
    pub is_dialing: bool,
    /// The local and the peer's address, where the kernel's are a relay's.
    pub names: Option<[SocketAddr; 2]>,
    /// How many sessions in a row have ended badly, and how many of those have risked digests.
    pub failures: u8,
    pub failed_proofs: u8,
    /// The program's time-outs for receiving and sending, and its `TCP_INQ`.
    pub timeouts: [Option<Duration>; 2],
    pub reports_unread: bool,
}

#[derive(Default)]
pub struct Connection {
    /// The descriptor that we use, or -1.
    fd: AtomicI32,
    descriptors: AtomicU32,
    closes: AtomicU32,
    word: AtomicU64,
    /// Data calls that are under way, asleep or not.
    users: AtomicU32,
    last_transition: AtomicU32,
    pin: AtomicU8,
    logged: AtomicU8,
    not_before: AtomicU64,
    /// For a listener, what takes its direct clients.
    service: AtomicU32,
    target: [AtomicU32; 7],
    usage: Usage,
    listing: Listing,
    watches: [Slot<Watch>; 2],
    changed: Notifier,
    wakers: Wakers,
    state: Lock<State>,
}

impl Pooled for Connection {
    fn slab() -> &'static Slab<Self> {
        static SLAB: Slab<Connection> = Slab::new();
        &SLAB
    }
}

/// A call that may put bytes on TCP or take them, without the lock. No move gets past it.
pub struct Call<'a>(&'a Connection);

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        // A signal handler may have forked since.
        let _ = self.0.word.fetch_update(SeqCst, SeqCst, |word| word.checked_sub(ONE_CALL));
    }
}

impl Connection {
    /// Enters a new one in the table.
    pub fn create(fd: c_int, flags: Flags) -> Option<Ref<Self>> {
        let connection = Self::slab().insert(|_| {
            let connection = Self::default();
            connection.fd.store(fd, Relaxed);
            connection.set(flags);
            connection.listing.open(fd, false);
            connection
        })?;
        Self::add_descriptor(&connection, fd).then_some(connection)
    }

    pub fn add_descriptor(this: &Ref<Self>, fd: c_int) -> bool {
        this.descriptors.fetch_add(1, SeqCst);
        CONNECTIONS.put(fd, this.clone())
    }

    /// Returns whether it has others.
    pub fn remove_descriptor(&self) -> bool {
        self.closes.fetch_add(1, SeqCst);
        self.descriptors.fetch_sub(1, SeqCst) > 1
    }

    /// How many of its descriptors have been closed.
    #[inline]
    pub fn closes(&self) -> u32 {
        self.closes.load(SeqCst)
    }

    pub fn has_one_descriptor(&self) -> bool {
        self.descriptors.load(SeqCst) == 1
    }

    #[inline]
    pub fn tcp(&self) -> Tcp {
        Tcp(self.fd.load(SeqCst))
    }

    pub fn set_fd(&self, fd: c_int) {
        self.fd.store(fd, SeqCst);
        self.listing.set_fd(fd);
    }

    #[inline]
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.word.load(SeqCst) as u32)
    }

    #[inline]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags().intersects(flags)
    }

    /// Returns the flags as they were, and so does [`Self::clear`].
    pub fn set(&self, flags: Flags) -> Flags {
        let before = self.word.fetch_or(flags.bits().into(), SeqCst);
        if flags.intersects(Flags::MANAGED | Flags::UNCLAIMED) {
            self.last_transition.store(TRANSITIONS.fetch_add(1, SeqCst), SeqCst);
        }
        Flags::from_bits_retain(before as u32)
    }

    /// Whether it has been more than plain TCP since [`transitions`] gave `seen`.
    pub fn has_changed_since(&self, seen: u32) -> bool {
        self.last_transition.load(SeqCst).wrapping_sub(seen) < transitions().wrapping_sub(seen)
    }

    pub fn clear(&self, flags: Flags) -> Flags {
        Flags::from_bits_retain(self.word.fetch_and(!u64::from(flags.bits()), SeqCst) as u32)
    }

    pub fn set_nonblocking(&self, is_nonblocking: bool) {
        let change = if is_nonblocking { Self::set } else { Self::clear };
        change(self, Flags::NONBLOCKING);
    }

    /// `None` if it has any of the flags that are `refused`.
    #[inline]
    pub fn begin_call(&self, refused: Flags) -> Option<Call<'_>> {
        let flags = Flags::from_bits_retain(self.word.fetch_add(ONE_CALL, SeqCst) as u32);
        Some(Call(self)).filter(|_| !flags.intersects(refused))
    }

    pub fn has_calls(&self) -> bool {
        self.word.load(SeqCst) >= ONE_CALL
    }

    #[inline]
    pub fn add_user(&self) {
        self.users.fetch_add(1, SeqCst);
    }

    #[inline]
    pub fn remove_user(&self) {
        let _ = self.users.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }

    pub fn users(&self) -> u32 {
        self.users.load(SeqCst)
    }

    /// Why it stays on TCP for good.
    #[inline]
    pub fn pin(&self) -> Option<Reason> {
        Reason::from_code(self.pin.load(SeqCst))
    }

    pub fn set_pin(&self, reason: Reason) {
        if self.pin.compare_exchange(0, reason.code(), SeqCst, SeqCst).is_ok()
            && !self.is(Flags::RELAYED)
        {
            self.listing.set_reason(reason);
        }
    }

    #[inline]
    pub fn is_postponed(&self) -> bool {
        now_ms() < self.not_before.load(Relaxed)
    }

    pub fn postpone(&self, milliseconds: u64) {
        self.not_before.fetch_max(now_ms() + milliseconds, Relaxed);
    }

    pub fn swap_service(&self, service: Option<NonZeroU32>) -> Option<NonZeroU32> {
        NonZeroU32::new(self.service.swap(service.map_or(0, NonZeroU32::get), SeqCst))
    }

    pub fn has_service(&self) -> bool {
        self.service.load(SeqCst) != 0
    }

    #[inline]
    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    #[inline]
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// Its registrations in sets that are still open.
    #[inline]
    pub fn watches(&self) -> impl Iterator<Item = Ref<Watch>> {
        self.watches.iter().filter_map(Slot::get).filter(|watch| watch.set().fd() >= 0)
    }

    /// False if it has no room for another.
    pub fn add_watch(&self, watch: Ref<Watch>) -> bool {
        let is_free = |slot: &&Slot<Watch>| slot.get().is_none_or(|it| it.set().fd() < 0);
        // Another thread may take the same place, and then one registration is unknown to us.
        let slot = self.watches.iter().find(is_free);
        slot.is_some_and(|slot| slot.replace(Some(watch)).is_none_or(|it| it.set().fd() < 0))
    }

    pub fn remove_watch(&self, watch: &Ref<Watch>) {
        watch.forget();
        for slot in self.watches.iter().filter(|slot| slot.key() == watch.key()) {
            slot.replace(None);
        }
    }

    #[inline]
    pub fn changed(&self) -> &Notifier {
        &self.changed
    }

    #[inline]
    pub fn wakers(&self) -> &Wakers {
        &self.wakers
    }

    #[inline]
    pub(super) fn state<'a>(&'a self, critical: &'a Critical) -> MutexGuard<'a, State> {
        self.state.lock(critical)
    }

    /// Notes the transport, or why it is TCP, and logs it unless that is what the log last said.
    pub fn log(
        &self,
        critical: &Critical,
        peer: Option<SocketAddr>,
        transport: Result<&str, Reason>,
    ) {
        if let Err(reason) = transport {
            self.listing.set_reason(reason);
        }
        let code = transport.map_or_else(Reason::code, |_| ON_RDMA);
        if log::enabled(Level::Info) && self.logged.swap(code, Relaxed) != code {
            match transport {
                Ok(why) => self.log_text(critical, peer, "RDMA", why),
                Err(reason) => self.log_text(critical, peer, "TCP", reason.text()),
            }
        }
    }

    pub fn log_text(&self, _: &Critical, peer: Option<SocketAddr>, transport: &str, why: &str) {
        let Some(peer) = peer.or_else(|| self.tcp().peer().ok()?.socket_addr()) else { return };
        let way = if self.is(Flags::INCOMING) { "from" } else { "to" };
        thread::as_library(|| info!("connection {way} {peer} uses {transport}: {why}"));
    }

    /// Where it last connected to. The kernel does not tell after a failure.
    pub fn target(&self) -> Option<SocketAddr> {
        let words = self.target.each_ref().map(|word| word.load(Relaxed));
        Address::from_bytes(words.as_bytes()).ok()?.socket_addr()
    }

    pub fn set_target(&self, peer: &Address) {
        let mut words = [0_u32; 7];
        words.as_mut_bytes().iter_mut().zip(peer.bytes()).for_each(|(to, from)| *to = *from);
        self.target.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }

    /// For a forked child, once it has let go of its parent's table.
    pub fn list_anew(&self) {
        self.listing.open(self.tcp().0, self.is(Flags::RELAYED));
        self.listing.set_reason(self.pin().unwrap_or(Reason::NotBusy));
    }

    /// The child has the parent's sockets, but none of its threads, links or locks.
    pub fn forget_parents(&self, child: &InChild) {
        self.state.renew(child, |old| State {
            journal: old.journal.take(),
            names: old.names,
            ..State::default()
        });
        let kept = self.flags() - Flags::MANAGED - Flags::REQUESTED - Flags::MAY_DIAL;
        self.word.store(kept.bits().into(), SeqCst);
        self.set(Flags::SHARED | Flags::UNCLAIMED);
        if self.is(Flags::CLOSED) {
            self.set_fd(-1);
        }
        self.users.store(0, SeqCst);
        self.service.store(0, SeqCst);
        self.logged.store(0, SeqCst);
        self.not_before.store(0, SeqCst);
        self.usage.restart();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        for slot in &self.watches {
            slot.replace(None).inspect(|watch| watch.forget());
        }
        // A call was still under way when the program closed its last descriptor.
        if let Tcp(fd @ 0..) = self.tcp()
            && hidden::has(fd)
        {
            hidden::close(fd);
        }
    }
}
