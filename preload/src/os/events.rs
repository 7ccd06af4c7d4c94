//! Epoll sets, counters and time-outs.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use libc::{epoll_event, pollfd};

use super::checked;
use super::socket::{Socket, either};
use super::symbols::{rdma, real};
use abi::Result;

pub const NO_EVENT: epoll_event = epoll_event { events: 0, u64: 0 };

pub fn event(events: c_int, data: u64) -> epoll_event {
    epoll_event { events: events.cast_unsigned(), u64: data }
}

pub fn open_set() -> Result<c_int> {
    // SAFETY: there are no pointers.
    checked(unsafe { real::epoll_create1(libc::EPOLL_CLOEXEC) })
}

pub fn open_rdma_set() -> Result<c_int> {
    // SAFETY: there are no pointers.
    checked(unsafe { rdma::repoll_create(libc::EPOLL_CLOEXEC) })
}

pub fn control(set: Socket, operation: c_int, fd: c_int, mut event: epoll_event) -> Result<()> {
    // SAFETY: the event outlives the call.
    checked(unsafe { either!(set, epoll_ctl | repoll_ctl(operation, fd, &mut event)) }).map(drop)
}

pub fn wait(set: Socket, events: &mut [epoll_event], milliseconds: c_int) -> Result<usize> {
    let (room, events) = (events.len() as c_int, events.as_mut_ptr());
    // SAFETY: the room is the buffer's.
    checked(unsafe { either!(set, epoll_wait | repoll_wait(events, room, milliseconds)) })
        .map(|count| count as usize)
}

/// Polls rsockets and kernel descriptors together.
pub fn poll(entries: &mut [pollfd], milliseconds: c_int) -> Result<()> {
    // SAFETY: the count is the list's.
    checked(unsafe { rdma::rpoll(entries.as_mut_ptr(), entries.len() as _, milliseconds) })
        .map(drop)
}

/// A non-blocking eventfd, from which each [`take`] takes one.
pub fn open_counter() -> Result<c_int> {
    let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK | libc::EFD_SEMAPHORE;
    // SAFETY: there are no pointers.
    checked(unsafe { real::eventfd(0, flags) })
}

pub fn give(counter: c_int, amount: u64) {
    // SAFETY: the size is the number's.
    unsafe { real::write(counter, (&raw const amount).cast(), 8) };
}

pub fn take(counter: c_int) -> Result<()> {
    let mut one = 0_u64;
    // SAFETY: the size is the number's.
    checked(unsafe { real::read(counter, (&raw mut one).cast(), 8) }).map(drop)
}

/// The time-out for `poll` that is no shorter than `time`.
pub fn milliseconds(time: Option<Duration>) -> c_int {
    time.map_or(-1, |time| {
        let part = time.subsec_nanos().div_ceil(1_000_000);
        let whole = time.as_secs().saturating_mul(1000).saturating_add(part.into());
        whole.try_into().unwrap_or(c_int::MAX)
    })
}

pub fn milliseconds_until(deadline: Option<Instant>) -> c_int {
    milliseconds(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
}
