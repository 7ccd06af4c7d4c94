//! Duplicating and closing the program's descriptors, and keeping ours out of its way.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::{self, process, quietly};
use crate::sharing;
use crate::slots::{self, Caller, Role};
use crate::state::{self, State};
use abi::{Errno, Result};
use sys::{fd, heap};

/// Clear of the numbers that programs choose, but low enough not to grow the kernel's table past
/// what an `fd_set` holds.
const HIDDEN_FROM: c_int = 512;

/// A hidden descriptor, which closes when dropped.
pub struct Own(pub c_int);

impl Own {
    pub fn keep(self) -> c_int {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        slots::change(self.0, Role::Plain);
        os::close(self.0);
    }
}

/// Gives a new descriptor a high number, where there is room.
pub fn move_up(fd: c_int) -> c_int {
    let base = HIDDEN_FROM.min(process::descriptor_limit() / 2);
    let moved = (fd < base).then(|| os::fcntl(fd, libc::F_DUPFD_CLOEXEC, base));
    moved.and_then(Result::ok).inspect(|_| os::close(fd)).unwrap_or(fd)
}

/// Also shields it from the program's `close`.
pub fn hide(opened: Result<c_int>) -> Result<Own> {
    let own = Own(move_up(opened?));
    slots::set(own.0, Role::Hidden).map(|()| own)
}

/// Sees to a descriptor that libc has just opened, for the program or for librdmacm.
#[inline]
pub fn opened(fd: c_int) -> c_int {
    if fd < 0 || !slots::in_use() {
        return fd;
    }
    if slots::caller() == Caller::Library {
        return opened_by_library(fd);
    }
    // The number's last descriptor was closed behind libc's back.
    if !matches!(slots::role(fd), Role::Plain | Role::Fresh) && slots::is_owner() {
        state::with(|state| state.release(fd));
    }
    fd
}

pub fn opened_by_library(fd: c_int) -> c_int {
    quietly(|| hide(Ok(fd))).map_or_else(
        |error| {
            error.set();
            -1
        },
        Own::keep,
    )
}

/// A descriptor that librdmacm acts on is its own. We do not see the kernel open those of devices.
#[inline]
pub fn note_use(fd: c_int) {
    if fd > libc::STDERR_FILENO
        && slots::caller() == Caller::Library
        && matches!(slots::get(fd), Role::Plain | Role::Fresh)
    {
        let _ = slots::set(fd, Role::Hidden);
    }
}

static FRESH_WAS_DUPLICATED: AtomicBool = AtomicBool::new(false);

/// `forks` is the count of them when the socket was made.
pub fn mark_fresh(fd: c_int, forks: u32) {
    if !slots::get(fd).is_tracked() && slots::set(fd, Role::Fresh).is_ok() {
        slots::slot(fd).inspect(|slot| {
            slot.set_early_watch(None);
            slot.forks.store(forks, Relaxed);
        });
    }
}

/// A fresh socket's descriptors, `fd` among them.
pub fn duplicates_of(fd: c_int) -> Result<Vec<c_int>> {
    let identity = |fd| fd::status(fd).map(|status| (status.st_dev, status.st_ino));
    let wanted = identity(fd)?;
    let others = FRESH_WAS_DUPLICATED.load(Relaxed).then(slots::all).into_iter().flatten();
    let others = others.filter(|&(other, role)| {
        role == Role::Fresh && other != fd && identity(other) == Ok(wanted)
    });
    heap::collect(std::iter::once(fd).chain(others.map(|(other, _)| other)))
}

/// Closes `fd` by `call`.
pub fn close(fd: c_int, call: impl FnOnce() -> Result<c_int>) -> Result<c_int> {
    match slots::get(fd) {
        Role::Plain | Role::Fresh => call(),
        _ if !slots::is_owner() => call(),
        Role::Hidden if slots::caller() == Caller::Program => Err(Errno::EBADF),
        Role::Hidden => {
            slots::change(fd, Role::Plain);
            call()
        }
        _ if slots::role(fd) == Role::Plain => call(),
        _ => state::with(|state| {
            state.release(fd);
            call()
        }),
    }
}

/// Duplicates `fd` by `call`, onto `target` if there is one.
pub fn duplicate(
    fd: c_int,
    target: Option<c_int>,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    let replaced = target.map_or(Role::Plain, slots::role);
    let source = slots::role(fd);
    if target == Some(fd) {
        return call();
    }
    if !source.is_tracked() && !replaced.is_tracked() && replaced != Role::Hidden {
        let copy = call()?;
        if source == Role::Fresh {
            FRESH_WAS_DUPLICATED.store(true, Relaxed);
            mark_fresh(copy, slots::slot(fd).map_or(0, |slot| slot.forks.load(Relaxed)));
        }
        return Ok(copy);
    }
    let is_standard = target.is_some_and(|target| target <= libc::STDERR_FILENO);
    // Stdio's reads and writes do not come through us.
    if is_standard || !slots::is_owner() || matches!(source, Role::Inherited) {
        sharing::hand_over(fd);
    }
    if !slots::is_owner() {
        return call();
    }
    if replaced == Role::Hidden {
        return Err(Errno::EBUSY);
    }
    state::with(|state| {
        os::fcntl(fd, libc::F_GETFD, 0)?;
        if let Some(target) = target {
            state.release(target);
        }
        let copy = call()?;
        state.share(fd, copy).map(|()| copy).inspect_err(|_| os::close(copy))
    })
}

impl State {
    fn holders(&mut self, fd: c_int) -> Option<&mut Vec<c_int>> {
        Some(match slots::get(fd) {
            Role::Direct(rsocket) => &mut self.connections.get_mut(rsocket as u64)?.holders.fds,
            Role::Connecting(rsocket) => &mut self.attempts.get_mut(rsocket as u64)?.holders.fds,
            Role::Listening(_) | Role::Serving(_) => &mut self.listener_of(fd)?.holders.fds,
            Role::Set(annex) => &mut self.sets.iter_mut().find(|set| set.annex == annex)?.fds,
            _ => return None,
        })
    }

    fn share(&mut self, fd: c_int, copy: c_int) -> Result<()> {
        let role = slots::get(fd);
        slots::set(copy, Role::Plain)?;
        self.holders(fd).map_or(Ok(()), |fds| heap::push(fds, copy))?;
        slots::change(copy, if role == Role::Hidden { Role::Plain } else { role });
        Ok(())
    }

    /// Forgets a descriptor that is about to be closed, and ends whatever only it held.
    pub fn release(&mut self, fd: c_int) {
        if matches!(slots::get(fd), Role::Set(_) | Role::ListenerSet | Role::InheritedSet) {
            let heir = self.holders(fd).and_then(|fds| fds.iter().copied().find(|&it| it != fd));
            self.leave_set(fd, heir);
        }
        match (self.holders(fd).filter(|fds| fds.len() > 1), slots::get(fd)) {
            (Some(fds), _) => fds.retain(|&other| other != fd),
            (_, Role::Direct(rsocket)) => self.close_connection(rsocket),
            (_, Role::Connecting(rsocket)) => self.cancel_attempt(rsocket),
            (_, Role::Listening(_) | Role::Serving(_)) => self.close_listener(fd),
            _ => {}
        }
        slots::change(fd, Role::Plain);
    }
}

/// Closes a range by `call`, in pieces that leave out hidden descriptors.
pub fn close_range(first: u32, last: u32, call: impl Fn(u32, u32) -> Result<()>) -> Result<()> {
    if !slots::is_program() || !slots::in_use() || !slots::is_owner() || first > last {
        return call(first, last);
    }
    let within = || slots::all().filter(|&(fd, _)| (first..=last).contains(&(fd as u32)));
    let mut rest = first;
    for (fd, _) in within().filter(|(_, role)| role.is_tracked()) {
        close(fd, || call(fd as u32, fd as u32).map(|()| 0))?;
    }
    // With the lock, the keeper opens nothing meanwhile.
    state::with(|_| {
        for (hidden, _) in within().filter(|&(_, role)| role == Role::Hidden) {
            if rest < hidden as u32 {
                call(rest, hidden as u32 - 1)?;
            }
            rest = hidden as u32 + 1;
        }
        if rest <= last { call(rest, last) } else { Ok(()) }
    })
}
