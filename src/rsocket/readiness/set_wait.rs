//! `repoll_wait`.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use super::set::{BELL_DATA, MAX_HOT, Members, Set};
use super::{deadline_after, has_passed};
use crate::rsocket::socket::Socket;
use crate::rsocket::wait::Spin;
use abi::{Errno, Result};
use os::heap::Shared;
use os::{cancel, poll};

type Hot = [Option<(u64, Shared<Socket>)>; MAX_HOT];

impl Set {
    /// Returns how many `events` it filled. A cancellation point.
    pub fn wait(&self, events: &mut [libc::epoll_event], timeout_ms: c_int) -> Result<usize> {
        let (deadline, mut spin) = (deadline_after(timeout_ms), Spin::default());
        let mut hot = {
            let mut members = self.0.lock();
            let habit =
                members.sleep_habit.saturating_add_signed(if timeout_ms == 0 { -1 } else { 1 });
            members.sleep_habit = habit.min(32);
            members.hot.clone()
        };
        let mut kernel_has_news = false;
        loop {
            hot.iter().flatten().for_each(|(_, socket)| socket.lock().refresh());
            let filled = self.0.lock().harvest(events, kernel_has_news)?;
            if filled > 0 || has_passed(deadline) {
                return Ok(filled);
            }
            let first = hot.iter().flatten().next();
            if !spin.goes_on(
                first.map_or(Duration::ZERO, |(_, socket)| socket.service.config.polling_time),
            ) {
                let sleep = Sleep {
                    set: self,
                    hot,
                    entries: [poll::readable(-1); MAX_HOT + 1],
                    attended: 0,
                    is_counted: false,
                };
                kernel_has_news = cancel::owning(sleep, |sleep| sleep.run(deadline))?;
                hot = self.0.lock().hot.clone();
            }
        }
    }
}

impl Members {
    /// The two kinds of member take turns to go first, so that neither starves the other.
    fn harvest(
        &mut self,
        events: &mut [libc::epoll_event],
        kernel_has_news: bool,
    ) -> Result<usize> {
        self.kernel.as_ref().ok_or(Errno::EBADF)?;
        let asks_kernel = self.has_others || (kernel_has_news && !self.is_ringing);
        let mut filled = 0;
        for is_kernels_turn in [self.others_go_first, !self.others_go_first] {
            let room = events.get_mut(filled..).unwrap_or_default();
            if !is_kernels_turn {
                filled += self.collect(room);
            } else if asks_kernel && !room.is_empty() {
                filled += self.ask_kernel(room);
            }
        }
        self.others_go_first ^= filled > 0;
        self.ring_if_needed();
        Ok(filled)
    }

    fn ask_kernel(&mut self, events: &mut [libc::epoll_event]) -> usize {
        let Some((epoll, _)) = &self.kernel else { return 0 };
        let mut filled = epoll.wait(events, 0).unwrap_or(0);
        let is_bell = |event: &libc::epoll_event| ({ event.u64 }) == BELL_DATA;
        if filled == 1 && events.len() == 1 && events.iter().any(is_bell) {
            // The bell took the only place, and has now gone to the back of the kernel's queue.
            filled = epoll.wait(events, 0).unwrap_or(0);
        }
        if let Some(at) = events.iter().take(filled).position(is_bell) {
            filled -= 1;
            events.swap(at, filled);
        }
        self.has_others |= filled > 0;
        filled
    }
}

/// One sleep, on the kernel's set and on the channel of each hot member.
struct Sleep<'a> {
    set: &'a Set,
    hot: Hot,
    entries: [libc::pollfd; MAX_HOT + 1],
    attended: usize,
    is_counted: bool,
}

impl Sleep<'_> {
    /// Returns whether the kernel's set is readable.
    fn run(&mut self, deadline: Option<Instant>) -> Result<bool> {
        for ((_, socket), channel) in self.hot.iter().flatten().zip(self.entries.iter_mut().skip(1))
        {
            let mut locked = socket.lock();
            locked.prepare_to_attend();
            *channel = locked.start_attending();
            self.attended += 1;
        }
        {
            let mut members = self.set.0.lock();
            let keys = |hot: &Hot| hot.each_ref().map(|it| it.as_ref().map(|it| it.0));
            if members.ready > 0 || keys(&members.hot) != keys(&self.hot) {
                return Ok(false);
            }
            self.entries[0].fd = members.kernel.as_ref().ok_or(Errno::EBADF)?.0.0.raw();
            members.ring(false);
            members.sleepers += 1;
            self.is_counted = true;
        }
        poll::poll(self.entries.get_mut(..=self.attended).unwrap_or_default(), deadline)?;
        Ok(self.entries[0].revents != 0)
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.set.0.lock().sleepers -= usize::from(self.is_counted);
        for ((_, socket), channel) in
            self.hot.iter().flatten().zip(self.entries.iter().skip(1)).take(self.attended)
        {
            socket.lock().stop_attending(channel);
        }
    }
}
