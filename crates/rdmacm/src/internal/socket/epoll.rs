//! `epoll`, over our sockets and the kernel's descriptors together.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::heap::Shared;
use os::{cancel, poll};

use super::handle::Socket;
use super::readiness::{
    CallerPolled, EpollSet, Events, MAX_CALLER_POLLED, Spin, deadline_after, has_passed,
};
use super::sock::{Sock, polling};

/// Dropping the last clone does not close the set.
#[derive(Clone)]
pub struct Epoll(Shared<EpollSet<Sock>>);

impl Epoll {
    /// Also returns its descriptor, which the kernel can poll.
    pub fn open() -> Result<(Self, RawFd)> {
        let (set, fd) = EpollSet::open()?;
        Ok((Self(Shared::new(set)?), fd))
    }

    /// `epoll_ctl` for one of the kernel's descriptors.
    pub fn control_kernel(
        &self,
        operation: c_int,
        fd: RawFd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        self.0.control_kernel(operation, fd, events, data)
    }

    /// `epoll_ctl` for a socket.
    pub fn control(&self, operation: c_int, socket: &Socket, events: u32, data: u64) -> Result<()> {
        let (set, interest) = (&self.0, Events::from_bits_retain(events));
        let mut locked = socket.sock().lock();
        locked.ensure_open()?;
        locked.publish();
        match (operation, locked.watchers().key_in(set)) {
            (libc::EPOLL_CTL_ADD, None) => {
                let key = locked.watchers().join_set(set, socket.sock().clone(), interest, data)?;
                if polling::is_caller_polled(&mut locked) {
                    set.set_caller_polled(key, true);
                }
            }
            (libc::EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST),
            (libc::EPOLL_CTL_MOD, Some(key)) => set.modify(key, interest, data)?,
            (libc::EPOLL_CTL_DEL, Some(key)) => {
                set.remove(key);
                locked.watchers().forget_set(set);
            }
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, None) => return Err(Errno::ENOENT),
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    /// Returns how many `events` it filled. A cancellation point.
    pub fn wait(&self, events: &mut [libc::epoll_event], timeout_ms: c_int) -> Result<usize> {
        let (set, deadline) = (&*self.0, deadline_after(timeout_ms));
        let mut polled = set.begin_wait(timeout_ms != 0);
        let (mut spin, mut was_readable) = (Spin::default(), false);
        loop {
            let mut polling_time = Duration::ZERO;
            for (_, sock) in polled.iter().flatten() {
                sock.lock().refresh();
                polling_time = sock.runtime().config.polling_time;
            }
            let filled = set.collect(events, was_readable)?;
            if filled > 0 || has_passed(deadline) {
                return Ok(filled);
            }
            if !spin.goes_on(polling_time) {
                was_readable = cancel::owning(Sleep::new(set, polled), |it| it.run(deadline))?;
                polled = set.caller_polled();
            }
        }
    }

    pub fn close(&self) {
        for sock in self.0.close().sockets() {
            sock.lock().watchers().forget_set(&self.0);
        }
    }

    /// Closes a set whose descriptor the program has closed itself, and is already another's.
    pub fn abandon(&self) {
        self.0.forget_descriptor();
        self.close();
    }
}

/// One sleep, on the kernel's set and on the channel of each member that the caller polls.
struct Sleep<'a> {
    set: &'a EpollSet<Sock>,
    polled: CallerPolled<Sock>,
    /// The set's descriptor, then a channel or nothing for each of `polled`.
    entries: [libc::pollfd; MAX_CALLER_POLLED + 1],
    has_begun: bool,
}

impl<'a> Sleep<'a> {
    fn new(set: &'a EpollSet<Sock>, polled: CallerPolled<Sock>) -> Self {
        Self { set, polled, entries: [poll::readable(-1); _], has_begun: false }
    }

    /// Returns whether the kernel's set is readable.
    fn run(&mut self, deadline: Option<Instant>) -> Result<bool> {
        let mut count = 1;
        for ((_, sock), entry) in self.polled.iter().flatten().zip(&mut self.entries[1..]) {
            let mut locked = sock.lock();
            polling::prepare_to_wait(&mut locked);
            entry.fd = polling::begin_cq_wait(&mut locked).unwrap_or(-1);
            count += 1;
        }
        let Some(fd) = self.set.begin_sleep(&self.polled)? else { return Ok(false) };
        self.has_begun = true;
        self.entries[0].fd = fd;
        poll::poll(self.entries.get_mut(..count).ok_or(Errno::EINVAL)?, deadline)?;
        Ok(self.entries[0].revents != 0)
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if self.has_begun {
            self.set.end_sleep();
        }
        for ((_, sock), entry) in self.polled.iter().flatten().zip(&self.entries[1..]) {
            if entry.fd >= 0 {
                polling::end_cq_wait(&mut sock.lock(), entry.revents != 0);
            }
        }
    }
}
