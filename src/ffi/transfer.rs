//! Sending and receiving on rsockets. The calls named after file I/O take any descriptor.

use std::ffi::{c_int, c_void};

use abi::{Errno, Result};
use libc::{iovec, msghdr, off_t, sockaddr, socklen_t, ssize_t};
use os::buffers::{Cursor, ReceiveBuffers, SendBuffers};
use os::{cancel, signal};
use proto::address::Address;
use rdmacm::internal::socket::{Socket, Target};
use verbs::ProgramMemory;

use super::export;
use super::socket::{Room, on_socket, read_sized_address};
use crate::descriptors;

const MAX_VECTORS: usize = libc::UIO_MAXIOV as usize;

/// The kernel takes a length that is too large as "all there is".
fn one(buf: *const c_void, len: usize) -> [iovec; 1] {
    [iovec { iov_base: buf.cast_mut(), iov_len: len.min(c_int::MAX as usize) }]
}

/// # Safety
/// `vectors` is null or has `count` entries, which with their buffers stay for `'a`.
unsafe fn cursor<'a, const IS_WRITABLE: bool>(
    vectors: *const iovec,
    count: usize,
    too_many: Errno,
) -> Result<Cursor<'a, IS_WRITABLE>> {
    // SAFETY: by the caller.
    unsafe {
        match count {
            0 => Cursor::new(&[]),
            _ if count > MAX_VECTORS => Err(too_many),
            _ if vectors.is_null() => Err(Errno::EFAULT),
            _ => Cursor::new(std::slice::from_raw_parts(vectors, count)),
        }
    }
}

/// `body` for an rsocket, and `otherwise` for any other descriptor.
#[inline]
fn on_file(
    fd: c_int,
    body: impl FnOnce(&Socket) -> Result<usize>,
    otherwise: impl FnOnce() -> ssize_t,
) -> ssize_t {
    match descriptors::target(fd) {
        Target::Socket(socket) => {
            export(-1, || cancel::owning(socket, |socket| body(socket)).map(usize::cast_signed))
        }
        Target::Kernel => otherwise(),
        Target::Invalid => export(-1, || Err(Errno::EBADF)),
    }
}

/// Raises SIGPIPE where TCP would.
#[inline]
fn send(
    socket: &Socket,
    mut data: SendBuffers<'_>,
    flags: c_int,
    to: Option<&Address>,
) -> Result<usize> {
    let sent = socket.send(&mut data, flags, to);
    if sent == Err(Errno::EPIPE) && socket.is_stream() && flags & libc::MSG_NOSIGNAL == 0 {
        signal::raise_sigpipe();
    }
    sent
}

/// Unlike a receive, a read of nothing takes no datagram and reports no error.
fn read(socket: &Socket, mut room: ReceiveBuffers<'_>) -> Result<usize> {
    if room.remaining() == 0 { Ok(0) } else { socket.receive(&mut room, 0).map(|it| it.count) }
}

/// # Safety
/// `to` is null or has `length` bytes.
unsafe fn send_to(
    socket: &Socket,
    data: SendBuffers<'_>,
    flags: c_int,
    to: *const sockaddr,
    length: socklen_t,
) -> Result<ssize_t> {
    // SAFETY: by the caller.
    let to = (!to.is_null()).then(|| unsafe { read_sized_address(to, length) }).transpose()?;
    send(socket, data, flags, to.as_ref()).map(usize::cast_signed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rrecv(socket: c_int, buf: *mut c_void, len: usize, flags: c_int) -> ssize_t {
    let vector = one(buf, len);
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        Ok(socket.receive(&mut unsafe { Cursor::new(&vector) }?, flags)?.count.cast_signed())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rrecvfrom(
    socket: c_int,
    buf: *mut c_void,
    len: usize,
    flags: c_int,
    src_addr: *mut sockaddr,
    addrlen: *mut socklen_t,
) -> ssize_t {
    let vector = one(buf, len);
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        let (mut room, name) =
            unsafe { (Cursor::new(&vector)?, Room::optional(src_addr.cast(), addrlen)?) };
        let received = socket.receive(&mut room, flags)?;
        if let Some(name) = name {
            name.put(received.from);
        }
        Ok(received.count.cast_signed())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rrecvmsg(socket: c_int, msg: *mut msghdr, flags: c_int) -> ssize_t {
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        unsafe {
            let msg = msg.as_mut().ok_or(Errno::EFAULT)?;
            let mut room = cursor(msg.msg_iov, msg.msg_iovlen as _, Errno::EMSGSIZE)?;
            let name = Room::optional(msg.msg_name, &mut msg.msg_namelen)?;
            let received = socket.receive(&mut room, flags)?;
            if let Some(name) = name {
                name.put(received.from);
            }
            msg.msg_controllen = 0;
            msg.msg_flags = if received.truncated { libc::MSG_TRUNC } else { 0 };
            Ok(received.count.cast_signed())
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rread(socket: c_int, buf: *mut c_void, count: usize) -> ssize_t {
    let vector = one(buf, count);
    // SAFETY: by the API's contract, which is read's.
    unsafe {
        on_file(socket, |it| read(it, Cursor::new(&vector)?), || libc::read(socket, buf, count))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rreadv(socket: c_int, iov: *const iovec, iovcnt: c_int) -> ssize_t {
    // SAFETY: by the API's contract, which is readv's.
    unsafe {
        let ours = |it: &Socket| read(it, cursor(iov, iovcnt as usize, Errno::EINVAL)?);
        on_file(socket, ours, || libc::readv(socket, iov, iovcnt))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rsend(socket: c_int, buf: *const c_void, len: usize, flags: c_int) -> ssize_t {
    let vector = one(buf, len);
    on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        send(socket, unsafe { Cursor::new(&vector) }?, flags, None).map(usize::cast_signed)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rsendto(
    socket: c_int,
    buf: *const c_void,
    len: usize,
    flags: c_int,
    dest_addr: *const sockaddr,
    addrlen: socklen_t,
) -> ssize_t {
    let vector = one(buf, len);
    // SAFETY: by the API's contract.
    on_socket(socket, |socket| unsafe {
        send_to(socket, Cursor::new(&vector)?, flags, dest_addr, addrlen)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rsendmsg(socket: c_int, msg: *const msghdr, flags: c_int) -> ssize_t {
    // SAFETY: by the API's contract.
    on_socket(socket, |socket| unsafe {
        let msg = msg.as_ref().ok_or(Errno::EFAULT)?;
        if !msg.msg_control.is_null() && msg.msg_controllen > 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let to =
            if msg.msg_namelen == 0 { std::ptr::null() } else { msg.msg_name.cast_const().cast() };
        send_to(
            socket,
            cursor(msg.msg_iov, msg.msg_iovlen as _, Errno::EMSGSIZE)?,
            flags,
            to,
            msg.msg_namelen,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rwrite(socket: c_int, buf: *const c_void, count: usize) -> ssize_t {
    let vector = one(buf, count);
    // SAFETY: by the API's contract, which is write's.
    unsafe {
        on_file(
            socket,
            |it| send(it, Cursor::new(&vector)?, 0, None),
            || libc::write(socket, buf, count),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rwritev(socket: c_int, iov: *const iovec, iovcnt: c_int) -> ssize_t {
    // SAFETY: by the API's contract, which is writev's.
    unsafe {
        let ours = |it: &Socket| send(it, cursor(iov, iovcnt as usize, Errno::EINVAL)?, 0, None);
        on_file(socket, ours, || libc::writev(socket, iov, iovcnt))
    }
}

/// An offset of -1 stands for the buffer's own address.
#[unsafe(no_mangle)]
unsafe extern "C" fn riomap(
    socket: c_int,
    buf: *mut c_void,
    len: usize,
    prot: c_int,
    _flags: c_int,
    offset: off_t,
) -> off_t {
    let offset = if offset == -1 { buf.addr() as off_t } else { offset };
    on_socket(socket, |socket| {
        if prot & !libc::PROT_WRITE != 0 {
            return Err(Errno::EINVAL);
        }
        // SAFETY: by the API's contract.
        socket
            .map(unsafe { ProgramMemory::new(buf, len) }, prot != 0, offset as u64)
            .map(|()| offset)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn riounmap(socket: c_int, buf: *mut c_void, len: usize) -> c_int {
    // SAFETY: it is only compared.
    on_socket(socket, |socket| socket.unmap(unsafe { ProgramMemory::new(buf, len) }).map(|()| 0))
}

/// Fails with `(size_t)-1`.
#[unsafe(no_mangle)]
unsafe extern "C" fn riowrite(
    socket: c_int,
    buf: *const c_void,
    count: usize,
    offset: off_t,
    flags: c_int,
) -> usize {
    let vector = one(buf, count);
    let written: ssize_t = on_socket(socket, |socket| {
        // SAFETY: by the API's contract.
        socket
            .write_mapped(&mut unsafe { Cursor::new(&vector) }?, offset as u64, flags)
            .map(usize::cast_signed)
    });
    written.cast_unsigned()
}
