//! One set of calls for kernel sockets and rsockets.

use std::ffi::c_int;

use libc::{sockaddr, socklen_t};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::checked;
use super::symbols::{rdma, real};
use abi::rsocket::SOL_RDMA;
use abi::{Errno, Result};
use proto::address::Address;
use proto::handover::{END_STREAMS, UNREAD};

/// A descriptor, which is not owned.
#[derive(Clone, Copy, PartialEq)]
pub enum Socket {
    Kernel(c_int),
    Rdma(c_int),
}

pub use Socket::{Kernel, Rdma};

/// Calls libc's function or librdmacm's, whichever the socket belongs to.
macro_rules! either {
    ($socket:expr, $kernel:ident | $rdma:ident($($argument:expr),*)) => {
        match $socket {
            $crate::os::socket::Kernel(fd) => $crate::os::symbols::real::$kernel(fd, $($argument),*),
            $crate::os::socket::Rdma(fd) => $crate::os::symbols::rdma::$rdma(fd, $($argument),*),
        }
    };
}
pub(crate) use either;

/// A kernel socket that closes on exec.
pub fn open(family: c_int, kind: c_int) -> Result<c_int> {
    // SAFETY: there are no pointers.
    checked(unsafe { real::socket(family, kind | libc::SOCK_CLOEXEC, 0) })
}

/// A non-blocking stream rsocket.
pub fn open_rdma(family: c_int) -> Result<c_int> {
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: there are no pointers.
    checked(unsafe { rdma::rsocket(family, kind, 0) })
}

/// Whether an rsocket is one of our library's. rdma-core's refuse this command.
pub fn is_ours(rsocket: c_int) -> bool {
    // SAFETY: there are no pointers.
    unsafe { rdma::rfcntl(rsocket, libc::F_GETFD, 0) >= 0 }
}

/// Has librdmacm end every stream now, or else not do so by itself at exit, while we still relay.
pub fn end_streams(is_now: bool) {
    let _ = Rdma(-1).set_option(SOL_RDMA, END_STREAMS, &c_int::from(is_now));
}

/// Two connected, non-blocking datagram sockets.
pub fn pair() -> Result<[c_int; 2]> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    let mut ends = [-1; 2];
    // SAFETY: there is room for two.
    checked(unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, ends.as_mut_ptr()) }).map(|_| ends)
}

fn name_from(call: impl FnOnce(*mut sockaddr, *mut socklen_t) -> c_int) -> Result<Address> {
    let mut bytes = [0_u8; size_of::<libc::sockaddr_storage>()];
    let mut size = bytes.len() as socklen_t;
    checked(call(bytes.as_mut_ptr().cast(), &mut size))?;
    Address::from_bytes(bytes.get(..size as usize).ok_or(Errno::EINVAL)?)
}

impl Socket {
    pub fn name(self) -> Result<Address> {
        // SAFETY: the size is the buffer's.
        name_from(|name, size| unsafe { either!(self, getsockname | rgetsockname(name, size)) })
    }

    pub fn peer(self) -> Result<Address> {
        // SAFETY: the size is the buffer's.
        name_from(|name, size| unsafe { either!(self, getpeername | rgetpeername(name, size)) })
    }

    pub fn bind(self, name: &Address) -> Result<()> {
        let (name, size) = (name.bytes().as_ptr().cast(), name.length().into());
        // SAFETY: the size is the name's.
        checked(unsafe { either!(self, bind | rbind(name, size)) }).map(drop)
    }

    pub fn connect(self, name: &Address) -> Result<()> {
        let (name, size) = (name.bytes().as_ptr().cast(), name.length().into());
        // SAFETY: the size is the name's.
        checked(unsafe { either!(self, connect | rconnect(name, size)) }).map(drop)
    }

    pub fn listen(self, backlog: c_int) -> Result<()> {
        // SAFETY: there are no pointers.
        checked(unsafe { either!(self, listen | rlisten(backlog)) }).map(drop)
    }

    /// The new descriptor, and the name of its peer. A kernel socket gets `flags`.
    pub fn accept(self, flags: c_int) -> Result<(c_int, Address)> {
        let mut accepted = -1;
        let peer = name_from(|name, size| {
            // SAFETY: the size is the buffer's.
            accepted = unsafe {
                match self {
                    Kernel(fd) => real::accept4(fd, name, size, flags),
                    Rdma(fd) => rdma::raccept(fd, name, size),
                }
            };
            accepted
        })?;
        Ok((accepted, peer))
    }

    pub fn shut_down(self, how: c_int) {
        // SAFETY: there are no pointers.
        unsafe { either!(self, shutdown | rshutdown(how)) };
    }

    pub fn close(self) {
        // SAFETY: there are no pointers.
        unsafe { either!(self, close | rclose()) };
    }

    pub fn set_nonblocking(self, nonblocking: bool) {
        let wanted = if nonblocking { libc::O_NONBLOCK } else { 0 };
        // SAFETY: there are no pointers.
        unsafe {
            let others = either!(self, fcntl | rfcntl(libc::F_GETFL, 0)) & !libc::O_NONBLOCK;
            either!(self, fcntl | rfcntl(libc::F_SETFL, (others | wanted) as usize));
        }
    }

    /// Reads an option into the start of `value`, and returns its size.
    pub fn read_option(self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        let (mut size, value) = (value.len() as socklen_t, value.as_mut_ptr().cast());
        // SAFETY: the size is the buffer's.
        checked(unsafe { either!(self, getsockopt | rgetsockopt(level, name, value, &mut size)) })?;
        Ok(size as usize)
    }

    pub fn option<T: FromBytes + IntoBytes>(self, level: c_int, name: c_int) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_option(level, name, value.as_mut_bytes()).map(|_| value)
    }

    /// Those of a Unix socket's peer, from when it connected or began to listen.
    pub fn credentials(self) -> Result<libc::ucred> {
        let [pid, uid, gid]: [u32; 3] = self.option(libc::SOL_SOCKET, libc::SO_PEERCRED)?;
        Ok(libc::ucred { pid: pid.cast_signed(), uid, gid })
    }

    pub fn set_option<T>(self, level: c_int, name: c_int, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        let (size, value) = (size_of_val(value) as socklen_t, value.as_bytes().as_ptr().cast());
        // SAFETY: the size is the value's.
        checked(unsafe { either!(self, setsockopt | rsetsockopt(level, name, value, size)) })
            .map(drop)
    }

    /// Never blocks.
    pub fn receive(self, buffer: &mut [u8], flags: c_int) -> Result<usize> {
        let (data, flags) = (buffer.as_mut_ptr().cast(), flags | libc::MSG_DONTWAIT);
        // SAFETY: the size is the buffer's.
        checked(unsafe { either!(self, recv | rrecv(data, buffer.len(), flags)) })
            .map(isize::cast_unsigned)
    }

    /// Peeks, waiting as a receive with `flags` would.
    pub fn await_input(self, flags: c_int) -> Result<()> {
        let (mut byte, flags) = (0_u8, flags | libc::MSG_PEEK);
        // SAFETY: the size is the buffer's.
        checked(unsafe { either!(self, recv | rrecv((&raw mut byte).cast(), 1, flags)) }).map(drop)
    }

    /// Never blocks, and raises no SIGPIPE.
    pub fn send(self, bytes: &[u8]) -> Result<usize> {
        let (data, flags) = (bytes.as_ptr().cast(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        // SAFETY: the size is the buffer's.
        checked(unsafe { either!(self, send | rsend(data, bytes.len(), flags)) })
            .map(isize::cast_unsigned)
    }

    /// Which of `events`, errors and hang-ups hold within `milliseconds`.
    pub fn poll(self, events: i16, milliseconds: c_int) -> i16 {
        let (Kernel(fd) | Rdma(fd)) = self;
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        let poll = if self == Kernel(fd) { real::poll } else { rdma::rpoll };
        // SAFETY: there is one entry.
        unsafe { poll(&mut entry, 1, milliseconds) };
        entry.revents
    }
}

/// A control message that carries one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: c_int,
}

/// Runs `call` on a message of one byte that carries `fd`, and returns what it then carries.
fn with_rights(fd: c_int, call: impl FnOnce(*mut libc::msghdr) -> isize) -> Result<c_int> {
    let mut byte = 0_u8;
    let mut part = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeroes are valid for both, and CMSG_LEN only computes.
    let (mut rights, mut message, size): (Rights, libc::msghdr, _) =
        unsafe { (std::mem::zeroed(), std::mem::zeroed(), libc::CMSG_LEN(4)) };
    rights.header.cmsg_len = size as _;
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    rights.fd = fd;
    (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size as _);
    checked(call(&mut message))?;
    if message.msg_flags & libc::MSG_CTRUNC == 0 { Ok(rights.fd) } else { Err(Errno::EMFILE) }
}

pub fn send_descriptor(through: c_int, fd: c_int) -> Result<()> {
    // SAFETY: the message is whole.
    with_rights(fd, |message| unsafe { real::sendmsg(through, message, libc::MSG_NOSIGNAL) })
        .map(drop)
}

/// The descriptor closes on exec.
pub fn receive_descriptor(through: c_int) -> Result<c_int> {
    // SAFETY: the message is whole.
    with_rights(-1, |message| unsafe { real::recvmsg(through, message, libc::MSG_CMSG_CLOEXEC) })
}

/// The number of bytes that wait in an rsocket.
pub fn unread(rsocket: c_int) -> usize {
    Rdma(rsocket).option::<u32>(SOL_RDMA, UNREAD).unwrap_or(0) as usize
}
