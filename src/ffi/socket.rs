//! Making, naming, configuring and closing rsockets.

use std::ffi::{c_int, c_void};

use abi::{Errno, Result};
use libc::{sockaddr, socklen_t};
use os::cancel;
use proto::address::Address;
use rdmacm::internal::socket::{Blocking, Socket};

use super::{bytes, export, status};
use crate::descriptors::{self, Object};

/// An export that acts on an rsocket and fails with -1.
#[inline]
pub(super) fn on_socket<T: From<i8>>(fd: c_int, body: impl FnOnce(&Socket) -> Result<T>) -> T {
    export(T::from(-1), || cancel::owning(descriptors::socket(fd)?, |socket| body(socket)))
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
        for (to, from) in self.bytes.iter_mut().zip(address) {
            *to = *from;
        }
        *self.length = address.len() as socklen_t;
    }
}

#[unsafe(no_mangle)]
extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let close_on_exec = kind & libc::SOCK_CLOEXEC != 0;
    let publish = |fd, socket| descriptors::insert(fd, Object::Socket(socket), close_on_exec);
    export(-1, || Socket::open_with_descriptor(domain, kind, protocol, publish))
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
        let publish = |fd, socket| descriptors::insert(fd, Object::Socket(socket), false);
        let (fd, peer) = socket.accept_with_descriptor(publish)?;
        if let Some(room) = room {
            room.put(Some(peer));
        }
        Ok(fd)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rconnect(socket: c_int, addr: *const sockaddr, addrlen: socklen_t) -> c_int {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        let address = unsafe { read_sized_address(addr, addrlen) }?;
        socket.connect(&address, Blocking::AsConfigured).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rshutdown(socket: c_int, how: c_int) -> c_int {
    on_socket(socket, |socket| socket.shutdown(how).map(|()| 0))
}

/// Closes any other descriptor too, as `close` does.
#[unsafe(no_mangle)]
extern "C" fn rclose(socket: c_int) -> c_int {
    let Some(object) = descriptors::remove(socket) else {
        // SAFETY: the descriptor is the program's to close.
        return unsafe { libc::close(socket) };
    };
    status(|| {
        cancel::owning(object, |object| match object {
            Object::Socket(socket) => socket.close(),
            Object::Epoll(epoll) => epoll.close(),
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
        let name = socket.local_address()?;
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
        let name = socket.peer_address()?;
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
    on_socket(socket, |socket| {
        let length = usize::try_from(optlen.cast_signed()).map_err(|_| Errno::EINVAL)?;
        // SAFETY: by the API's contract.
        let value = unsafe { bytes(optval, length) }.ok_or(Errno::EFAULT)?;
        socket.set_option(level, optname, value).map(|()| 0)
    })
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
    match (descriptors::find(socket), cmd) {
        (Some(Object::Socket(socket)), libc::F_GETFL) => {
            export(-1, || Ok(libc::O_RDWR | flag(socket.is_nonblocking(), libc::O_NONBLOCK)))
        }
        (Some(Object::Socket(socket)), libc::F_SETFL) => status(|| {
            if has(libc::O_ASYNC) {
                return Err(Errno::EOPNOTSUPP);
            }
            socket.set_nonblocking(has(libc::O_NONBLOCK));
            Ok(())
        }),
        (Some(_), libc::F_GETFD) => {
            export(-1, || Ok(flag(descriptors::close_on_exec(socket, None)?, libc::FD_CLOEXEC)))
        }
        (Some(_), libc::F_SETFD) => {
            status(|| descriptors::close_on_exec(socket, Some(has(libc::FD_CLOEXEC))).map(drop))
        }
        // A duplicate would be only the kernel's part of it.
        (Some(_), libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => status(|| Err(Errno::EOPNOTSUPP)),
        (None, _) if let Err(error) = descriptors::refuse_inherited(socket) => {
            status(|| Err(error))
        }
        // SAFETY: the contract is fcntl's.
        _ => unsafe { libc::fcntl(socket, cmd, argument) },
    }
}
