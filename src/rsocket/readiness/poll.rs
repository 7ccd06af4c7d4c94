//! `rpoll`.

use std::time::Instant;

use super::{ALWAYS, has_passed};
use crate::rsocket::registry;
use crate::rsocket::service::Service;
use crate::rsocket::socket::Socket;
use crate::rsocket::wait::{Sleeper, Spin};
use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::{cancel, poll as kernel};

const UNUSED: libc::pollfd = libc::pollfd { fd: -1, events: 0, revents: 0 };

struct Poll {
    /// Each rsocket, with its place in the program's list.
    sockets: Vec<(usize, Shared<Socket>)>,
    /// For the kernel: our waker, a channel for each rsocket, then the other descriptors.
    entries: Vec<libc::pollfd>,
    /// The places of those others in the program's list.
    others: Vec<usize>,
    /// While it is there, it watches the first `watched` sockets.
    sleeper: Option<Sleeper>,
    watched: usize,
}

/// A cancellation point.
pub fn poll(list: &mut [libc::pollfd], deadline: Option<Instant>) -> Result<usize> {
    let (mut sockets, mut inherited) = (Vec::new(), Vec::new());
    for (at, entry) in list.iter().enumerate() {
        match registry::find_socket(entry.fd) {
            Some(socket) => heap::push(&mut sockets, (at, socket))?,
            None if registry::refuse_inherited(entry.fd).is_err() => {
                heap::push(&mut inherited, at)?
            }
            None => {}
        }
    }
    if inherited.is_empty() {
        return poll_sockets(list, sockets, deadline);
    }
    // They are ready at once, as descriptors that are not open would be.
    cancel::owning(inherited, |inherited| {
        let mut ready = poll_sockets(list, sockets, Some(Instant::now()))?;
        for &at in inherited.iter() {
            let entry = list.get_mut(at).ok_or(Errno::EINVAL)?;
            ready += usize::from(std::mem::replace(&mut entry.revents, libc::POLLNVAL) == 0);
        }
        Ok(ready)
    })
}

fn poll_sockets(
    list: &mut [libc::pollfd],
    sockets: Vec<(usize, Shared<Socket>)>,
    deadline: Option<Instant>,
) -> Result<usize> {
    let Some(service) = sockets.first().map(|(_, socket)| socket.service) else {
        return kernel::poll(list, deadline);
    };
    let mut places = sockets.iter().map(|(at, _)| *at).peekable();
    let is_other =
        |&(at, entry): &(usize, &libc::pollfd)| places.next_if_eq(&at).is_none() && entry.fd >= 0;
    let others = heap::collect(list.iter().enumerate().filter(is_other).map(|(at, _)| at))?;
    list.iter_mut().for_each(|entry| entry.revents = 0);
    let entries = std::iter::repeat_n(UNUSED, 1 + sockets.len());
    let entries =
        heap::collect(entries.chain(others.iter().filter_map(|&at| list.get(at).copied())))?;

    let poll = Poll { sockets, entries, others, sleeper: None, watched: 0 };
    cancel::owning(poll, |poll| poll.run(service, list, deadline))
}

fn interest(entry: &libc::pollfd) -> u32 {
    u32::from(entry.events.cast_unsigned()) | ALWAYS
}

impl Poll {
    fn run(
        &mut self,
        service: &'static Service,
        list: &mut [libc::pollfd],
        deadline: Option<Instant>,
    ) -> Result<usize> {
        let mut spin = Spin::default();
        loop {
            let ready = self.scan(list);
            if ready > 0 || has_passed(deadline) {
                return Ok(ready + self.poll_others(list)?);
            }
            if self.others.is_empty() && spin.goes_on(service.config.polling_time) {
                continue;
            }
            let slept = self.sleep(service, list, deadline);
            self.stop_watching();
            slept?;
            let others = self.report_others(list);
            if others > 0 {
                return Ok(others + self.scan(list));
            }
        }
    }

    fn scan(&self, list: &mut [libc::pollfd]) -> usize {
        let is_ready = |(at, socket): &&(usize, Shared<Socket>)| {
            let mut locked = socket.lock();
            locked.refresh();
            list.get_mut(*at).is_some_and(|entry| {
                entry.revents = (locked.events() & interest(entry)) as i16;
                entry.revents != 0
            })
        };
        self.sockets.iter().filter(is_ready).count()
    }

    fn poll_others(&mut self, list: &mut [libc::pollfd]) -> Result<usize> {
        if self.others.is_empty() {
            return Ok(0);
        }
        let others = self.entries.get_mut(1 + self.sockets.len()..).unwrap_or_default();
        loop {
            match kernel::poll(others, Some(Instant::now())) {
                // An rsocket may be ready, and then a signal must not hide it.
                Err(Errno::EINTR) => {}
                result => return result.map(|_| self.report_others(list)),
            }
        }
    }

    fn report_others(&self, list: &mut [libc::pollfd]) -> usize {
        let polled = self.entries.iter().skip(1 + self.sockets.len());
        let copied = polled.zip(&self.others).filter_map(|(polled, &at)| {
            list.get_mut(at)?.revents = polled.revents;
            (polled.revents != 0).then_some(())
        });
        copied.count()
    }

    /// Returns early if a socket turns out to be ready.
    fn sleep(
        &mut self,
        service: &'static Service,
        list: &[libc::pollfd],
        deadline: Option<Instant>,
    ) -> Result<()> {
        let sleeper = self.sleeper.insert(Sleeper::new(service)?);
        for ((at, socket), channel) in self.sockets.iter().zip(self.entries.iter_mut().skip(1)) {
            let (mut locked, interest) = (socket.lock(), list.get(*at).map_or(0, interest));
            locked.prepare_to_attend();
            if locked.events() & interest != 0 {
                return Ok(());
            }
            locked.publish();
            *channel = locked.add_waker(&sleeper.waker, interest)?;
            self.watched += 1;
        }
        sleeper.sleep(&mut self.entries, deadline)
    }

    fn stop_watching(&mut self) {
        let Some(sleeper) = self.sleeper.take() else { return };
        let watched = self.sockets.iter().take(std::mem::take(&mut self.watched));
        for ((_, socket), channel) in watched.zip(self.entries.iter().skip(1)) {
            socket.lock().remove_waker(&sleeper.waker, channel);
        }
    }
}

impl Drop for Poll {
    fn drop(&mut self) {
        self.stop_watching();
    }
}
