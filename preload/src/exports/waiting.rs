//! `poll`, `select` and epoll.

use std::ffi::{c_int, c_ulong};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use libc::{epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use super::{check_room, status};
use crate::os::process::{self, Signals};
use crate::os::symbols::real;
use crate::os::{self, checked, events, quietly};
use crate::slots::{self, Caller, Role};
use crate::{descriptors, polling, set_wait, sets, sleeping};
use abi::{Errno, Result};
use sys::{cancel, heap};

exports!(
    fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
        let Some(entries) = special_entries(entries, count) else {
            return real::poll(entries, count, timeout);
        };
        status(
            polling::poll(entries, from_milliseconds(timeout).and_then(after), None).map(as_count),
        )
    }

    fn ppoll(
        entries: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        if slots::caller() == Caller::Rsocket && mask.is_null() && !entries.is_null() {
            let sleeps = duration(timeout) != Ok(Some(Duration::ZERO));
            let entries = slice::from_raw_parts_mut(entries, count as usize);
            return status(sleeping::ppoll(entries, |entries, mask| {
                // librdmacm would swallow a signal that interrupted a mere look.
                let mask = mask.filter(|_| sleeps).map_or(ptr::null(), |mask| &mask.0);
                checked(real::ppoll(entries.as_mut_ptr(), count, timeout, mask))
            }));
        }
        let Some(entries) = special_entries(entries, count) else {
            return real::ppoll(entries, count, timeout, mask);
        };
        let mask = mask.as_ref().copied().map(Signals);
        status(deadline(timeout).and_then(|end| polling::poll(entries, end, mask)).map(as_count))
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
        let Some(selection) = Selection::if_special(count, [read, write, except]) else {
            return real::select(count, read, write, except, timeout);
        };
        let end = match timeout.as_ref() {
            Some(it) if it.tv_sec < 0 || it.tv_usec < 0 => return status(Err(Errno::EINVAL)),
            Some(it) => {
                after(Duration::from_secs(it.tv_sec as _) + Duration::from_micros(it.tv_usec as _))
            }
            None => None,
        };
        let result = selection.wait(end, None);
        if let (Some(timeout), Some(end)) = (timeout.as_mut(), end) {
            let left = end.saturating_duration_since(Instant::now());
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
        let Some(selection) = Selection::if_special(count, [read, write, except]) else {
            return real::pselect(count, read, write, except, timeout, mask);
        };
        status(
            deadline(timeout)
                .and_then(|end| selection.wait(end, mask.as_ref().copied().map(Signals))),
        )
    }

    fn epoll_create(size: c_int) -> c_int {
        descriptors::opened(real::epoll_create(size))
    }

    fn epoll_create1(flags: c_int) -> c_int {
        descriptors::opened(real::epoll_create1(flags))
    }

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        descriptors::note_use(fd);
        let takes_event = operation != libc::EPOLL_CTL_DEL;
        if matches!(slots::role(fd), Role::Plain | Role::Hidden) || takes_event && event.is_null() {
            return real::epoll_ctl(set, operation, fd, event);
        }
        let event = if takes_event { event.read_unaligned() } else { events::NO_EVENT };
        status(sets::control(set, operation, fd, event).map(|()| 0))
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

fn after(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

fn from_milliseconds(timeout: c_int) -> Option<Duration> {
    timeout.try_into().ok().map(Duration::from_millis)
}

unsafe fn duration(timeout: *const timespec) -> Result<Option<Duration>> {
    // SAFETY: it is null or the program's.
    let Some(timeout) = (unsafe { timeout.as_ref() }) else { return Ok(None) };
    match (timeout.tv_sec.try_into(), timeout.tv_nsec.try_into()) {
        (Ok(seconds), Ok(nanos @ ..1_000_000_000)) => Ok(Some(Duration::new(seconds, nanos))),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) unsafe fn deadline(timeout: *const timespec) -> Result<Option<Instant>> {
    // SAFETY: by the caller.
    Ok(unsafe { duration(timeout) }?.and_then(after))
}

fn may_have_special() -> bool {
    slots::in_use() && slots::is_program()
}

/// The list, if the kernel cannot poll it alone.
#[inline]
unsafe fn special_entries<'a>(entries: *mut pollfd, count: nfds_t) -> Option<&'a mut [pollfd]> {
    // The kernel refuses a list that is longer than the limit without reading it.
    let is_too_long = || count > 64 && count > process::descriptor_limit() as nfds_t;
    if !may_have_special() || entries.is_null() || is_too_long() {
        return None;
    }
    // SAFETY: the program passed this many.
    let entries = unsafe { slice::from_raw_parts_mut(entries, count as usize) };
    entries.iter().any(|entry| polling::is_special(entry.fd)).then_some(entries)
}

/// `in_kernel` is the program's own call.
#[inline]
unsafe fn wait_on_set(
    set: c_int,
    (ready, room): (*mut epoll_event, c_int),
    timeout: Result<Option<Duration>>,
    mask: *const sigset_t,
    in_kernel: impl FnOnce() -> c_int,
) -> c_int {
    let is_valid = !ready.is_null() && (1..=MAX_EVENTS).contains(&room);
    let (Ok(timeout), true) = (timeout, is_valid) else { return in_kernel() };
    sets::prepare(set);
    // SAFETY: the program passed room for this many, and the mask is null or its own.
    unsafe {
        let list = || slice::from_raw_parts_mut(ready, room as usize);
        if let Some(annex) = set_wait::busy_annex(set) {
            let mask = mask.as_ref().copied().map(Signals);
            let wait = || set_wait::wait((set, annex), list(), timeout, mask);
            return status(quietly(wait).map(as_count));
        }
        // The set may gain an annex while we sleep.
        let (timer, mut count) = (set_wait::Timer::start(timeout), in_kernel());
        while count > 0 && slots::in_use() {
            count = as_count(set_wait::expand(set, list(), count as usize, None));
            if count > 0 || timer.left() == Some(Duration::ZERO) {
                break;
            }
            count = real::epoll_pwait(set, ready, room, events::milliseconds(timer.left()), mask);
        }
        count
    }
}

/// The kernel refuses more.
const MAX_EVENTS: c_int = c_int::MAX / size_of::<epoll_event>() as c_int;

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
    unsafe fn if_special(count: c_int, sets: [*mut fd_set; 3]) -> Option<Self> {
        let mut count = usize::try_from(count).ok().filter(|_| may_have_special())?;
        // Programs pass their limit as the count, and the kernel reads no further than its table.
        if count > libc::FD_SETSIZE
            && quietly(|| os::fcntl(count as c_int - 1, libc::F_GETFD, 0)).is_err()
        {
            count = count
                .min(quietly(|| process::status_figure("FDSize:")).unwrap_or(libc::FD_SETSIZE));
        }
        let selection = Self { count, sets: sets.map(<*mut fd_set>::cast) };
        let is_special = selection.entries().any(|entry| polling::is_special(entry.fd));
        is_special.then_some(selection)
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

    fn wait(&self, deadline: Option<Instant>, mask: Option<Signals>) -> Result<c_int> {
        let meets = |entry: &pollfd, (asked, also): (i16, i16)| {
            entry.events & asked != 0 && entry.revents & (asked | also) != 0
        };
        cancel::owning(heap::collect(self.entries())?, |entries| {
            while polling::poll(entries, deadline, mask)? > 0 {
                if entries.iter().any(|entry| entry.revents & libc::POLLNVAL != 0) {
                    return Err(Errno::EBADF);
                }
                if entries.iter().any(|entry| CONDITIONS.iter().any(|&it| meets(entry, it))) {
                    break;
                }
                // These have hung up, which poll always reports and select was not asked for.
                entries.retain(|entry| entry.revents == 0);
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
