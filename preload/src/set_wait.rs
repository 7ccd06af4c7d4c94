//! `epoll_ctl` and `epoll_wait`.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::Result;
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event, pollfd, sigset_t};
use os::cancel;

use crate::connection::{CONNECTIONS, Connection, Flags, Locked, epoch};
use crate::reason::Reason;
use crate::set::{SETS, Set, Tag, Watch};
use crate::sleep::{self, OWN_ENTRIES};
use crate::sys::signals::{self, Critical, critical};
use crate::sys::slab::{Pooled, Ref};
use crate::sys::wait::{self, NO_ENTRY, time_until};
use crate::wakers::Waker;
use crate::{access, peers};

/// The events of a connect that has failed.
const REFUSED: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

/// `original` is the program's own call.
pub fn control(
    connection: &Ref<Connection>,
    (set, operation, fd): (c_int, c_int, c_int),
    event: epoll_event,
    original: impl Fn() -> Result<()>,
) -> Result<()> {
    access::before_wait(connection);
    let set = SETS.get(set).filter(|set| !set.is_nested());
    let is_exclusive =
        event.events & libc::EPOLLEXCLUSIVE as u32 != 0 && !connection.is(Flags::LISTENING);
    let Some(set) = set.filter(|_| !is_exclusive) else {
        access::keep_on_tcp(connection, Reason::Watches);
        return original();
    };
    // Returns the registration, or whether we could not keep one.
    let record = || {
        let old = connection.watches().find(|it| it.set().key() == set.key() && it.fd() == fd);
        match (operation, old) {
            (EPOLL_CTL_DEL, old) => {
                old.inspect(|watch| connection.remove_watch(watch));
                Ok(None)
            }
            (_, Some(watch)) => {
                watch.modify(event);
                Ok(Some(watch))
            }
            (EPOLL_CTL_ADD, None) => {
                let watch = Watch::new(set.clone(), fd, connection.key(), event);
                watch.filter(|watch| connection.add_watch(watch.clone())).map(Some).ok_or(())
            }
            _ => Err(()),
        }
    };
    let is_followed = set.is_waited() && operation != EPOLL_CTL_DEL;
    let is_oneshot = event.events & libc::EPOLLONESHOT as u32 != 0;
    let needs_lock = if is_oneshot { Flags::MANAGED | Flags::REQUESTED } else { Flags::MANAGED };
    let is_recorded = match connection.begin_call(needs_lock) {
        Some(_call) => original().map(|()| record().is_ok())?,
        None => critical(|critical| {
            let locked = Locked::new(connection, critical);
            // For a moment the kernel's own registration would report the marker.
            let (tag, events) = match () {
                _ if is_followed && locked.is_managed() => (Tag::Silenced, 0),
                _ if is_followed && is_oneshot => (Tag::Observed, event.events),
                _ => return original().map(|()| record().is_ok()),
            };
            tag.control(set.fd(), operation, fd, events)?;
            let Ok(Some(watch)) = record() else {
                let restored = wait::control(set.fd(), EPOLL_CTL_MOD, fd, event.events, event.u64);
                return restored.map(|()| false);
            };
            match tag {
                Tag::Silenced => locked.take_over_watch(&watch),
                Tag::Observed => watch.note_observed(),
            }
            Ok(true)
        })?,
    };
    if !is_recorded {
        access::keep_on_tcp(connection, Reason::Watches);
    }
    Ok(())
}

#[inline]
pub fn wait(
    set: &Ref<Set>,
    fd: c_int,
    events: &mut [epoll_event],
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        if set.note_wait(epoch()) {
            prepare_members(set);
        }
        let count = match set.sleep_in_kernel() {
            Some(sleeper) => {
                let timeout = deadline.map(time_until);
                let count =
                    cancel::owning(sleeper, |_| wait::wait_on_set(fd, events, timeout, mask))?;
                if count == 0 {
                    return Ok(0);
                }
                filter(set, events, count)
            }
            None => {
                signals::test_cancel();
                critical(|critical| wait_managed(critical, set, fd, events, deadline, mask))?
            }
        };
        // Another thread has forked meanwhile, and an event may be that of the child's move.
        if set.note_wait(epoch()) {
            prepare_members(set);
        }
        if count > 0 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(count);
        }
    }
}

#[cold]
fn prepare_members(set: &Ref<Set>) {
    for (connection, watch) in access::members(set) {
        access::before_wait(&connection);
        if connection.is(Flags::MANAGED) && !watch.is_taken() {
            critical(|critical| {
                let locked = Locked::new(&connection, critical);
                if locked.is_managed() {
                    locked.take_over_watch(&watch);
                }
            });
        }
    }
}

/// Takes out of the kernel's events those that are not for the program. Returns how many are left.
#[inline]
fn filter(set: &Ref<Set>, events: &mut [epoll_event], count: usize) -> usize {
    let mut kept = 0;
    for at in 0..count {
        let Some(&event) = events.get(at) else { break };
        let event = if let Some(fd) = Tag::Silenced.fd_in(&event) {
            wake_next_sleeper(set, fd);
            None
        } else if let Some(fd) = Tag::Observed.fd_in(&event) {
            spend(set, fd).map(|data| epoll_event { u64: data, ..event })
        } else {
            Some(event)
        };
        let event = event.filter(|it| it.events & REFUSED != REFUSED || !dials(set, *it));
        if let Some((place, event)) = events.get_mut(kept).zip(event) {
            *place = event;
            kept += 1;
        }
    }
    kept
}

/// For an observed registration's event. Returns the program's data, unless we are to report it.
#[cold]
fn spend(set: &Ref<Set>, fd: c_int) -> Option<u64> {
    let connection = CONNECTIONS.get(fd)?;
    critical(|critical| {
        let _locked = Locked::new(&connection, critical);
        let watch = connection.watches().find(|it| it.set().key() == set.key() && it.fd() == fd)?;
        (!watch.is_taken()).then(|| {
            watch.note_report();
            watch.event().u64
        })
    })
}

#[cold]
fn wake_next_sleeper(set: &Ref<Set>, fd: c_int) {
    let Some(connection) = CONNECTIONS.get(fd) else { return };
    critical(|critical| {
        let _locked = Locked::new(&connection, critical);
        let watches =
            connection.watches().filter(|it| it.is_taken() && it.set().key() == set.key());
        watches.filter(|_| set.has_kernel_sleepers()).for_each(|watch| watch.silence());
    });
}

/// Whether the error is a refused connect, for which a direct peer is now tried.
#[cold]
fn dials(set: &Ref<Set>, event: epoll_event) -> bool {
    let data = event.u64;
    let is_its = |(it, watch): &(Ref<Connection>, Ref<Watch>)| {
        it.is(Flags::MAY_DIAL) && { watch.event().u64 } == data
    };
    access::members(set)
        .filter(is_its)
        .any(|(it, _)| critical(|critical| peers::check_connect(critical, &it)))
}

/// One round. It returns 0 if it has to be repeated.
#[inline]
fn wait_managed(
    critical: &Critical,
    set: &Ref<Set>,
    fd: c_int,
    events: &mut [epoll_event],
    deadline: Option<Instant>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let changes = set.changes();
    // Ours come first, unless they might leave no room for the kernel's.
    let yields = set.queued(critical) >= events.len() && set.is_kernels_turn();
    let mut count = if yields { 0 } else { collect(critical, set, events) };
    let mut list = [NO_ENTRY; 1 + OWN_ENTRIES];
    list[0] = pollfd { fd, events: libc::POLLIN, revents: 0 };
    let polled = cancel::owning(Waker::borrow(), |waker| {
        waker.as_ref().inspect(|waker| {
            waker.arm();
            set.wakers().add(waker);
        });
        let is_ready = count > 0 || set.queued(critical) > 0 || set.changes() != changes;
        let timeout = if is_ready { Some(Duration::ZERO) } else { deadline.map(time_until) };
        // As in the kernel, a signal neither hides an event nor ends a mere look.
        let mask =
            (timeout != Some(Duration::ZERO)).then(|| mask.unwrap_or(critical.program_mask()));
        sleep::poll(critical, &mut list, waker.as_ref(), timeout, mask)
    });
    let is_first = count == 0;
    if (polled.is_ok() || is_first)
        && polled? > 0
        && let Some(room @ [_, ..]) = events.get_mut(count..)
    {
        let found = wait::wait_on_set(fd, room, Some(Duration::ZERO), None);
        count += filter(set, room, if is_first { found? } else { found.unwrap_or(0) });
    }
    if is_first {
        count += collect(critical, set, events.split_at_mut(count).1);
    }
    // A registration that has changed hands may have been reported by both.
    Ok(if set.changes() == changes { count } else { merge(events, count) })
}

/// Reports the registrations that we have taken over.
#[inline]
fn collect(critical: &Critical, set: &Set, events: &mut [epoll_event]) -> usize {
    let mut count = 0;
    for _ in 0..set.queued(critical) {
        let Some(place) = events.get_mut(count) else { break };
        let Some(watch) = set.pop(critical) else { break };
        let Some(connection) = Connection::slab().get(watch.connection()) else { continue };
        let mut locked = Locked::new(&connection, critical);
        if !watch.take_due() {
            continue;
        }
        let present = watch.is_taken().then(|| locked.events()).flatten().unwrap_or(0);
        locked.publish_except(Some(&watch));
        let ready = watch.wanted(present.cast_unsigned().into());
        if ready != 0 {
            *place = epoll_event { events: ready, u64: watch.event().u64 };
            count += 1;
            if watch.note_report() {
                Watch::enqueue(&watch, critical);
            }
        }
    }
    count
}

#[cold]
fn merge(events: &mut [epoll_event], count: usize) -> usize {
    let mut kept = 0;
    for at in 0..count {
        let Some(&event) = events.get(at) else { break };
        match events.iter_mut().take(kept).find(|it| { it.u64 } == { event.u64 }) {
            Some(earlier) => earlier.events |= event.events,
            None => {
                events.swap(kept, at);
                kept += 1;
            }
        }
    }
    kept
}
