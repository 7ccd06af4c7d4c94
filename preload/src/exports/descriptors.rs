//! Closing, duplicating and controlling descriptors.

use std::ffi::{c_int, c_uint, c_ulong, c_void};

use abi::{Errno, Result};

use super::status;
use crate::connection::{CONNECTIONS, Flags};
use crate::descriptors::{self, duplicate};
use crate::reason::Reason;
use crate::sys::fd::{self, F_GETSIG, F_SETSIG};
use crate::sys::real::{self, checked};
use crate::{access, sockets};

const SIOCOUTQNSD: c_ulong = 0x894b;

exports!(
    fn close(fd: c_int) -> c_int {
        status(descriptors::close(fd, || checked(real::close(fd))))
    }

    fn fclose(stream: *mut libc::FILE) -> c_int {
        let fd = if stream.is_null() { -1 } else { Errno::preserving(|| libc::fileno(stream)) };
        if !access::is_known(fd) {
            return real::fclose(stream);
        }
        // Flushing can take long, so it comes before we take any lock.
        let flushed = checked(libc::fflush(stream));
        status(descriptors::close(fd, || checked(real::fclose(stream))).and(flushed))
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        close_range_by(first, last, flags, |first, last| real::close_range(first, last, flags))
    }

    fn closefrom(first: c_int) {
        let _ = descriptors::close_range(first.max(0) as u32, u32::MAX, |first, last| {
            match last {
                u32::MAX => _ = real::closefrom(first as c_int),
                _ => (first..=last).for_each(|fd| fd::close(fd as c_int)),
            }
            Ok(())
        });
    }

    fn dup(fd: c_int) -> c_int {
        status(duplicate(fd, None, || checked(real::dup(fd))))
    }

    fn dup2(fd: c_int, target: c_int) -> c_int {
        status(duplicate(fd, Some(target), || checked(real::dup2(fd, target))))
    }

    fn dup3(fd: c_int, target: c_int, flags: c_int) -> c_int {
        let target_if_valid = (flags & !libc::O_CLOEXEC == 0).then_some(target);
        status(duplicate(fd, target_if_valid, || checked(real::dup3(fd, target, flags))))
    }

    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
        status(control(fd, command, argument, || checked(real::fcntl(fd, command, argument))))
    }

    fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
        status(control(fd, command, argument, || checked(real::fcntl64(fd, command, argument))))
    }

    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
        let call = || checked(real::ioctl(fd, request, argument));
        let number = argument.cast::<c_int>();
        let flag = |flag| move || if number.as_ref().is_some_and(|&it| it != 0) { flag } else { 0 };
        // The kernel reads the request as 32 bits.
        status(match request as c_uint as c_ulong {
            libc::FIONBIO => {
                sockets::change_flags(fd, libc::O_NONBLOCK, flag(libc::O_NONBLOCK), call)
            }
            libc::FIOASYNC => sockets::change_flags(fd, libc::O_ASYNC, flag(libc::O_ASYNC), call),
            request @ (libc::FIONREAD | libc::TIOCOUTQ | SIOCOUTQNSD)
                if let Some(connection) = CONNECTIONS.get(fd) =>
            {
                sockets::count_queued(&connection, request == libc::FIONREAD, call, |count| {
                    *number = count as c_int
                })
            }
            _ => call(),
        })
    }
);

pub(super) fn close_range_by(
    first: u32,
    last: u32,
    flags: c_int,
    call: impl Fn(u32, u32) -> c_int,
) -> c_int {
    // With another flag it closes nothing.
    if flags & !(libc::CLOSE_RANGE_UNSHARE as c_int) != 0 {
        return call(first, last);
    }
    let piece = |first, last| checked(call(first, last)).map(drop);
    status(descriptors::close_range(first, last, piece).map(|()| 0))
}

fn control(
    fd: c_int,
    command: c_int,
    argument: usize,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(fd, None, call),
        libc::F_SETFL => {
            sockets::change_flags(fd, libc::O_NONBLOCK | libc::O_ASYNC, || argument as c_int, call)
        }
        // A session keeps its mark there.
        F_GETSIG if CONNECTIONS.get(fd).is_some_and(|it| it.is(Flags::MANAGED)) => Ok(0),
        F_SETSIG => {
            CONNECTIONS.get(fd).inspect(|it| access::keep_on_tcp(it, Reason::Signals));
            call()
        }
        _ => call(),
    }
}
