//! How the processes that hold one socket agree on who may use it, by record locks on the socket.
//!
//! A process takes a shared lock before it uses a socket that others may hold, and needs the
//! exclusive one to move it. Only a holder can lock, and the kernel unlocks for one that dies. It
//! also unlocks when the process closes any descriptor of the socket.

use libc::{F_GETLK, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK};

use crate::sys::fd::{self, F_GETSIG, F_SETSIG, record_lock};
use crate::sys::tcp::Tcp;
use abi::Errno;

// The bytes that are locked.
const USE: u8 = 0;
const REQUEST: u8 = 1;
const RECOVERY: u8 = 2;

/// The signal for `O_ASYNC`, which a socket that has moved never has.
const MOVED: i32 = libc::SIGWINCH;

/// False if another process has moved the socket. That one is then asked to return it.
pub fn share(tcp: Tcp) -> bool {
    let is_taken =
        matches!(record_lock(tcp.0, F_SETLK, F_RDLCK, USE), Err(Errno::EAGAIN | Errno::EACCES));
    let _ = record_lock(tcp.0, F_SETLK, if is_taken { F_RDLCK } else { F_UNLCK }, REQUEST);
    if is_taken {
        tcp.wake_writers();
    }
    !is_taken
}

pub fn take(tcp: Tcp) -> bool {
    !is_requested(tcp) && record_lock(tcp.0, F_SETLK, F_WRLCK, USE).is_ok()
}

pub fn release(tcp: Tcp) {
    let _ = record_lock(tcp.0, F_SETLK, F_UNLCK, USE);
}

pub fn is_requested(tcp: Tcp) -> bool {
    record_lock(tcp.0, F_GETLK, F_WRLCK, REQUEST).is_ok_and(|kind| kind != F_UNLCK)
}

pub fn has_other_user(tcp: Tcp) -> bool {
    record_lock(tcp.0, F_GETLK, F_WRLCK, USE).is_ok_and(|kind| kind != F_UNLCK)
}

/// The mark outlives the process, and tells an heir that the return is not finished.
pub fn mark_moved(tcp: Tcp) {
    let _ = fd::fcntl(tcp.0, F_SETSIG, MOVED);
}

pub fn is_moved(tcp: Tcp) -> bool {
    fd::fcntl(tcp.0, F_GETSIG, 0) == Ok(MOVED)
}

/// Lets one heir at a time finish a return.
pub fn begin_recovery(tcp: Tcp) -> bool {
    record_lock(tcp.0, F_SETLK, F_WRLCK, RECOVERY).is_ok()
}

pub fn end_recovery(tcp: Tcp) {
    let _ = record_lock(tcp.0, F_SETLK, F_UNLCK, RECOVERY);
}

/// Any holder may use the socket again.
pub fn mark_returned(tcp: Tcp) {
    let _ = fd::fcntl(tcp.0, F_SETSIG, 0);
    let _ = record_lock(tcp.0, F_SETLK, F_RDLCK, USE);
    end_recovery(tcp);
}
