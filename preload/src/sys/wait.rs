//! The kernel's `poll` and epoll.

use std::ffi::c_int;
use std::ptr;
use std::time::{Duration, Instant};

use abi::Result;
use libc::{epoll_event, pollfd, sigset_t};

use super::real::{self, checked};

pub const NO_ENTRY: pollfd = pollfd { fd: -1, events: 0, revents: 0 };

pub fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

pub fn timespec(time: Duration) -> libc::timespec {
    let tv_sec = time.as_secs().try_into().unwrap_or(libc::time_t::MAX);
    libc::timespec { tv_sec, tv_nsec: time.subsec_nanos() as _ }
}

pub fn milliseconds(timeout: Option<Duration>) -> c_int {
    timeout.map_or(-1, |time| time.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX))
}

#[inline]
pub fn poll(
    list: &mut [pollfd],
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let mask = mask.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the count is the slice's, and the rest outlives the call.
    checked(unsafe { real::ppoll(list.as_mut_ptr(), list.len() as _, timeout, mask) })
        .map(|count| count as usize)
}

pub fn open_set() -> Result<c_int> {
    // SAFETY: there are no pointers.
    checked(unsafe { real::epoll_create1(libc::EPOLL_CLOEXEC) })
}

pub fn control(set: c_int, operation: c_int, fd: c_int, events: u32, data: u64) -> Result<()> {
    let mut event = epoll_event { events, u64: data };
    // SAFETY: the event outlives the call.
    checked(unsafe { real::epoll_ctl(set, operation, fd, &mut event) }).map(drop)
}

/// Returns how many `events` it filled.
pub fn wait_on_set(
    set: c_int,
    events: &mut [epoll_event],
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let (room, mask) = (events.len() as c_int, mask.map_or(ptr::null(), ptr::from_ref));
    let (events, timeout) = (events.as_mut_ptr(), milliseconds(timeout));
    // SAFETY: the room is the slice's, and the mask outlives the call.
    let count = unsafe {
        match mask.is_null() {
            true => real::epoll_wait(set, events, room, timeout),
            false => real::epoll_pwait(set, events, room, timeout, mask),
        }
    };
    checked(count).map(|count| count as usize)
}
