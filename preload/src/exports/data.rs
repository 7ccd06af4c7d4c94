//! Sending and receiving.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use libc::{iovec, mmsghdr, msghdr, sockaddr, socklen_t};

use super::{check_room, status};
use crate::descriptors::note_use;
use crate::os::checked;
use crate::os::socket::{Kernel, Rdma, either};
use crate::os::symbols::{rdma, real};
use crate::sharing;
use crate::sleeping::on_rsocket;
use crate::slots;
use crate::transfer::{self, receive, sender};
use abi::{Errno, Result};
use sys::cancel;

macro_rules! receiving {
    ($fd:expr, $flags:expr, $($call:tt)+) => {
        status(receive($fd, $flags, |socket| either!(socket, $($call)+)))
    };
}

macro_rules! sending {
    ($fd:expr, $flags:expr, $($call:tt)+) => {
        status(transfer::send($fd, $flags, |socket| either!(socket, $($call)+)))
    };
}

exports!(
    fn read(fd: c_int, data: *mut c_void, size: usize) -> isize {
        receiving!(fd, 0, read | rread(data, size))
    }

    fn readv(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        receiving!(fd, 0, readv | rreadv(parts, count))
    }

    fn recv(fd: c_int, data: *mut c_void, size: usize, flags: c_int) -> isize {
        receiving!(fd, flags, recv | rrecv(data, size, flags))
    }

    fn recvfrom(
        fd: c_int,
        data: *mut c_void,
        size: usize,
        flags: c_int,
        name: *mut sockaddr,
        name_size: *mut socklen_t,
    ) -> isize {
        receiving!(fd, flags, recvfrom | rrecvfrom(data, size, flags, name, name_size))
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        receiving!(fd, flags, recvmsg | rrecvmsg(message, flags))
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
        status(receive(fd, flags, |socket| {
            let Rdma(rsocket) = socket else {
                return real::recvmmsg(fd, messages, count, flags, timeout);
            };
            let deadline = super::waiting::deadline(timeout).ok().flatten();
            status(each_message(messages, count, |index, message| {
                let waits = index == 0 || flags & libc::MSG_WAITFORONE == 0;
                if index > 0 && deadline.is_some_and(|it| it <= std::time::Instant::now()) {
                    return Err(Errno::EAGAIN);
                }
                let flags =
                    flags & !libc::MSG_WAITFORONE | if waits { 0 } else { libc::MSG_DONTWAIT };
                checked(rdma::rrecvmsg(rsocket, message, flags)).map(|size| (size, true))
            }))
        }))
    }

    fn write(fd: c_int, data: *const c_void, size: usize) -> isize {
        note_use(fd);
        sending!(fd, 0, write | rwrite(data, size))
    }

    fn writev(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        note_use(fd);
        sending!(fd, 0, writev | rwritev(parts, count))
    }

    fn send(fd: c_int, data: *const c_void, size: usize, flags: c_int) -> isize {
        sending!(fd, flags, send | rsend(data, size, flags))
    }

    fn sendto(
        fd: c_int,
        data: *const c_void,
        size: usize,
        flags: c_int,
        name: *const sockaddr,
        name_size: socklen_t,
    ) -> isize {
        sending!(fd, flags, sendto | rsendto(data, size, flags, name, name_size))
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        send_rights_away(message);
        sending!(fd, flags, sendmsg | rsendmsg(message, flags))
    }

    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        status(sender(fd, flags).and_then(|socket| match socket {
            Kernel(_) => {
                let read = if messages.is_null() { 0 } else { count.min(libc::UIO_MAXIOV as _) };
                (0..read as usize)
                    .for_each(|at| send_rights_away(&raw const (*messages.add(at)).msg_hdr));
                Ok(real::sendmmsg(fd, messages, count, flags))
            }
            Rdma(rsocket) => each_message(messages, count, |_, message| {
                let sent = checked(on_rsocket(|| rdma::rsendmsg(rsocket, message, flags)))?;
                let parts = (0..message.msg_iovlen).map(|at| (*message.msg_iov.add(at)).iov_len);
                Ok((sent, sent.cast_unsigned() == parts.sum()))
            }),
        }))
    }

    fn sendfile(fd: c_int, file: c_int, offset: *mut libc::off_t, size: usize) -> isize {
        status(send_file(fd, file, offset, size, || real::sendfile(fd, file, offset, size)))
    }

    fn sendfile64(fd: c_int, file: c_int, offset: *mut i64, size: usize) -> isize {
        status(send_file(fd, file, offset, size, || real::sendfile64(fd, file, offset, size)))
    }

    fn splice(
        from: c_int,
        from_at: *mut i64,
        to: c_int,
        to_at: *mut i64,
        size: usize,
        flags: c_uint,
    ) -> isize {
        [from, to].into_iter().for_each(sharing::hand_over);
        real::splice(from, from_at, to, to_at, size, flags)
    }
);

/// Runs `call`, which gives a size and whether to go on. An error counts only if it comes first.
unsafe fn each_message(
    messages: *mut mmsghdr,
    count: c_uint,
    call: impl Fn(usize, &mut msghdr) -> Result<(isize, bool)>,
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

/// Hands over the descriptors that a message passes.
#[inline]
unsafe fn send_rights_away(message: *const msghdr) {
    if !slots::in_use() || message.is_null() || !slots::is_program() {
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
                fds.iter().for_each(|&fd| sharing::send_away(c_int::from_ne_bytes(fd)));
            }
            header = libc::CMSG_NXTHDR(message, header);
        }
    }
}

/// `sendfile`, which `in_kernel` does unless `fd` is an RDMA connection.
unsafe fn send_file<T: Copy + Into<i64> + TryFrom<i64>>(
    fd: c_int,
    file: c_int,
    offset: *mut T,
    size: usize,
    in_kernel: impl FnOnce() -> isize,
) -> Result<isize> {
    const CHUNK: usize = 1 << 16;
    sharing::hand_over(file);
    let Rdma(rsocket) = sender(fd, 0)? else { return Ok(in_kernel()) };
    let unseekable = |error| if error == Errno(libc::ESPIPE) { Errno::EINVAL } else { error };
    // SAFETY: the offset is null or the program's, and each size is within the buffer.
    unsafe {
        let start = match offset.as_ref() {
            Some(&offset) => offset.into(),
            None => checked(libc::lseek64(file, 0, libc::SEEK_CUR)).map_err(unseekable)?,
        };
        let mut buffer = Vec::<u8>::new();
        buffer.try_reserve_exact(size.min(CHUNK))?;
        let mut done = 0;
        let outcome = cancel::owning(buffer, |buffer| {
            loop {
                let (data, wanted) = (buffer.as_mut_ptr().cast(), (size - done).min(CHUNK));
                let read = checked(libc::pread64(file, data, wanted, start + done as i64))?;
                let sent = if read == 0 {
                    0
                } else {
                    checked(on_rsocket(|| rdma::rwrite(rsocket, data, read as _)))?
                };
                done += sent.cast_unsigned();
                // The kernel also stops short of 2 GiB.
                if read == 0 || sent < read || done == size || done > i32::MAX as usize - 2 * CHUNK
                {
                    return Ok(());
                }
            }
        });
        match T::try_from(start + done as i64) {
            Ok(end) if !offset.is_null() => ptr::write(offset, end),
            _ => _ = libc::lseek64(file, done as i64, libc::SEEK_CUR),
        }
        if done == 0 { outcome.map(|()| 0) } else { Ok(done.cast_signed()) }
    }
}
