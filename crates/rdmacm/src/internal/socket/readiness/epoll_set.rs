//! An epoll set's state: a kernel epoll set, and the sockets beside it.
//!
//! The kernel's set holds the members that are not ours, and an eventfd that is set while a socket
//! is ready. So the kernel can poll the whole, and nest it in another set.

use std::ffi::c_int;
use std::os::fd::RawFd;

use abi::{Errno, Result};
use os::heap::Shared;
use os::poll::{Epoll, EventFd};
use os::sync::Mutex;

use super::events::Events;
use super::members::Members;

/// So many members at most are polled by the caller, because a wait looks at each of them.
pub const MAX_CALLER_POLLED: usize = 16;
/// The eventfd's data in the kernel's set: no pointer, descriptor or index that a program would use.
const EVENTFD_DATA: u64 = 0xD2B7_6F31_9C4E_A58B;
/// The program counts as one that waits in the set while its score is above half of this.
const MAX_SLEEP_SCORE: u8 = 32;

/// The members whose CQs a wait must poll, with their keys.
pub type CallerPolled<S> = [Option<(u64, Shared<S>)>; MAX_CALLER_POLLED];

pub struct EpollSet<S>(Mutex<State<S>>);

struct State<S> {
    /// None once the set is closed.
    kernel: Option<(Epoll, EventFd)>,
    /// Until the kernel's set has had more than the eventfd, it need not be asked.
    has_kernel_members: bool,
    kernel_goes_first: bool,
    members: Members<Shared<S>>,
    caller_polled: CallerPolled<S>,
    is_signalled: bool,
    sleepers: usize,
    /// Rises with each wait that may sleep, and falls with each that may not.
    sleep_score: u8,
}

impl<S> EpollSet<S> {
    /// Also returns its descriptor.
    pub fn open() -> Result<(Self, RawFd)> {
        let (epoll, eventfd) = (Epoll::new()?, EventFd::new()?);
        let fd = epoll.0.raw();
        epoll.control(libc::EPOLL_CTL_ADD, eventfd.fd(), libc::EPOLLIN as u32, EVENTFD_DATA)?;
        let state = State {
            kernel: Some((epoll, eventfd)),
            has_kernel_members: false,
            kernel_goes_first: false,
            members: Members::default(),
            caller_polled: Default::default(),
            is_signalled: false,
            sleepers: 0,
            sleep_score: 0,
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
        if let Some((epoll, _)) = self.0.lock().kernel.take() {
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
        let mut state = self.0.lock();
        state.members.remove(key);
        state.stop_polling(key);
        state.signal_if_heard();
    }

    /// Whether the program waits in this set, so that the member can do without the reactor.
    pub fn can_poll(&self, key: u64) -> bool {
        let state = self.0.lock();
        let has_place = |place: &Option<(u64, _)>| place.as_ref().is_none_or(|it| it.0 == key);
        state.is_waited_in() && state.caller_polled.iter().any(has_place)
    }

    pub fn set_caller_polled(&self, key: u64, is_polled: bool) {
        let mut state = self.0.lock();
        state.stop_polling(key);
        if is_polled
            && let Some(socket) = state.members.socket(key).cloned()
            && let Some(place) = state.caller_polled.iter_mut().find(|it| it.is_none())
        {
            *place = Some((key, socket));
        }
        // A sleeper must wake to add the member's channel to its wait.
        let signal = state.members.has_ready() || (is_polled && state.sleepers > 0);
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

    /// Returns the descriptor to sleep on, after which [`Self::end_sleep`] is due. There is none if
    /// a member is ready, or if `polled` is out of date.
    pub fn begin_sleep(&self, polled: &CallerPolled<S>) -> Result<Option<RawFd>> {
        let mut state = self.0.lock();
        let keys = |all: &CallerPolled<S>| all.each_ref().map(|it| it.as_ref().map(|it| it.0));
        if state.members.has_ready() || keys(&state.caller_polled) != keys(polled) {
            return Ok(None);
        }
        let fd = state.epoll()?.0.raw();
        state.signal(false);
        state.sleepers += 1;
        Ok(Some(fd))
    }

    pub fn end_sleep(&self) {
        self.0.lock().sleepers -= 1;
    }
}

impl<S> State<S> {
    fn epoll(&self) -> Result<&Epoll> {
        self.kernel.as_ref().map(|(epoll, _)| epoll).ok_or(Errno::EBADF)
    }

    fn stop_polling(&mut self, key: u64) {
        for place in &mut self.caller_polled {
            place.take_if(|it| it.0 == key);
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
        } else if !self.is_waited_in() || self.caller_polled.iter().all(Option::is_none) {
            self.signal(self.members.has_ready());
        }
    }

    fn signal(&mut self, is_set: bool) {
        match &self.kernel {
            Some((_, eventfd)) if is_set && !self.is_signalled => eventfd.set(),
            Some((_, eventfd)) if !is_set && self.is_signalled => eventfd.clear(),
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
