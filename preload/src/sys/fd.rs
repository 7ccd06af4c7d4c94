//! Calls on any descriptor.

use std::ffi::c_int;
use std::mem::zeroed;

use abi::Result;

use super::real::{self, checked};

pub const F_SETSIG: c_int = 10;
pub const F_GETSIG: c_int = 11;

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

/// It is no cancellation point.
pub fn close(fd: c_int) {
    // SAFETY: there are no pointers.
    unsafe { real::syscall(libc::SYS_close, fd as usize, 0, 0, 0, 0, 0) };
}

/// Makes `target` refer to what `source` does.
pub fn replace(target: c_int, source: c_int) -> Result<()> {
    // SAFETY: there are no pointers.
    checked(unsafe { real::dup3(source, target, libc::O_CLOEXEC) }).map(drop)
}

/// Runs a command of `fcntl` for a record lock on one byte. Returns the kind that it leaves there.
pub fn record_lock(fd: c_int, command: c_int, kind: c_int, byte: u8) -> Result<c_int> {
    // SAFETY: zeroes are valid for the description, which outlives the call.
    unsafe {
        let mut lock =
            libc::flock { l_type: kind as _, l_start: byte.into(), l_len: 1, ..zeroed() };
        checked(real::fcntl(fd, command, (&raw mut lock).expose_provenance()))?;
        Ok(lock.l_type.into())
    }
}

pub fn open_event() -> Result<c_int> {
    // SAFETY: there are no pointers.
    checked(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })
}

pub fn set_event(fd: c_int) {
    // SAFETY: the size is the number's.
    unsafe { real::write(fd, 1_u64.to_ne_bytes().as_ptr().cast(), 8) };
}

pub fn clear_event(fd: c_int) {
    // SAFETY: the size is the buffer's.
    unsafe { real::read(fd, [0_u8; 8].as_mut_ptr().cast(), 8) };
}

pub fn read(fd: c_int, buffer: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the size is the buffer's.
    let count = unsafe { real::read(fd, buffer.as_mut_ptr().cast(), buffer.len()) };
    buffer.get(..count.try_into().ok()?)
}
