//! Sending and receiving.

use std::ffi::{c_int, c_uint, c_void};
use std::slice;
use std::time::Instant;

use abi::{Errno, Result};
use libc::{iovec, mmsghdr, msghdr, sockaddr, socklen_t};

use super::{check_room, size, status};
use crate::connection::CONNECTIONS;
use crate::reason::Reason;
use crate::sys::buffers::{Buffers, Bytes, FilePart};
use crate::sys::real::{self, counted};
use crate::sys::signals::critical;
use crate::{access, descriptors, lifecycle, transfer};

/// `call` is the program's own. It also judges a list that we cannot take.
#[inline]
unsafe fn receive_by(
    fd: c_int,
    (parts, count): (*const iovec, usize),
    flags: Option<c_int>,
    call: impl Fn() -> isize,
) -> isize {
    let Some(connection) = CONNECTIONS.get(fd) else { return call() };
    // SAFETY: the list is the program's.
    let buffers = unsafe { Buffers::new(parts, count) };
    // A read of nothing, which has no flags, does not look at the socket.
    let Some(mut buffers) = buffers.filter(|it| flags.is_some() || it.left() > 0) else {
        return call();
    };
    size(transfer::receive(connection, &mut buffers, flags.unwrap_or(0), || counted(call())))
}

#[inline]
unsafe fn send_by(
    fd: c_int,
    (parts, count): (*const iovec, usize),
    flags: c_int,
    call: impl Fn() -> isize,
) -> isize {
    let Some(connection) = CONNECTIONS.get(fd) else { return call() };
    // SAFETY: the list is the program's.
    let Some(mut buffers) = (unsafe { Buffers::new(parts, count) }) else { return call() };
    size(transfer::send(connection, &mut buffers, flags, || counted(call())))
}

fn part(data: *const c_void, iov_len: usize) -> iovec {
    iovec { iov_base: data.cast_mut(), iov_len: iov_len.min(isize::MAX as usize) }
}

exports!(
    fn read(fd: c_int, data: *mut c_void, size: usize) -> isize {
        receive_by(fd, (&part(data, size), 1), None, || real::read(fd, data, size))
    }

    fn readv(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        receive_by(fd, (parts, count as usize), None, || real::readv(fd, parts, count))
    }

    fn recv(fd: c_int, data: *mut c_void, size: usize, flags: c_int) -> isize {
        receive_by(fd, (&part(data, size), 1), Some(flags), || real::recv(fd, data, size, flags))
    }

    fn recvfrom(
        fd: c_int,
        data: *mut c_void,
        size: usize,
        flags: c_int,
        name: *mut sockaddr,
        name_size: *mut socklen_t,
    ) -> isize {
        let call = || real::recvfrom(fd, data, size, flags, name, name_size);
        if !CONNECTIONS.has(fd) || flags & libc::MSG_ERRQUEUE != 0 {
            return call();
        }
        let count = receive_by(fd, (&part(data, size), 1), Some(flags), call);
        // TCP gives no address.
        if count >= 0
            && !name.is_null()
            && let Some(size) = name_size.as_mut()
        {
            *size = 0;
        }
        count
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        let call = || real::recvmsg(fd, message, flags);
        let Some(connection) = CONNECTIONS.get(fd).filter(|_| !message.is_null()) else {
            let count = call();
            if count >= 0 {
                adopt_rights(message);
            }
            return count;
        };
        let Some(buffers) = Buffers::new((*message).msg_iov, (*message).msg_iovlen) else {
            return call();
        };
        size(transfer::receive(connection, &mut buffers.with_message(message), flags, || {
            counted(call())
        }))
    }

    fn __read_chk(fd: c_int, data: *mut c_void, size: usize, room: usize) -> isize {
        check_room(size, room);
        read(fd, data, size)
    }

    fn __recv_chk(fd: c_int, data: *mut c_void, size: usize, room: usize, flags: c_int) -> isize {
        check_room(size, room);
        recv(fd, data, size, flags)
    }

    fn __recvfrom_chk(
        fd: c_int,
        data: *mut c_void,
        size: usize,
        room: usize,
        flags: c_int,
        name: *mut sockaddr,
        name_size: *mut socklen_t,
    ) -> isize {
        check_room(size, room);
        recvfrom(fd, data, size, flags, name, name_size)
    }

    fn recvmmsg(
        fd: c_int,
        messages: *mut mmsghdr,
        count: c_uint,
        flags: c_int,
        timeout: *mut libc::timespec,
    ) -> c_int {
        if !CONNECTIONS.has(fd) {
            let count = real::recvmmsg(fd, messages, count, flags, timeout);
            (0..count.max(0) as usize)
                .for_each(|at| adopt_rights(&raw const (*messages.add(at)).msg_hdr));
            return count;
        }
        let timeout = super::waiting::duration(timeout);
        let deadline = timeout.ok().flatten().and_then(|it| Instant::now().checked_add(it));
        status(timeout.and_then(|_| {
            each_message(messages, count, |index, message| {
                let waits = index == 0 || flags & libc::MSG_WAITFORONE == 0;
                let flags =
                    flags & !libc::MSG_WAITFORONE | if waits { 0 } else { libc::MSG_DONTWAIT };
                let count = counted(recvmsg(fd, message, flags))?;
                Ok((count, deadline.is_none_or(|deadline| Instant::now() < deadline)))
            })
        }))
    }

    fn write(fd: c_int, data: *const c_void, size: usize) -> isize {
        send_by(fd, (&part(data, size), 1), 0, || real::write(fd, data, size))
    }

    fn writev(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        send_by(fd, (parts, count as usize), 0, || real::writev(fd, parts, count))
    }

    fn send(fd: c_int, data: *const c_void, size: usize, flags: c_int) -> isize {
        send_by(fd, (&part(data, size), 1), flags, || real::send(fd, data, size, flags))
    }

    fn sendto(
        fd: c_int,
        data: *const c_void,
        size: usize,
        flags: c_int,
        name: *const sockaddr,
        name_size: socklen_t,
    ) -> isize {
        send_by(fd, (&part(data, size), 1), flags, || {
            real::sendto(fd, data, size, flags, name, name_size)
        })
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        let call = || real::sendmsg(fd, message, flags);
        match CONNECTIONS.get(fd) {
            _ if message.is_null() => call(),
            Some(connection) if (*message).msg_controllen > 0 => {
                size(access::on_tcp(connection, Reason::Flags, || counted(call())))
            }
            Some(connection) => match Buffers::new((*message).msg_iov, (*message).msg_iovlen) {
                Some(mut buffers) => {
                    size(transfer::send(connection, &mut buffers, flags, || counted(call())))
                }
                None => call(),
            },
            None => {
                send_rights_away(message);
                call()
            }
        }
    }

    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        if !CONNECTIONS.has(fd) {
            let read = if messages.is_null() { 0 } else { count.min(libc::UIO_MAXIOV as _) };
            (0..read as usize)
                .for_each(|at| send_rights_away(&raw const (*messages.add(at)).msg_hdr));
            return real::sendmmsg(fd, messages, count, flags);
        }
        status(each_message(messages, count, |_, message| {
            let sent = counted(sendmsg(fd, message, flags))?;
            Ok((
                sent,
                sent == (0..message.msg_iovlen).map(|at| (*message.msg_iov.add(at)).iov_len).sum(),
            ))
        }))
    }

    fn sendfile(fd: c_int, file: c_int, offset: *mut libc::off_t, size: usize) -> isize {
        send_file(fd, file, offset, size, || real::sendfile(fd, file, offset, size))
    }

    fn sendfile64(fd: c_int, file: c_int, offset: *mut i64, size: usize) -> isize {
        send_file(fd, file, offset, size, || real::sendfile64(fd, file, offset, size))
    }

    fn splice(
        from: c_int,
        from_at: *mut i64,
        to: c_int,
        to_at: *mut i64,
        size: usize,
        flags: c_uint,
    ) -> isize {
        [from, to].into_iter().for_each(access::bypass);
        real::splice(from, from_at, to, to_at, size, flags)
    }
);

/// Runs `call`, which gives a size and whether to go on. An error counts only if it comes first.
unsafe fn each_message(
    messages: *mut mmsghdr,
    count: c_uint,
    call: impl Fn(usize, &mut msghdr) -> Result<(usize, bool)>,
) -> Result<c_int> {
    let count = count.min(libc::UIO_MAXIOV as c_uint) as usize;
    for index in 0..count {
        // SAFETY: the program passed `count` messages.
        let message = unsafe { messages.as_mut().map(|_| &mut *messages.add(index)) };
        let message = message.ok_or(Errno::EFAULT)?;
        match call(index, &mut message.msg_hdr) {
            Ok((size, goes_on)) => {
                message.msg_len = size as c_uint;
                if !goes_on {
                    return Ok(index as c_int + 1);
                }
            }
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index as c_int),
        }
    }
    Ok(count as c_int)
}

/// Calls `visit` with each descriptor that a message passes.
#[inline]
unsafe fn for_each_right(message: *const msghdr, visit: impl Fn(c_int)) {
    if descriptors::is_untracked() {
        return;
    }
    // SAFETY: the message is whole, and no entry is read past the end of its control buffer.
    unsafe {
        let end = (*message).msg_control.addr() + (*message).msg_controllen;
        let mut header = libc::CMSG_FIRSTHDR(message);
        while let Some(control) = header.as_ref() {
            if (control.cmsg_level, control.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let data = libc::CMSG_DATA(header);
                let end = end.min(header.addr().saturating_add(control.cmsg_len));
                let (fds, _) =
                    slice::from_raw_parts(data, end.saturating_sub(data.addr())).as_chunks();
                fds.iter().for_each(|&fd| visit(c_int::from_ne_bytes(fd)));
            }
            header = libc::CMSG_NXTHDR(message, header);
        }
    }
}

#[inline]
unsafe fn send_rights_away(message: *const msghdr) {
    if CONNECTIONS.end() > 0 {
        // SAFETY: the message is the program's.
        unsafe { for_each_right(message, lifecycle::send_away) }
    }
}

#[inline]
unsafe fn adopt_rights(message: *const msghdr) {
    // SAFETY: the kernel has just filled the message.
    unsafe { for_each_right(message, |fd| critical(|critical| descriptors::adopt(critical, fd))) }
}

/// `call` is the program's own.
unsafe fn send_file<T: Copy + Into<i64> + TryFrom<i64>>(
    fd: c_int,
    file: c_int,
    offset: *mut T,
    count: usize,
    call: impl Fn() -> isize,
) -> isize {
    access::bypass(file);
    let Some(connection) = CONNECTIONS.get(fd) else { return call() };
    // SAFETY: the offset is null or the program's.
    let start = unsafe { offset.as_ref() }.map(|&offset| offset.into());
    let Some(mut part) = Errno::preserving(|| FilePart::new(file, start, count)) else {
        return size(access::on_tcp(connection, Reason::Splice, || counted(call())));
    };
    let result = transfer::send(connection, &mut part, 0, || counted(call()));
    // SAFETY: as above.
    match (unsafe { offset.as_mut() }, T::try_from(part.position())) {
        _ if result.is_err() => {}
        (Some(offset), Ok(end)) => *offset = end,
        _ => part.move_file_offset(),
    }
    size(result)
}
