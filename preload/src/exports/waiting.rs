//! `poll`, `select` and epoll.

use std::ffi::{c_int, c_ulong};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use abi::{Errno, Result};
use libc::{epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};
use os::cancel;

use super::{check_room, status};
use crate::connection::CONNECTIONS;
use crate::set::SETS;
use crate::sys::fd;
use crate::sys::real::{self, checked};
use crate::sys::wait::{NO_ENTRY, time_until};
use crate::{access, descriptors, hidden, polling, set_wait};

/// The kernel refuses more.
const MAX_EVENTS: c_int = c_int::MAX / size_of::<epoll_event>() as c_int;

exports!(
    fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
        let Some(entries) = known_entries(entries, count) else {
            return real::poll(entries, count, timeout);
        };
        status(polling::poll(entries, from_milliseconds(timeout), None).map(as_count))
    }

    fn ppoll(
        entries: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        let Some(entries) = known_entries(entries, count) else {
            return real::ppoll(entries, count, timeout, mask);
        };
        status(
            duration(timeout)
                .and_then(|timeout| polling::poll(entries, timeout, mask.as_ref()))
                .map(as_count),
        )
    }

    fn __poll_chk(entries: *mut pollfd, count: nfds_t, timeout: c_int, room: usize) -> c_int {
        check_room(count as usize, room / size_of::<pollfd>());
        poll(entries, count, timeout)
    }

    fn __ppoll_chk(
        entries: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
        room: usize,
    ) -> c_int {
        check_room(count as usize, room / size_of::<pollfd>());
        ppoll(entries, count, timeout, mask)
    }

    fn select(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *mut timeval,
    ) -> c_int {
        let Some(selection) = Selection::if_known(count, [read, write, except]) else {
            return real::select(count, read, write, except, timeout);
        };
        let limit = match timeout.as_ref() {
            Some(it) if it.tv_sec < 0 || it.tv_usec < 0 => return status(Err(Errno::EINVAL)),
            Some(it) => {
                Some(Duration::from_secs(it.tv_sec as _) + Duration::from_micros(it.tv_usec as _))
            }
            None => None,
        };
        let began = Instant::now();
        let result = selection.wait(limit, None);
        if let (Some(timeout), Some(limit)) = (timeout.as_mut(), limit) {
            let left = limit.saturating_sub(began.elapsed());
            *timeout = timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros() as _ };
        }
        status(result)
    }

    fn pselect(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        let Some(selection) = Selection::if_known(count, [read, write, except]) else {
            return real::pselect(count, read, write, except, timeout, mask);
        };
        status(duration(timeout).and_then(|timeout| selection.wait(timeout, mask.as_ref())))
    }

    fn epoll_create(size: c_int) -> c_int {
        hidden::await_numbers();
        descriptors::new_set(real::epoll_create(size))
    }

    fn epoll_create1(flags: c_int) -> c_int {
        hidden::await_numbers();
        descriptors::new_set(real::epoll_create1(flags))
    }

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let call = || checked(real::epoll_ctl(set, operation, fd, event)).map(drop);
        let takes_event = operation != libc::EPOLL_CTL_DEL;
        SETS.get(fd).filter(|_| set != fd).inspect(access::nest);
        let result = match CONNECTIONS.get(fd) {
            Some(connection) if !takes_event || !event.is_null() => {
                let event = if takes_event {
                    event.read_unaligned()
                } else {
                    epoll_event { events: 0, u64: 0 }
                };
                set_wait::control(&connection, (set, operation, fd), event, call)
            }
            _ => call(),
        };
        status(result.map(|()| 0))
    }

    fn epoll_wait(set: c_int, ready: *mut epoll_event, room: c_int, timeout: c_int) -> c_int {
        wait_on_set(set, (ready, room), Ok(from_milliseconds(timeout)), ptr::null(), || {
            real::epoll_wait(set, ready, room, timeout)
        })
    }

    fn epoll_pwait(
        set: c_int,
        ready: *mut epoll_event,
        room: c_int,
        timeout: c_int,
        mask: *const sigset_t,
    ) -> c_int {
        wait_on_set(set, (ready, room), Ok(from_milliseconds(timeout)), mask, || {
            real::epoll_pwait(set, ready, room, timeout, mask)
        })
    }

    fn epoll_pwait2(
        set: c_int,
        ready: *mut epoll_event,
        room: c_int,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        let in_kernel = || real::epoll_pwait2(set, ready, room, timeout, mask);
        wait_on_set(set, (ready, room), duration(timeout), mask, in_kernel)
    }
);

fn as_count(count: usize) -> c_int {
    count as c_int
}

fn from_milliseconds(timeout: c_int) -> Option<Duration> {
    timeout.try_into().ok().map(Duration::from_millis)
}

pub(super) unsafe fn duration(timeout: *const timespec) -> Result<Option<Duration>> {
    // SAFETY: it is null or the program's.
    let Some(timeout) = (unsafe { timeout.as_ref() }) else { return Ok(None) };
    match (timeout.tv_sec.try_into(), timeout.tv_nsec.try_into()) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Some(Duration::new(seconds, nanos))),
        _ => Err(Errno::EINVAL),
    }
}

/// Whether the program has had a TCP socket or an epoll set.
#[inline]
fn has_known() -> bool {
    CONNECTIONS.end() > 0 || SETS.end() > 0
}

/// The list, if it has one of those.
#[inline]
unsafe fn known_entries<'a>(entries: *mut pollfd, count: nfds_t) -> Option<&'a mut [pollfd]> {
    // The kernel refuses a list that is longer than the limit without reading it.
    let is_too_long = || count > 64 && count > os::fd::limit() as nfds_t;
    if !has_known() || entries.is_null() || is_too_long() {
        return None;
    }
    // SAFETY: the program passed this many.
    let entries = unsafe { slice::from_raw_parts_mut(entries, count as usize) };
    entries.iter().any(|entry| access::is_known(entry.fd)).then_some(entries)
}

/// `call` is the program's own.
#[inline]
unsafe fn wait_on_set(
    fd: c_int,
    (ready, room): (*mut epoll_event, c_int),
    timeout: Result<Option<Duration>>,
    mask: *const sigset_t,
    call: impl FnOnce() -> c_int,
) -> c_int {
    let is_valid = !ready.is_null() && (1..=MAX_EVENTS).contains(&room);
    let (Ok(timeout), Some(set)) = (timeout, is_valid.then(|| SETS.get(fd)).flatten()) else {
        return call();
    };
    // SAFETY: the program passed room for this many, and the mask is null or its own.
    let (events, mask) =
        unsafe { (slice::from_raw_parts_mut(ready, room as usize), mask.as_ref()) };
    status(cancel::owning(set, |set| set_wait::wait(set, fd, events, timeout, mask)).map(as_count))
}

/// The arguments of `select`. Its sets may be larger or smaller than an `fd_set`.
struct Selection {
    count: usize,
    sets: [*mut c_ulong; 3],
}

const WORD: usize = c_ulong::BITS as usize;
/// For each set: what to poll for, and what else makes a descriptor ready.
const CONDITIONS: [(i16, i16); 3] = [
    (libc::POLLIN, libc::POLLHUP | libc::POLLERR),
    (libc::POLLOUT, libc::POLLERR),
    (libc::POLLPRI, 0),
];

impl Selection {
    unsafe fn if_known(count: c_int, sets: [*mut fd_set; 3]) -> Option<Self> {
        let mut count = usize::try_from(count).ok().filter(|_| has_known())?;
        // Programs pass their limit as the count, and the kernel reads no further than its table.
        if count > libc::FD_SETSIZE
            && Errno::preserving(|| fd::fcntl(count as c_int - 1, libc::F_GETFD, 0)).is_err()
        {
            count = count.min(Errno::preserving(os::fd::table_size));
        }
        let selection = Self { count, sets: sets.map(<*mut fd_set>::cast) };
        let is_known = selection.entries().any(|entry| access::is_known(entry.fd));
        is_known.then_some(selection)
    }

    fn word(set: *mut c_ulong, fd: usize) -> Option<*mut c_ulong> {
        (!set.is_null()).then(|| set.wrapping_add(fd / WORD))
    }

    fn entries(&self) -> impl Iterator<Item = pollfd> {
        (0..self.count).filter_map(|fd| {
            let wanted = self.sets.iter().zip(CONDITIONS).filter(|&(&set, _)| {
                // SAFETY: each set holds `count` bits.
                Self::word(set, fd).is_some_and(|word| unsafe { *word } >> (fd % WORD) & 1 != 0)
            });
            let events = wanted.map(|(_, (asked, _))| asked).reduce(|a, b| a | b)?;
            Some(pollfd { fd: fd as c_int, events, revents: 0 })
        })
    }

    fn wait(&self, timeout: Option<Duration>, mask: Option<&sigset_t>) -> Result<c_int> {
        let meets = |entry: &pollfd, (asked, also): (i16, i16)| {
            entry.events & asked != 0 && entry.revents & (asked | also) != 0
        };
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        polling::with_entries(self.entries().count(), |entries| {
            entries.iter_mut().zip(self.entries()).for_each(|(place, entry)| *place = entry);
            while polling::poll(entries, deadline.map(time_until), mask)? > 0 {
                if entries.iter().any(|entry| entry.revents & libc::POLLNVAL != 0) {
                    return Err(Errno::EBADF);
                }
                if entries.iter().any(|entry| CONDITIONS.iter().any(|&it| meets(entry, it))) {
                    break;
                }
                // These have hung up, which poll always reports and select was not asked for.
                entries.iter_mut().filter(|it| it.revents != 0).for_each(|it| *it = NO_ENTRY);
            }
            let mut ready = 0;
            for (&set, condition) in self.sets.iter().zip(CONDITIONS).filter(|it| !it.0.is_null()) {
                // SAFETY: each set holds `count` bits, and no entry lies beyond them.
                unsafe {
                    ptr::write_bytes(set, 0, self.count.div_ceil(WORD));
                    for entry in entries.iter().filter(|entry| meets(entry, condition)) {
                        *set.add(entry.fd as usize / WORD) |= 1 << (entry.fd as usize % WORD);
                        ready += 1;
                    }
                }
            }
            Ok(ready)
        })
    }
}
