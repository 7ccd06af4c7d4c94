//! `poll` and `select`, over sockets of which some may not be simply on TCP.

use std::time::{Duration, Instant};

use abi::{Errno, Result};
use libc::{POLLERR, POLLHUP, POLLNVAL, pollfd, sigset_t};
use os::cancel;

use crate::connection::{CONNECTIONS, Connection, Flags, Locked, transitions};
use crate::set::SETS;
use crate::sleep::{self, OWN_ENTRIES, Sleep};
use crate::sys::signals::{self, Critical, critical};
use crate::sys::slab::{Mapped, Ref};
use crate::sys::wait::{self, NO_ENTRY, time_until};
use crate::wakers::Waker;
use crate::{access, peers};

const ON_STACK: usize = 64;

/// Lends `body` so many entries, without the heap.
#[inline]
pub fn with_entries<R>(count: usize, body: impl FnOnce(&mut [pollfd]) -> Result<R>) -> Result<R> {
    match [NO_ENTRY; ON_STACK].get_mut(..count) {
        Some(list) => body(list),
        None => cancel::owning(Mapped::new(count)?, |list| body(list)),
    }
}

/// Prepares each socket for the wait. Returns whether the kernel cannot poll them all.
#[inline]
fn prepare(list: &[pollfd]) -> bool {
    let mut is_managed = false;
    for entry in list {
        if let Some(connection) = CONNECTIONS.get(entry.fd) {
            connection.usage().note_wait();
            access::before_wait(&connection);
            is_managed |= connection.is(Flags::MANAGED);
        } else if let Some(set) = SETS.get(entry.fd) {
            access::nest(&set);
        }
    }
    is_managed
}

/// Whether a reported error is a refused connect, for which a direct peer is now tried.
#[inline]
fn dials(list: &[pollfd]) -> bool {
    let failed =
        list.iter().filter(|it| it.revents & POLLERR != 0).filter_map(|it| CONNECTIONS.get(it.fd));
    failed
        .filter(|it| it.is(Flags::MAY_DIAL))
        .any(|it| critical(|critical| peers::check_connect(critical, &it)))
}

pub fn poll(
    list: &mut [pollfd],
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        let seen = transitions();
        let count = if prepare(list) {
            signals::test_cancel();
            critical(|critical| poll_managed(critical, list, deadline, mask))?
        } else {
            Some(wait::poll(list, deadline.map(time_until), mask)?)
        };
        // The kernel may have reported a marker.
        let is_stale = |entry: &pollfd| {
            entry.revents != 0
                && CONNECTIONS.get(entry.fd).is_some_and(|it| it.has_changed_since(seen))
        };
        if let Some(count) = count
            && !dials(list)
            && !(transitions() != seen && list.iter().any(is_stale))
        {
            return Ok(count);
        }
    }
}

fn reported(entry: &pollfd, events: i16) -> i16 {
    events & (entry.events | POLLERR | POLLHUP | POLLNVAL)
}

fn managed(entry: &pollfd) -> Option<Ref<Connection>> {
    CONNECTIONS.get(entry.fd).filter(|it| it.is(Flags::MANAGED))
}

/// `None` if it has to be tried again.
#[inline]
fn poll_managed(
    critical: &Critical,
    list: &mut [pollfd],
    deadline: Option<Instant>,
    mask: Option<&sigset_t>,
) -> Result<Option<usize>> {
    if let ([entry], None) = (&mut *list, mask) {
        let Some(connection) = managed(entry) else { return Ok(None) };
        return cancel::owning(connection, |connection| {
            poll_one(critical, connection, entry, deadline)
        });
    }
    let mask = mask.unwrap_or(critical.program_mask());
    with_entries(list.len() + OWN_ENTRIES, |kernel_list| {
        cancel::owning(Waker::borrow(), |waker| {
            let ready = scan(critical, list, kernel_list, waker.as_ref());
            let timeout = if ready > 0 { Some(Duration::ZERO) } else { deadline.map(time_until) };
            // A signal must not hide what is ready.
            let mask = Some(mask).filter(|_| ready == 0);
            sleep::poll(critical, kernel_list, waker.as_ref(), timeout, mask)?;
            for (entry, polled) in list.iter_mut().zip(&*kernel_list) {
                if polled.fd == entry.fd {
                    entry.revents = polled.revents;
                } else if ready == 0
                    && let Some(connection) = managed(entry)
                {
                    let events = Locked::new(&connection, critical).events();
                    entry.revents = reported(entry, events.unwrap_or(0));
                }
            }
            let count = list.iter().filter(|entry| entry.revents != 0).count();
            Ok((count > 0 || timeout == Some(Duration::ZERO)).then_some(count))
        })
    })
}

/// Reports the managed sockets' events, and lists the other entries for the kernel.
#[inline]
fn scan(
    critical: &Critical,
    list: &mut [pollfd],
    kernel_list: &mut [pollfd],
    waker: Option<&Waker>,
) -> usize {
    waker.inspect(|waker| waker.arm());
    let mut ready = 0;
    for (entry, for_kernel) in list.iter_mut().zip(kernel_list) {
        let events = managed(entry).and_then(|connection| {
            let mut locked = Locked::new(&connection, critical);
            let events = locked.events();
            locked.publish();
            waker.inspect(|waker| connection.wakers().add(waker));
            events.filter(|_| locked.is_managed())
        });
        entry.revents = reported(entry, events.unwrap_or(0));
        *for_kernel = if events.is_some() { NO_ENTRY } else { *entry };
        ready += usize::from(entry.revents != 0);
    }
    ready
}

/// It needs no descriptor, however many threads do so.
fn poll_one(
    critical: &Critical,
    connection: &Connection,
    entry: &mut pollfd,
    deadline: Option<Instant>,
) -> Result<Option<usize>> {
    let mut sleep = Sleep::new(deadline, false);
    loop {
        let mut locked = Locked::new(connection, critical);
        let Some(events) = locked.events() else { return Ok(None) };
        entry.revents = reported(entry, events);
        if entry.revents != 0 {
            return Ok(Some(1));
        }
        match sleep.sleep(critical, connection, locked) {
            Err(Errno::EAGAIN) => return Ok(Some(0)),
            result => result?,
        }
    }
}
