//! `poll`, over our sockets and the kernel's descriptors together.

use std::os::fd::RawFd;
use std::time::Instant;

use abi::{Errno, Result};
use os::{cancel, heap, poll as kernel};

use super::handle::Socket;
use super::readiness::{Events, Sleeper, Spin, Wake, has_passed};
use super::runtime::Runtime;
use super::sock::Sock;
use super::sock::polling::Waiter;
use super::stream::Listen;

/// With more sockets than this, taking each idle one from the reactor costs more than its help does.
const MAX_LISTENED: usize = 8;
const UNUSED: libc::pollfd = libc::pollfd { fd: -1, events: 0, revents: 0 };

/// What a descriptor stands for.
pub enum Target {
    Socket(Socket),
    Kernel,
    /// It is to be reported as one that is not open.
    Invalid,
}

struct Entry {
    /// Its place in the program's list.
    at: usize,
    socket: Socket,
    /// During a sleep.
    waiter: Option<Waiter>,
}

struct Poll {
    runtime: &'static Runtime<Sock>,
    sockets: Vec<Entry>,
    /// For the kernel: our waker, a channel for each socket, then the other descriptors.
    kernel_list: Vec<libc::pollfd>,
    /// The places of those others in the program's list.
    others: Vec<usize>,
    sleeper: Option<Sleeper>,
}

/// Returns how many entries are ready. A cancellation point.
#[inline]
pub fn poll(
    list: &mut [libc::pollfd],
    deadline: Option<Instant>,
    find: impl Fn(RawFd) -> Target,
) -> Result<usize> {
    let (mut sockets, mut invalid) = (Vec::new(), Vec::new());
    for (at, entry) in list.iter().enumerate() {
        match find(entry.fd) {
            Target::Socket(socket) => heap::push(&mut sockets, Entry { at, socket, waiter: None })?,
            Target::Invalid => heap::push(&mut invalid, at)?,
            Target::Kernel => {}
        }
    }
    if invalid.is_empty() {
        return poll_sockets(list, sockets, deadline);
    }
    cancel::owning(invalid, |invalid| {
        let mut ready = poll_sockets(list, sockets, Some(Instant::now()))?;
        for &at in invalid.iter() {
            let entry = list.get_mut(at).ok_or(Errno::EINVAL)?;
            ready += usize::from(std::mem::replace(&mut entry.revents, libc::POLLNVAL) == 0);
        }
        Ok(ready)
    })
}

fn poll_sockets(
    list: &mut [libc::pollfd],
    sockets: Vec<Entry>,
    deadline: Option<Instant>,
) -> Result<usize> {
    let Some(runtime) = sockets.first().map(|entry| entry.socket.sock().runtime()) else {
        return kernel::poll(list, deadline);
    };
    let mut ours = sockets.iter().map(|entry| entry.at).peekable();
    let (mut others, mut kernel_list) = (Vec::new(), Vec::new());
    kernel_list.try_reserve_exact(1 + list.len())?;
    kernel_list.resize(1 + sockets.len(), UNUSED);
    for (at, entry) in list.iter_mut().enumerate() {
        entry.revents = 0;
        if ours.next_if_eq(&at).is_none() && entry.fd >= 0 {
            heap::push(&mut others, at)?;
            kernel_list.push(*entry);
        }
    }
    let poll = Poll { runtime, sockets, kernel_list, others, sleeper: None };
    cancel::owning(poll, |poll| poll.run(list, deadline))
}

fn interest(entry: &libc::pollfd) -> Events {
    Events::from_bits_retain(entry.events.cast_unsigned().into())
}

impl Poll {
    fn run(&mut self, list: &mut [libc::pollfd], deadline: Option<Instant>) -> Result<usize> {
        let mut spin = Spin::default();
        loop {
            let ready = self.scan(list);
            if ready > 0 || has_passed(deadline) {
                return Ok(ready + self.poll_others(list)?);
            }
            if self.others.is_empty() && spin.goes_on(self.runtime.config.polling_time) {
                continue;
            }
            let slept = self.sleep(list, deadline);
            self.end_waits();
            slept?;
            let others = self.report_others(list);
            if others > 0 {
                return Ok(others + self.scan(list));
            }
        }
    }

    /// Reports the sockets' events, and returns how many have any.
    fn scan(&self, list: &mut [libc::pollfd]) -> usize {
        let mut ready = 0;
        for Entry { at, socket, .. } in &self.sockets {
            let Some(entry) = list.get_mut(*at) else { continue };
            let events = Events::from_bits_retain(socket.events());
            entry.revents = events.reported_to(interest(entry)).bits() as i16;
            ready += usize::from(entry.revents != 0);
        }
        ready
    }

    fn poll_others(&mut self, list: &mut [libc::pollfd]) -> Result<usize> {
        let Some(others @ [_, ..]) = self.kernel_list.get_mut(1 + self.sockets.len()..) else {
            return Ok(0);
        };
        loop {
            match kernel::poll(others, Some(Instant::now())) {
                // A socket may be ready, and then a signal must not hide it.
                Err(Errno::EINTR) => {}
                result => return result.map(|_| self.report_others(list)),
            }
        }
    }

    fn report_others(&self, list: &mut [libc::pollfd]) -> usize {
        let mut ready = 0;
        for (polled, &at) in self.kernel_list.iter().skip(1 + self.sockets.len()).zip(&self.others)
        {
            let Some(entry) = list.get_mut(at) else { continue };
            entry.revents = polled.revents;
            ready += usize::from(polled.revents != 0);
        }
        ready
    }

    /// Returns early if a socket turns out to be ready.
    fn sleep(&mut self, list: &[libc::pollfd], deadline: Option<Instant>) -> Result<()> {
        let sleeper = self.sleeper.insert(self.runtime.wakers.sleeper()?);
        let listen =
            if self.sockets.len() > MAX_LISTENED { Listen::WhileBusy } else { Listen::Always };
        for (entry, channel) in self.sockets.iter_mut().zip(self.kernel_list.iter_mut().skip(1)) {
            let interest = interest(list.get(entry.at).ok_or(Errno::EINVAL)?);
            let wake = Wake::Thread(sleeper.waker());
            entry.waiter =
                Waiter::begin_unless_ready(entry.socket.sock().lock(), wake, interest, listen)?;
            let Some(waiter) = &entry.waiter else { return Ok(()) };
            *channel = kernel::readable(waiter.channel().unwrap_or(-1));
        }
        sleeper.sleep(&mut self.kernel_list, deadline)
    }

    fn end_waits(&mut self) {
        // It goes back to the pool only after no socket can wake it.
        let Some(_sleeper) = self.sleeper.take() else { return };
        for (entry, channel) in self.sockets.iter_mut().zip(self.kernel_list.iter().skip(1)) {
            if let Some(waiter) = entry.waiter.take() {
                waiter.end(entry.socket.sock().lock(), channel.revents != 0);
            }
        }
    }
}

impl Drop for Poll {
    fn drop(&mut self) {
        self.end_waits();
    }
}
