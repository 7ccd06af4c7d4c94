//! Making sockets, their names and their options.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use abi::{Errno, Result};
use libc::{SOL_SOCKET, sockaddr, socklen_t};
use os::cancel;
use proto::address::Address;

use super::status;
use crate::connection::{CONNECTIONS, Flags};
use crate::sys::real::{self, checked};
use crate::{access, descriptors, hidden, sockets};

exports!(
    fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
        hidden::await_numbers();
        let fd = descriptors::opened(real::socket(family, kind, protocol));
        let is_tcp = [libc::AF_INET, libc::AF_INET6].contains(&family)
            && kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM
            && [0, libc::IPPROTO_TCP].contains(&protocol);
        if is_tcp {
            let is_nonblocking = kind & libc::SOCK_NONBLOCK != 0;
            descriptors::new_connection(
                fd,
                if is_nonblocking { Flags::NONBLOCKING } else { Flags::empty() },
            );
        }
        fd
    }

    // rdma-core's preload exports it.
    fn bind(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int {
        real::bind(fd, name, size)
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int {
        let result = real::listen(fd, backlog);
        if result == 0 {
            CONNECTIONS.get(fd).inspect(|listener| sockets::on_listen(listener));
        }
        result
    }

    fn accept(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        accept_by(fd, name, size, 0, |name, size| real::accept(fd, name, size))
    }

    fn accept4(fd: c_int, name: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int {
        accept_by(fd, name, size, flags, |name, size| real::accept4(fd, name, size, flags))
    }

    fn connect(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int {
        let Some(connection) = CONNECTIONS.get(fd) else { return real::connect(fd, name, size) };
        status(cancel::owning(connection, |connection| {
            sockets::connect(
                connection,
                || read_name(name, size),
                || checked(real::connect(fd, name, size)),
            )
        }))
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        let Some(connection) = CONNECTIONS.get(fd) else { return real::shutdown(fd, how) };
        status(sockets::shut_down(&connection, how, || checked(real::shutdown(fd, how))))
    }

    fn getsockname(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        match CONNECTIONS.get(fd).and_then(|it| sockets::shown_names(&it)) {
            Some([local, _]) => status(write_name(&local, name, size)),
            None => real::getsockname(fd, name, size),
        }
    }

    fn getpeername(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        match CONNECTIONS.get(fd).and_then(|it| Some((sockets::shown_names(&it)?, it.tcp()))) {
            Some(([_, peer], tcp)) => {
                status(tcp.peer().and_then(|_| write_name(&peer, name, size)))
            }
            None => real::getpeername(fd, name, size),
        }
    }

    fn setsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        size: socklen_t,
    ) -> c_int {
        let call = || checked(real::setsockopt(fd, level, name, value, size));
        status(match CONNECTIONS.get(fd) {
            Some(connection) => sockets::set_option(&connection, (level, name), call),
            None => call(),
        })
    }

    fn getsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        size: *mut socklen_t,
    ) -> c_int {
        let call = || checked(real::getsockopt(fd, level, name, value, size));
        status(match (CONNECTIONS.get(fd), level, name) {
            (Some(connection), SOL_SOCKET, libc::SO_LINGER) => {
                sockets::with_own_linger(&connection, call)
            }
            (Some(connection), SOL_SOCKET, libc::SO_ERROR) => {
                sockets::before_taking_error(&connection);
                call()
            }
            (Some(_), libc::IPPROTO_TCP, libc::TCP_ZEROCOPY_RECEIVE) => {
                access::bypass(fd);
                call()
            }
            _ => call(),
        })
    }
);

unsafe fn accept_by(
    fd: c_int,
    name: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
    call: impl Fn(*mut sockaddr, *mut socklen_t) -> c_int,
) -> c_int {
    hidden::await_numbers();
    let Some(listener) = CONNECTIONS.get(fd) else { return descriptors::opened(call(name, size)) };
    status(cancel::owning(listener, |listener| {
        access::claim(listener);
        loop {
            let mut bytes = [0_u8; size_of::<libc::sockaddr_storage>()];
            let mut length = bytes.len() as socklen_t;
            let client = checked(call(bytes.as_mut_ptr().cast(), &raw mut length))?;
            let peer = Address::from_bytes(bytes.get(..length as usize).unwrap_or(&bytes))?;
            let is_nonblocking = flags & libc::SOCK_NONBLOCK != 0;
            let Some(peer) = sockets::on_accept(listener, client, peer, is_nonblocking) else {
                continue;
            };
            // SAFETY: the pointers are the program's.
            let write = || unsafe { write_name(&peer, name, size) };
            let named = if name.is_null() { Ok(0) } else { write() };
            return named.map(|_| client).inspect_err(|_| descriptors::discard(client));
        }
    }))
}

/// The program's address, if it has a size that the kernel takes.
unsafe fn read_name(name: *const sockaddr, size: socklen_t) -> Option<Address> {
    let is_valid =
        !name.is_null() && (2..=size_of::<libc::sockaddr_storage>()).contains(&(size as usize));
    is_valid.then_some(())?;
    // SAFETY: the program passed this many bytes.
    Address::from_bytes(unsafe { slice::from_raw_parts(name.cast(), size as usize) }).ok()
}

/// Gives as much of `address` as there is room for, and its whole size.
unsafe fn write_name(
    address: &Address,
    name: *mut sockaddr,
    size: *mut socklen_t,
) -> Result<c_int> {
    // SAFETY: the pointers are null or the program's, and `size` tells the room.
    unsafe {
        let size = size.as_mut().ok_or(Errno::EFAULT)?;
        let room = usize::try_from(size.cast_signed()).map_err(|_| Errno::EINVAL)?;
        let count = room.min(address.bytes().len());
        if count > 0 {
            let name = ptr::NonNull::new(name).ok_or(Errno::EFAULT)?;
            ptr::copy(address.bytes().as_ptr(), name.as_ptr().cast(), count);
        }
        *size = address.length().into();
    }
    Ok(0)
}
