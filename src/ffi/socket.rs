//! Making, naming, configuring and closing rsockets.

use std::ffi::{c_int, c_void};

use libc::{sockaddr, socklen_t};

use super::{bytes, export, status};
use crate::rsocket::exit;
use crate::rsocket::registry::{self, Entry};
use crate::rsocket::socket::Socket;
use abi::rsocket::SOL_RDMA;
use abi::{Errno, Result};
use os::cancel;
use proto::address::Address;
use proto::handover::END_STREAMS;

/// An export that acts on an rsocket and fails with -1.
#[inline]
pub(super) fn on_socket<T: From<i8>>(fd: c_int, body: impl FnOnce(&Socket) -> Result<T>) -> T {
    export(T::from(-1), || cancel::owning(registry::socket(fd)?, |socket| body(socket)))
}

/// # Safety
/// `address` is null or has `length` bytes.
pub(super) unsafe fn read_sized_address(
    address: *const sockaddr,
    length: socklen_t,
) -> Result<Address> {
    if length as usize > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::EINVAL);
    }
    // SAFETY: by the caller.
    Address::from_bytes(unsafe { bytes(address.cast(), length as usize) }.ok_or(Errno::EFAULT)?)
}

/// The program's room for a result, with the length that says how much there is.
pub(super) struct Room<'a> {
    bytes: &'a mut [u8],
    length: &'a mut socklen_t,
}

impl Room<'_> {
    /// # Safety
    /// `length` is null or valid, and `start` is null or has that many bytes.
    pub unsafe fn new(start: *mut c_void, length: *mut socklen_t) -> Result<Self> {
        // SAFETY: by the caller.
        let length = unsafe { length.as_mut() }.ok_or(Errno::EFAULT)?;
        let bytes = match usize::try_from(length.cast_signed()).map_err(|_| Errno::EINVAL)? {
            0 => &mut [],
            _ if start.is_null() => return Err(Errno::EFAULT),
            // SAFETY: by the caller.
            size => unsafe { std::slice::from_raw_parts_mut(start.cast(), size) },
        };
        Ok(Self { bytes, length })
    }

    /// For an address that the program need not ask for.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn optional(start: *mut c_void, length: *mut socklen_t) -> Result<Option<Self>> {
        // SAFETY: by the caller.
        (!start.is_null()).then(|| unsafe { Self::new(start, length) }).transpose()
    }

    /// Writes as much as fits, and the length of the whole.
    pub fn put(self, address: Option<Address>) {
        let address = address.as_ref().map_or(&[][..], Address::bytes);
        self.bytes.iter_mut().zip(address).for_each(|(to, from)| *to = *from);
        *self.length = address.len() as socklen_t;
    }
}

#[unsafe(no_mangle)]
extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    export(-1, || Socket::open(domain, kind, protocol))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbind(socket: c_int, addr: *const sockaddr, addrlen: socklen_t) -> c_int {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        socket.bind(&unsafe { read_sized_address(addr, addrlen) }?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rlisten(socket: c_int, backlog: c_int) -> c_int {
    on_socket(socket, |socket| socket.listen(backlog).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn raccept(socket: c_int, addr: *mut sockaddr, addrlen: *mut socklen_t) -> c_int {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        let room = unsafe { Room::optional(addr.cast(), addrlen) }?;
        let (fd, peer) = socket.accept()?;
        room.into_iter().for_each(|room| room.put(Some(peer)));
        Ok(fd)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rconnect(socket: c_int, addr: *const sockaddr, addrlen: socklen_t) -> c_int {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        socket.connect(&unsafe { read_sized_address(addr, addrlen) }?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rshutdown(socket: c_int, how: c_int) -> c_int {
    on_socket(socket, |socket| socket.shutdown(how).map(|()| 0))
}

/// Closes any other descriptor too, as `close` does.
#[unsafe(no_mangle)]
extern "C" fn rclose(socket: c_int) -> c_int {
    let Some(entry) = registry::remove(socket) else {
        // SAFETY: the descriptor is the program's to close.
        return unsafe { libc::close(socket) };
    };
    status(|| {
        cancel::owning(entry, |entry| match entry {
            Entry::Socket(socket) => socket.close(),
            Entry::Set(set) => set.close(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetsockname(
    socket: c_int,
    addr: *mut sockaddr,
    addrlen: *mut socklen_t,
) -> c_int {
    on_socket(socket, |socket| {
        let name = socket.lock().local_name()?;
        // SAFETY: by the API's contract.
        unsafe { Room::new(addr.cast(), addrlen) }?.put(Some(name));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetpeername(
    socket: c_int,
    addr: *mut sockaddr,
    addrlen: *mut socklen_t,
) -> c_int {
    on_socket(socket, |socket| {
        let name = socket.lock().peer_name()?;
        // SAFETY: by the API's contract.
        unsafe { Room::new(addr.cast(), addrlen) }?.put(Some(name));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rsetsockopt(
    socket: c_int,
    level: c_int,
    optname: c_int,
    optval: *const c_void,
    optlen: socklen_t,
) -> c_int {
    let value = || {
        let length = usize::try_from(optlen.cast_signed()).map_err(|_| Errno::EINVAL)?;
        // SAFETY: by the API's contract.
        unsafe { bytes(optval, length) }.ok_or(Errno::EFAULT)
    };
    if (socket, level, optname) == (-1, SOL_RDMA, END_STREAMS) {
        return status(|| {
            let is_now = value()?.iter().any(|&byte| byte != 0);
            if is_now {
                cancel::with_cancel_disabled(exit::end_streams)
            } else {
                exit::defer()
            }
            Ok(())
        });
    }
    on_socket(socket, |socket| socket.set_option(level, optname, value()?).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetsockopt(
    socket: c_int,
    level: c_int,
    optname: c_int,
    optval: *mut c_void,
    optlen: *mut socklen_t,
) -> c_int {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        let room = unsafe { Room::new(optval, optlen) }?;
        *room.length = socket.option(level, optname, room.bytes)? as socklen_t;
        Ok(0)
    })
}

/// Variadic in C. Every argument that `fcntl` takes is passed as one word.
#[unsafe(no_mangle)]
unsafe extern "C" fn rfcntl(socket: c_int, cmd: c_int, argument: usize) -> c_int {
    let has = |flag: c_int| argument as c_int & flag != 0;
    let flag = |is_set: bool, flag: c_int| if is_set { flag } else { 0 };
    match (registry::find(socket), cmd) {
        (
            Some(Entry::Socket(socket)),
            libc::F_GETFL | libc::F_SETFL | libc::F_GETFD | libc::F_SETFD,
        ) => export(-1, || {
            let mut locked = socket.lock();
            match cmd {
                libc::F_GETFL => {
                    return Ok(libc::O_RDWR | flag(locked.nonblocking, libc::O_NONBLOCK));
                }
                libc::F_GETFD => return Ok(flag(locked.close_on_exec, libc::FD_CLOEXEC)),
                libc::F_SETFL if has(libc::O_ASYNC) => return Err(Errno::EOPNOTSUPP),
                libc::F_SETFL => locked.nonblocking = has(libc::O_NONBLOCK),
                _ => locked.close_on_exec = has(libc::FD_CLOEXEC),
            }
            Ok(0)
        }),
        (Some(Entry::Set(set)), libc::F_GETFD) => flag(set.close_on_exec(None), libc::FD_CLOEXEC),
        (Some(Entry::Set(set)), libc::F_SETFD) => {
            set.close_on_exec(Some(has(libc::FD_CLOEXEC)));
            0
        }
        // A duplicate would be only the kernel's part of it.
        (Some(_), libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => status(|| Err(Errno::EOPNOTSUPP)),
        (None, _) if let Err(error) = registry::refuse_inherited(socket) => status(|| Err(error)),
        // SAFETY: the contract is fcntl's.
        _ => unsafe { libc::fcntl(socket, cmd, argument) },
    }
}
