//! The program's epoll sets, and its sockets' registrations in them.
//!
//! A registration stays in the kernel's set. While its connection is not simply on TCP, we *take it
//! over*: the kernel's is silenced, and its events come from a queue of ours.
//!
//! The kernel does not say whether a one-shot registration is still armed. So ahead of a move we
//! *observe* it: it gets data of ours, by which we notice its event.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use libc::{EPOLL_CTL_MOD, epoll_event};

use crate::sys::lock::{InChild, Lock};
use crate::sys::signals::Critical;
use crate::sys::slab::{Pooled, Ref, Slab, Slot};
use crate::sys::wait;
use crate::table::Table;
use crate::wakers::Wakers;

pub static SETS: Table<Set> = Table::new();

const ONESHOT: u32 = libc::EPOLLONESHOT as u32;

/// The upper half of a registration's data, above its descriptor, in place of the program's data.
/// It is no pointer, and no likely number.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Tag {
    Silenced = 0xd1ce_7a9b,
    Observed = 0xd1ce_7a9c,
}

impl Tag {
    #[inline]
    pub fn fd_in(self, event: &epoll_event) -> Option<c_int> {
        (event.u64 >> 32 == self as u64).then_some(event.u64 as c_int)
    }

    /// Adds or modifies a registration so that it has no event but for `events`, and that once.
    pub fn control(self, set: c_int, operation: c_int, fd: c_int, events: u32) -> abi::Result<()> {
        let data = (self as u64) << 32 | u64::from(fd.cast_unsigned());
        wait::control(set, operation, fd, events | ONESHOT, data)
    }
}

#[derive(Default)]
pub struct Set {
    fd: AtomicI32,
    /// The epoch in which the program last waited on it through libc, or 0.
    waited_in: AtomicU32,
    is_nested: AtomicBool,
    /// Threads in the kernel's `epoll_wait`.
    kernel_sleepers: AtomicU32,
    taken: AtomicU32,
    /// Counts the registrations that were taken over or given back.
    changes: AtomicU32,
    turn: AtomicBool,
    wakers: Wakers,
    queue: Lock<Queue>,
}

/// The registrations that may have an event.
#[derive(Default)]
struct Queue {
    first: Option<Ref<Watch>>,
    last: Option<Ref<Watch>>,
    length: usize,
}

impl Pooled for Set {
    fn slab() -> &'static Slab<Self> {
        static SLAB: Slab<Set> = Slab::new();
        &SLAB
    }
}

impl Set {
    pub fn new(fd: c_int) -> Option<Ref<Self>> {
        Self::slab().insert(|_| Self { fd: fd.into(), ..Self::default() })
    }

    /// It is -1 once the set is closed.
    pub fn fd(&self) -> c_int {
        self.fd.load(SeqCst)
    }

    pub fn set_fd(&self, fd: c_int) {
        self.fd.store(fd, SeqCst);
    }

    pub fn is_waited(&self) -> bool {
        self.waited_in.load(SeqCst) != 0
    }

    /// Returns whether this is the first wait of the epoch.
    #[inline]
    pub fn note_wait(&self, epoch: u32) -> bool {
        self.waited_in.load(Relaxed) != epoch && self.waited_in.swap(epoch, SeqCst) != epoch
    }

    /// Whether the set is itself polled, which only the kernel's own events can end.
    pub fn is_nested(&self) -> bool {
        self.is_nested.load(SeqCst)
    }

    /// Returns whether that is new.
    pub fn nest(&self) -> bool {
        !self.is_nested() && !self.is_nested.swap(true, SeqCst)
    }

    /// `None` if the kernel does not know all of the set's events.
    #[inline]
    pub fn sleep_in_kernel(&self) -> Option<KernelSleeper<'_>> {
        self.kernel_sleepers.fetch_add(1, SeqCst);
        Some(KernelSleeper(self)).filter(|_| self.taken.load(SeqCst) == 0)
    }

    pub fn has_kernel_sleepers(&self) -> bool {
        self.kernel_sleepers.load(SeqCst) > 0
    }

    #[inline]
    pub fn changes(&self) -> u32 {
        self.changes.load(SeqCst)
    }

    /// Alternates, so that neither the kernel's events nor ours can starve the others.
    #[inline]
    pub fn is_kernels_turn(&self) -> bool {
        self.turn.fetch_not(Relaxed)
    }

    #[inline]
    pub fn wakers(&self) -> &Wakers {
        &self.wakers
    }

    #[inline]
    pub fn queued(&self, critical: &Critical) -> usize {
        self.queue.lock(critical).length
    }

    #[inline]
    pub fn pop(&self, critical: &Critical) -> Option<Ref<Watch>> {
        let mut queue = self.queue.lock(critical);
        let first = queue.first.take()?;
        queue.first = first.next.replace(None);
        if queue.first.is_none() {
            queue.last = None;
        }
        queue.length -= 1;
        first.is_queued.store(false, SeqCst);
        Some(first)
    }

    /// The parent's queue is left as it is, since a thread may have been changing it.
    pub fn forget_parents(&self, child: &InChild) {
        self.queue.renew(child, |_| Queue::default());
        self.kernel_sleepers.store(0, SeqCst);
        self.taken.store(0, SeqCst);
    }
}

pub struct KernelSleeper<'a>(&'a Set);

impl Drop for KernelSleeper<'_> {
    #[inline]
    fn drop(&mut self) {
        let _ = self.0.kernel_sleepers.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

/// One registration. Whether it is taken over changes under its connection's lock.
pub struct Watch {
    set: Ref<Set>,
    fd: c_int,
    connection: u32,
    events: AtomicU32,
    data: AtomicU64,
    is_taken: AtomicBool,
    /// False once we have reported a one-shot event.
    is_armed: AtomicBool,
    is_observed: AtomicBool,
    is_queued: AtomicBool,
    /// False if it was looked at after it was last queued.
    is_due: AtomicBool,
    next: Slot<Self>,
}

impl Pooled for Watch {
    fn slab() -> &'static Slab<Self> {
        static SLAB: Slab<Watch> = Slab::new();
        &SLAB
    }
}

impl Watch {
    pub fn new(set: Ref<Set>, fd: c_int, connection: u32, event: epoll_event) -> Option<Ref<Self>> {
        Self::slab().insert(|_| Self {
            set,
            fd,
            connection,
            events: event.events.into(),
            data: event.u64.into(),
            is_taken: false.into(),
            is_armed: true.into(),
            is_observed: false.into(),
            is_queued: false.into(),
            is_due: false.into(),
            next: Slot::default(),
        })
    }

    #[inline]
    pub fn set(&self) -> &Ref<Set> {
        &self.set
    }

    pub fn fd(&self) -> c_int {
        self.fd
    }

    /// Its connection's number.
    #[inline]
    pub fn connection(&self) -> u32 {
        self.connection
    }

    #[inline]
    pub fn event(&self) -> epoll_event {
        epoll_event { events: self.events.load(SeqCst), u64: self.data.load(SeqCst) }
    }

    pub fn modify(&self, event: epoll_event) {
        self.events.store(event.events, SeqCst);
        self.data.store(event.u64, SeqCst);
        self.is_armed.store(true, SeqCst);
        self.is_observed.store(false, SeqCst);
    }

    pub fn note_observed(&self) {
        self.is_observed.store(true, SeqCst);
    }

    #[inline]
    pub fn is_taken(&self) -> bool {
        self.is_taken.load(SeqCst)
    }

    pub fn has_our_data(&self) -> bool {
        self.is_taken() || self.is_observed.load(SeqCst)
    }

    fn is_oneshot(&self) -> bool {
        self.event().events & ONESHOT != 0
    }

    /// Whether we know if it is armed.
    pub fn can_be_taken(&self) -> bool {
        !self.is_oneshot() || self.is_observed.load(SeqCst) || !self.set.is_waited()
    }

    /// The events of `present` that it asks for.
    #[inline]
    pub fn wanted(&self, present: u32) -> u32 {
        let asked = self.event().events | (libc::EPOLLERR | libc::EPOLLHUP) as u32;
        if self.is_taken() && self.is_armed.load(SeqCst) { present & asked } else { 0 }
    }

    /// One look covers all the news until then, which must not make another edge.
    #[inline]
    pub fn take_due(&self) -> bool {
        self.is_due.swap(false, Relaxed)
    }

    /// Returns whether it is reported again while its condition holds.
    #[inline]
    pub fn note_report(&self) -> bool {
        self.is_armed.store(!self.is_oneshot(), SeqCst);
        self.event().events & (ONESHOT | libc::EPOLLET as u32) == 0
    }

    pub fn take_over(&self) {
        if !self.is_taken.swap(true, SeqCst) {
            self.set.changes.fetch_add(1, SeqCst);
            self.set.taken.fetch_add(1, SeqCst);
        }
        self.silence();
    }

    /// While threads sleep in the kernel's set, one more event brings one of them out.
    pub fn silence(&self) {
        let has_sleepers = self.set.has_kernel_sleepers();
        self.silence_but(if has_sleepers { (libc::EPOLLIN | libc::EPOLLOUT) as u32 } else { 0 });
    }

    fn silence_but(&self, events: u32) {
        let _ = Tag::Silenced.control(self.set.fd(), EPOLL_CTL_MOD, self.fd, events);
    }

    /// For a registration that the kernel no longer has.
    pub fn forget(&self) {
        if self.is_taken.swap(false, SeqCst) {
            self.set.changes.fetch_add(1, SeqCst);
            let _ = self.set.taken.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }

    /// The kernel reports what holds now, as it does after any change.
    pub fn restore(&self) {
        let event = self.event();
        self.forget();
        self.is_observed.store(!self.is_armed.load(SeqCst), SeqCst);
        if self.is_armed.load(SeqCst) {
            let _ = wait::control(self.set.fd(), EPOLL_CTL_MOD, self.fd, event.events, event.u64);
        } else {
            self.silence_but(0);
        }
    }

    pub fn forget_parents(&self, _: &InChild) {
        self.is_taken.store(false, SeqCst);
        self.is_queued.store(false, SeqCst);
        std::mem::forget(self.next.replace(None));
    }

    #[inline]
    pub fn enqueue(this: &Ref<Self>, critical: &Critical) {
        this.is_due.store(true, Relaxed);
        let mut queue = this.set.queue.lock(critical);
        if this.set.fd() < 0 || this.is_queued.swap(true, SeqCst) {
            return;
        }
        match queue.last.replace(this.clone()) {
            Some(last) => drop(last.next.replace(Some(this.clone()))),
            None => queue.first = Some(this.clone()),
        }
        queue.length += 1;
        drop(queue);
        this.set.wakers.wake();
    }
}
