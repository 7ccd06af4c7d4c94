//! An epoll set's state: a kernel epoll set, and the sockets beside it.
//!
//! The kernel's set holds the members that are not ours, and an eventfd that is set while a socket
//! is ready. So the kernel can poll the whole, and nest it in another set.

use std::ffi::c_int;
use std::os::fd::RawFd;

use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::poll::{Epoll, EventFd};
use os::sync::Mutex;
use os::time::now_ms;

use super::channels::Channels;
use super::events::Events;
use super::members::{Enrolment, Members};

/// So many members at most are polled by the caller, because a wait looks at each of them.
const MAX_CALLER_POLLED: usize = 16;
/// The eventfd's data in the kernel's set: no pointer, descriptor or index that a program would use.
const EVENTFD_DATA: u64 = 0xD2B7_6F31_9C4E_A58B;
/// The program counts as one that waits in the set while its score is above half of this.
const MAX_SLEEP_SCORE: u8 = 32;
/// Otherwise it counts as one that polls the set from outside, until this long after its last wait.
const IDLE_AFTER_MS: u64 = 1000;

/// The busy members, whose CQs a wait must poll, with their keys. The list is replaced, never changed.
pub type CallerPolled<S> = Option<Shared<Vec<(u64, Shared<S>)>>>;

/// What a thread that has found nothing ready is to do.
pub enum Turn<S> {
    /// A member is ready, or the busy ones have changed.
    LookAgain,
    /// It is to have this new member's channel added first.
    Enrol(Shared<S>),
    /// [`EpollSet::end_sleep`] is due afterwards.
    Sleep(Shared<Channels>),
}

pub struct EpollSet<S>(Mutex<State<S>>);

struct State<S> {
    /// None once the set is closed.
    kernel: Option<(Epoll, Shared<EventFd>, Shared<Channels>)>,
    /// Until the kernel's set has had more than the eventfd, it need not be asked.
    has_kernel_members: bool,
    kernel_goes_first: bool,
    members: Members<Shared<S>>,
    caller_polled: CallerPolled<S>,
    is_signalled: bool,
    sleepers: usize,
    /// Rises with each wait that may sleep, and falls with each that may not.
    sleep_score: u8,
    idle_from_ms: u64,
}

impl<S> EpollSet<S> {
    /// Also returns its descriptor.
    pub fn open() -> Result<(Self, RawFd)> {
        let (epoll, eventfd) = (Epoll::new()?, Shared::new(EventFd::new()?)?);
        let fd = epoll.0.raw();
        epoll.control(libc::EPOLL_CTL_ADD, eventfd.fd(), libc::EPOLLIN as u32, EVENTFD_DATA)?;
        let channels = Shared::new(Channels::new(&epoll, eventfd.clone())?)?;
        let state = State {
            kernel: Some((epoll, eventfd, channels)),
            has_kernel_members: false,
            kernel_goes_first: false,
            members: Members::default(),
            caller_polled: Default::default(),
            is_signalled: false,
            sleepers: 0,
            sleep_score: 0,
            idle_from_ms: 0,
        };
        Ok((Self(Mutex::new(state)), fd))
    }

    /// Returns the members, whose sockets still name the set among their watchers.
    pub fn close(&self) -> Members<Shared<S>> {
        let mut state = self.0.lock();
        state.signal(true);
        state.kernel = None;
        state.caller_polled = Default::default();
        std::mem::take(&mut state.members)
    }

    /// Gives up a descriptor whose number is already another's.
    pub fn forget_descriptor(&self) {
        if let Some((epoll, ..)) = self.0.lock().kernel.take() {
            epoll.0.into_raw();
        }
    }

    /// `epoll_ctl` for one of the kernel's descriptors.
    pub fn control_kernel(
        &self,
        operation: c_int,
        fd: RawFd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let mut state = self.0.lock();
        state.epoll()?.control(operation, fd, events, data)?;
        state.has_kernel_members = true;
        Ok(())
    }

    /// Returns the member's key. `events` are those that hold now.
    #[inline]
    pub fn add(
        &self,
        socket: Shared<S>,
        interest: Events,
        data: u64,
        events: Events,
    ) -> Result<u64> {
        let mut state = self.0.lock();
        state.epoll()?;
        let key = state.members.add(socket, interest, data, events)?;
        if state.sleepers > 0 {
            // One that is already asleep would not enrol it.
            state.signal(true);
        }
        state.signal_if_heard();
        Ok(key)
    }

    pub fn modify(&self, key: u64, interest: Events, data: u64) -> Result<()> {
        let mut state = self.0.lock();
        let before = state.members.interest(key).ok_or(Errno::EBADF)?;
        if (interest | before).contains(Events::EXCLUSIVE) {
            return Err(Errno::EINVAL);
        }
        state.members.modify(key, interest, data);
        state.signal_if_heard();
        Ok(())
    }

    pub fn update(&self, key: u64, events: Events, edges: Events) {
        let mut state = self.0.lock();
        state.members.update(key, events, edges);
        state.signal_if_heard();
    }

    pub fn remove(&self, key: u64) {
        let state = &mut *self.0.lock();
        if let Some((.., channels)) = &state.kernel
            && let Some(&mut Enrolment::Done(channel)) = state.members.enrolment_mut(key)
        {
            channels.remove(channel);
        }
        state.members.remove(key);
        state.set_polled(key, false);
        state.signal_if_heard();
    }

    /// Has the set's sleepers listen to a member's channel. Returns whether that is new. If it
    /// fails, they hear of the member from the reactor.
    pub fn enrol(&self, key: u64, channel: RawFd) -> bool {
        let state = &mut *self.0.lock();
        let (Some((.., channels)), Some(enrolment @ Enrolment::Wanted)) =
            (&state.kernel, state.members.enrolment_mut(key))
        else {
            return false;
        };
        channels.add(channel, key).map(|()| *enrolment = Enrolment::Done(channel)).is_ok()
    }

    pub fn member(&self, key: u64) -> Option<Shared<S>> {
        self.0.lock().members.socket(key).cloned()
    }

    pub fn is_waited_in(&self) -> bool {
        self.0.lock().is_waited_in()
    }

    /// Whether the member can do without the reactor: the program waits in the set, or leaves it alone.
    pub fn can_poll(&self, key: u64) -> bool {
        let state = self.0.lock();
        let has_place = state.polled().len() < MAX_CALLER_POLLED || state.polls(key);
        has_place && (state.is_waited_in() || now_ms() >= state.idle_from_ms)
    }

    pub fn set_caller_polled(&self, key: u64, is_polled: bool) {
        let mut state = self.0.lock();
        state.set_polled(key, is_polled);
        // A sleeper must wake to arm the member's CQ for itself.
        let signal =
            state.members.has_ready() || (state.sleepers > 0 && (is_polled || state.is_signalled));
        state.signal(signal);
    }

    /// For the reactor's tick. Brings up to date an eventfd that a busy program left alone.
    pub fn sync_eventfd(&self) {
        let mut state = self.0.lock();
        let signal = state.members.has_ready() || (state.is_signalled && state.sleepers > 0);
        state.signal(signal);
    }

    pub fn begin_wait(&self, may_sleep: bool) -> CallerPolled<S> {
        let mut state = self.0.lock();
        let score = state.sleep_score.saturating_add_signed(if may_sleep { 1 } else { -1 });
        state.sleep_score = score.min(MAX_SLEEP_SCORE);
        if !state.is_waited_in() {
            state.idle_from_ms = now_ms() + IDLE_AFTER_MS;
        }
        state.caller_polled.clone()
    }

    pub fn caller_polled(&self) -> CallerPolled<S> {
        self.0.lock().caller_polled.clone()
    }

    /// Fills `events`. The two kinds of member take turns to go first, so that neither starves.
    pub fn collect(&self, events: &mut [libc::epoll_event], was_readable: bool) -> Result<usize> {
        let mut state = self.0.lock();
        state.epoll()?;
        // A program can also add members to the descriptor with the kernel's own call.
        let asks_kernel = state.has_kernel_members || (was_readable && !state.is_signalled);
        let mut filled = 0;
        for is_kernels_turn in [state.kernel_goes_first, !state.kernel_goes_first] {
            let Some(room @ [_, ..]) = events.get_mut(filled..) else { break };
            if !is_kernels_turn {
                filled += state.members.collect(room);
            } else if asks_kernel {
                filled += state.ask_kernel(room);
            }
        }
        state.kernel_goes_first ^= filled > 0;
        state.signal_if_heard();
        Ok(filled)
    }

    #[inline]
    pub fn begin_sleep(&self, polled: &CallerPolled<S>) -> Result<Turn<S>> {
        let mut state = self.0.lock();
        let is_current = match (&state.caller_polled, polled) {
            (Some(now), Some(before)) => Shared::ptr_eq(now, before),
            (now, before) => now.is_none() && before.is_none(),
        };
        if state.members.has_ready() || !is_current {
            return Ok(Turn::LookAgain);
        }
        if let Some(socket) = state.members.take_new() {
            return Ok(Turn::Enrol(socket.clone()));
        }
        let channels = state.kernel.as_ref().ok_or(Errno::EBADF)?.2.clone();
        state.signal(false);
        state.sleepers += 1;
        Ok(Turn::Sleep(channels))
    }

    pub fn end_sleep(&self) {
        self.0.lock().sleepers -= 1;
    }
}

impl<S> State<S> {
    fn epoll(&self) -> Result<&Epoll> {
        self.kernel.as_ref().map(|(epoll, ..)| epoll).ok_or(Errno::EBADF)
    }

    fn polled(&self) -> &[(u64, Shared<S>)] {
        self.caller_polled.as_deref().map_or(&[], Vec::as_slice)
    }

    fn polls(&self, key: u64) -> bool {
        self.polled().iter().any(|it| it.0 == key)
    }

    /// A busy member that is not in the list is served by the reactor's ticks. One that stays in it
    /// for lack of memory is only polled in vain.
    fn set_polled(&mut self, key: u64, is_polled: bool) {
        if self.polls(key) == is_polled || (is_polled && self.polled().len() == MAX_CALLER_POLLED) {
            return;
        }
        let added = self.members.socket(key).filter(|_| is_polled).map(|it| (key, it.clone()));
        let others = self.polled().iter().filter(|it| it.0 != key).cloned();
        if let Ok(list) = heap::collect(others.chain(added)).and_then(Shared::new) {
            self.caller_polled = Some(list).filter(|list| !list.is_empty());
        }
    }

    fn is_waited_in(&self) -> bool {
        self.sleep_score > MAX_SLEEP_SCORE / 2
    }

    /// While a program that waits here is busy, the eventfd would cost two system calls for each
    /// event, and nobody would read it. It is then left to the reactor's tick.
    fn signal_if_heard(&mut self) {
        if self.sleepers > 0 {
            // It may be the only thing that will wake a sleeper, so it is not cleared.
            self.signal(self.members.has_ready() || self.is_signalled);
        } else if !self.is_waited_in() || self.caller_polled.is_none() {
            self.signal(self.members.has_ready());
        }
    }

    fn signal(&mut self, is_set: bool) {
        match &self.kernel {
            Some((_, eventfd, _)) if is_set && !self.is_signalled => eventfd.set(),
            Some((_, eventfd, _)) if !is_set && self.is_signalled => eventfd.clear(),
            _ => {}
        }
        self.is_signalled = is_set;
    }

    fn ask_kernel(&mut self, events: &mut [libc::epoll_event]) -> usize {
        let Ok(epoll) = self.epoll() else { return 0 };
        let mut filled = epoll.wait(events, 0).unwrap_or(0);
        let is_eventfd = |event: &libc::epoll_event| ({ event.u64 }) == EVENTFD_DATA;
        if filled == 1 && events.len() == 1 && events.iter().any(is_eventfd) {
            // The eventfd took the only place, and has now gone to the back of the kernel's queue.
            filled = epoll.wait(events, 0).unwrap_or(0);
        }
        if let Some(at) = events.iter().take(filled).position(is_eventfd) {
            filled -= 1;
            events.swap(at, filled);
        }
        self.has_kernel_members |= filled > 0;
        filled
    }
}
