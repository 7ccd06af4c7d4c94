//! The kernel's ways to wait for descriptors, and the descriptors that exist to be waited for.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::ptr;
use std::time::Instant;

use super::fd::{self, Fd};
use super::time::{milliseconds_until, time_until};
use super::{cancel, checked};
use abi::{Errno, Result};

pub fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// Waits until `deadline`, or for ever. A cancellation point; any signal handler gives EINTR.
pub fn poll(entries: &mut [libc::pollfd], deadline: Option<Instant>) -> Result<usize> {
    let timeout = deadline.map(time_until);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let sleep = || {
        // SAFETY: the count is the slice's, and the time-out outlives the call.
        checked(unsafe {
            libc::ppoll(entries.as_mut_ptr(), entries.len() as _, timeout, ptr::null())
        })
    };
    cancel::point(sleep).map(|ready| ready as usize)
}

pub struct Epoll(pub Fd);

impl Epoll {
    pub fn new() -> Result<Self> {
        // SAFETY: there are no pointers.
        Fd::opened(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) }).map(Self)
    }

    pub fn control(&self, operation: c_int, fd: RawFd, events: u32, data: u64) -> Result<()> {
        let mut event = libc::epoll_event { events, u64: data };
        // SAFETY: the event outlives the call.
        checked(unsafe { libc::epoll_ctl(self.0.raw(), operation, fd, &mut event) }).map(drop)
    }

    /// Adds `fd` for each time that it becomes readable. Of the sets that have it so, that wakes only
    /// the first with a sleeper; or all, if `fd` is itself an epoll set.
    pub fn add_exclusive(&self, fd: RawFd, data: u64) -> Result<()> {
        let add = |flag| {
            self.control(
                libc::EPOLL_CTL_ADD,
                fd,
                (libc::EPOLLIN | libc::EPOLLET | flag) as u32,
                data,
            )
        };
        match add(libc::EPOLLEXCLUSIVE) {
            Err(Errno::EINVAL) => add(0),
            result => result,
        }
    }

    /// Returns how many `events` it filled.
    pub fn wait(&self, events: &mut [libc::epoll_event], timeout_ms: c_int) -> Result<usize> {
        let room = c_int::try_from(events.len()).unwrap_or(c_int::MAX);
        // SAFETY: the room is the slice's.
        checked(unsafe { libc::epoll_wait(self.0.raw(), events.as_mut_ptr(), room, timeout_ms) })
            .map(|ready| ready as usize)
    }

    /// As [`Self::wait`], until `deadline` or for ever. A cancellation point.
    #[inline]
    pub fn sleep(
        &self,
        events: &mut [libc::epoll_event],
        deadline: Option<Instant>,
    ) -> Result<usize> {
        let timeout_ms = deadline.map_or(-1, milliseconds_until);
        cancel::point(|| self.wait(events, timeout_ms))
    }
}

/// A descriptor that is readable from when it is set until it is cleared.
pub struct EventFd(pub Fd);

impl EventFd {
    pub fn new() -> Result<Self> {
        // SAFETY: there are no pointers.
        Fd::opened(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }).map(Self)
    }

    pub fn fd(&self) -> RawFd {
        self.0.raw()
    }

    pub fn set(&self) {
        let _ = fd::write(self.fd(), &1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = self.0.read(&mut [0; 8]);
    }
}

/// A descriptor that becomes readable at a given time, and stays so until it is given another.
pub struct TimerFd(Fd);

impl TimerFd {
    pub fn new() -> Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: there are no pointers.
        Fd::opened(unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) }).map(Self)
    }

    pub fn fd(&self) -> RawFd {
        self.0.raw()
    }

    pub fn set(&self, time: Option<Instant>) {
        let never = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // A time that has passed must not read as "never".
        let it_value = time
            .map(time_until)
            .map_or(never, |left| libc::timespec { tv_nsec: left.tv_nsec.max(1), ..left });
        let setting = libc::itimerspec { it_interval: never, it_value };
        // SAFETY: the setting outlives the call.
        unsafe { libc::timerfd_settime(self.fd(), 0, &setting, ptr::null_mut()) };
    }
}
