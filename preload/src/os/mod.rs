//! Safe forms of the calls that we make, to libc and to librdmacm, past our own exports.

pub mod events;
pub mod memory;
pub mod process;
pub mod socket;
pub mod symbols;
pub mod threads;

use std::ffi::c_int;

use self::symbols::real;
use abi::{Errno, Result};

/// Converts libc's "-1 and errno".
pub fn checked<T: PartialOrd + Default>(result: T) -> Result<T> {
    if result < T::default() { Err(Errno::last()) } else { Ok(result) }
}

/// Runs `body` and leaves errno as it was.
pub fn quietly<R>(body: impl FnOnce() -> R) -> R {
    let errno = Errno::last();
    let result = body();
    errno.set();
    result
}

/// For the commands that take a number, or nothing.
pub fn fcntl(fd: c_int, command: c_int, argument: c_int) -> Result<c_int> {
    // SAFETY: no command that we pass reads its argument as a pointer.
    checked(unsafe { real::fcntl(fd, command, argument as usize) })
}

pub fn is_nonblocking(fd: c_int) -> bool {
    fcntl(fd, libc::F_GETFL, 0).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

pub fn survives_exec(fd: c_int) -> bool {
    fcntl(fd, libc::F_GETFD, 0) == Ok(0)
}

pub fn close(fd: c_int) {
    // SAFETY: there are no pointers.
    unsafe { real::close(fd) };
}

/// Makes `target` refer to what `source` does. It keeps its close-on-exec flag.
pub fn replace(target: c_int, source: c_int) -> Result<()> {
    let flags = if survives_exec(target) { 0 } else { libc::O_CLOEXEC };
    // SAFETY: there are no pointers.
    checked(unsafe { real::dup3(source, target, flags) }).map(drop)
}

/// `command` sets a lock of this `kind` on the whole file. Locks are a process's, and end with it.
fn set_lock(fd: c_int, command: c_int, kind: c_int) -> bool {
    // SAFETY: zeroes mean the whole file, and the description outlives the call.
    unsafe {
        let lock = libc::flock { l_type: kind as _, ..std::mem::zeroed() };
        real::fcntl(fd, command, (&raw const lock).expose_provenance()) == 0
    }
}

pub fn try_lock(fd: c_int) -> bool {
    set_lock(fd, libc::F_SETLK, libc::F_WRLCK)
}

pub fn unlock(fd: c_int) {
    set_lock(fd, libc::F_SETLK, libc::F_UNLCK);
}

/// Runs `body` while no other process does so for the same open file.
pub fn exclusively<R>(fd: c_int, body: impl FnOnce() -> R) -> R {
    set_lock(fd, libc::F_SETLKW, libc::F_WRLCK);
    let result = body();
    unlock(fd);
    result
}
