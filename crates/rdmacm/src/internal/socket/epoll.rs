//! `epoll`, over our sockets and the kernel's descriptors together.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::cancel;
use os::heap::Shared;

use super::handle::Socket;
use super::readiness::{
    CallerPolled, Channels, EpollSet, Events, OWN_KEY, Spin, Turn, deadline_after, has_passed,
};
use super::sock::{Sock, polling};
use super::stream::Listen;

/// So many channels' events are taken with one system call.
const BATCH: usize = 16;
const NO_EVENT: libc::epoll_event = libc::epoll_event { events: 0, u64: OWN_KEY };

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
        locked.only_poll();
        match (operation, locked.watchers().key_in(set)) {
            (libc::EPOLL_CTL_ADD, None) => {
                let key = locked.watchers().join_set(set, socket.sock().clone(), interest, data)?;
                if polling::is_busy(&mut locked) {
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
        let (mut spin, mut was_readable, mut has_slept) = (Spin::default(), false, false);
        loop {
            let mut polling_time = Duration::ZERO;
            for (_, sock) in polled.as_deref().into_iter().flatten() {
                // A sleep ends with a look at each member that had an event.
                if !has_slept {
                    let mut locked = sock.lock();
                    locked.only_poll();
                    locked.refresh();
                }
                polling_time = sock.runtime().config.polling_time;
            }
            let filled = set.collect(events, was_readable)?;
            if filled > 0 || has_passed(deadline) {
                return Ok(filled);
            }
            has_slept = !spin.goes_on(polling_time);
            if has_slept {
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

/// One sleep, on the kernel's set and on the members' completion channels.
struct Sleep<'a> {
    set: &'a EpollSet<Sock>,
    polled: CallerPolled<Sock>,
    /// A bit for each of `polled` that counts this thread among its sleepers.
    counted: u32,
    channels: Option<Shared<Channels>>,
    events: [libc::epoll_event; BATCH],
    /// No event that was meant for this thread is left in the kernel.
    has_all: bool,
}

impl<'a> Sleep<'a> {
    #[inline]
    fn new(set: &'a EpollSet<Sock>, polled: CallerPolled<Sock>) -> Self {
        Self { set, polled, counted: 0, channels: None, events: [NO_EVENT; _], has_all: false }
    }

    /// Returns whether the kernel's set is readable.
    #[inline]
    fn run(&mut self, deadline: Option<Instant>) -> Result<bool> {
        for (at, (_, sock)) in self.polled.as_deref().into_iter().flatten().enumerate() {
            let mut locked = sock.lock();
            locked.only_poll();
            let Some(connection) = locked.connection() else { continue };
            connection.prepare_to_wait();
            let poll = connection.begin_poll(Listen::WhileBusy);
            self.counted |= u32::from(poll.is_some()) << at;
        }
        let channels = loop {
            match self.set.begin_sleep(&self.polled)? {
                Turn::LookAgain => return Ok(false),
                Turn::Enrol(sock) => sock.lock().enrol(),
                Turn::Sleep(channels) => break self.channels.insert(channels),
            }
        };
        let count = channels.epoll().sleep(&mut self.events, deadline)?;
        self.has_all = (1..BATCH).contains(&count);
        Ok(self.events.iter().take(count).any(|event| ({ event.u64 }) == OWN_KEY))
    }
}

impl Drop for Sleep<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.channels.is_some() {
            self.set.end_sleep();
        }
        let count = self.events.iter().take_while(|event| ({ event.events }) != 0).count();
        let events = self.events.get_mut(..count).unwrap_or_default();
        for (at, (key, sock)) in self.polled.as_deref().into_iter().flatten().enumerate() {
            if self.counted & 1 << at != 0 {
                let event = events.iter_mut().find(|event| ({ event.u64 }) == *key);
                let was_readable = event.map(|event| *event = NO_EVENT).is_some();
                polling::end_poll(&mut sock.lock(), Listen::WhileBusy, was_readable);
            }
        }
        serve(self.set, events);
        // The reactor was not woken for these, so they must not wait for the next sleeper.
        while let Some(channels) = self.channels.as_ref().filter(|_| !self.has_all) {
            let count = channels.epoll().wait(&mut self.events, 0).unwrap_or(0);
            serve(self.set, self.events.get(..count).unwrap_or_default());
            self.has_all = count < BATCH;
        }
    }
}

#[inline]
fn serve(set: &EpollSet<Sock>, events: &[libc::epoll_event]) {
    for key in events.iter().map(|event| event.u64).filter(|&key| key != OWN_KEY) {
        if let Some(sock) = set.member(key) {
            polling::on_readable(&mut sock.lock());
        }
    }
}
