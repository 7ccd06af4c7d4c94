//! Calls on a connected kernel stream socket, whose descriptor is borrowed. None raises SIGPIPE.

use std::ffi::c_int;
use std::os::fd::RawFd;

use super::checked;
use abi::Result;

/// A control message that carries one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: c_int,
}

pub fn send(socket: RawFd, bytes: &[u8]) -> Result<()> {
    // SAFETY: the length is the buffer's.
    checked(unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) })
        .map(drop)
}

/// Sends a zero byte that carries the Unix socket itself. It then stays open, whatever becomes of
/// this process, until the peer reads that byte or closes.
pub fn send_itself(socket: RawFd) -> Result<()> {
    let mut byte = 0_u8;
    let mut part = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeroes are valid for both, and all that the message points to outlives the call.
    unsafe {
        let (mut rights, mut message): (Rights, libc::msghdr) = std::mem::zeroed();
        let length = libc::CMSG_LEN(size_of::<c_int>() as _);
        rights.header.cmsg_len = length as _;
        rights.header.cmsg_level = libc::SOL_SOCKET;
        rights.header.cmsg_type = libc::SCM_RIGHTS;
        rights.fd = socket;
        message.msg_iov = &mut part;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = length as _;
        checked(libc::sendmsg(socket, &message, libc::MSG_NOSIGNAL)).map(drop)
    }
}

/// The kernel's memory for what a Unix socket has sent, and its peer has not read.
pub fn unread_by_peer(socket: RawFd) -> Result<c_int> {
    let mut size: c_int = 0;
    // SAFETY: the request writes one integer.
    checked(unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &mut size) }).map(|_| size)
}

/// The peer sees the end, even if a forked child has the socket too.
pub fn finish_sending(socket: RawFd) {
    // SAFETY: there are no pointers.
    unsafe { libc::shutdown(socket, libc::SHUT_WR) };
}
