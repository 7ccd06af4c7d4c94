//! Closing, duplicating and controlling descriptors.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};

use super::status;
use crate::descriptors::{self, duplicate, note_use};
use crate::os::socket::{self, Rdma};
use crate::os::symbols::{self, Symbol, real};
use crate::os::{self, checked};
use crate::slots::{self, Caller, Role};
use crate::{config, restrictions, sharing, startup, state, transfer};
use abi::verbs::{ibv_comp_channel, ibv_context};
use abi::{Errno, Result};

const SIOCATMARK: c_ulong = 0x8905;
const DEVICES: [&[u8]; 2] = [b"/dev/infiniband/", b"/dev/char/"];

pub(super) static SYSCALL: Symbol = Symbol::new("syscall\0");

exports!(
    fn close(fd: c_int) -> c_int {
        status(descriptors::close(fd, || checked(real::close(fd))))
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        close_range_by(first, last, flags, |first, last| real::close_range(first, last, flags))
    }

    fn closefrom(first: c_int) {
        let _ = descriptors::close_range(first.max(0) as u32, u32::MAX, |first, last| {
            match last {
                u32::MAX => _ = real::closefrom(first as c_int),
                _ => (first..=last).for_each(|fd| os::close(fd as c_int)),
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
        status(control(fd, command, argument, || {
            checked_control(real::fcntl(fd, command, argument))
        }))
    }

    fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
        status(control(fd, command, argument, || {
            checked_control(real::fcntl64(fd, command, argument))
        }))
    }

    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
        note_use(fd);
        let in_kernel = || checked_control(real::ioctl(fd, request, argument));
        let answer = |value: usize| {
            *argument.cast::<c_int>().as_mut().ok_or(Errno::EFAULT)? = value as c_int;
            Ok(0)
        };
        let carrier =
            || slots::role(fd).is_tracked().then(|| transfer::sender(fd, libc::MSG_DONTWAIT));
        // The kernel reads the request as 32 bits.
        status(match request as c_uint as c_ulong {
            libc::FIONBIO => change_flags(fd, in_kernel),
            libc::FIOASYNC if slots::role(fd).is_tracked() => {
                if argument.cast::<c_int>().as_ref().is_some_and(|&is_on| is_on != 0) {
                    sharing::hand_over(fd);
                }
                in_kernel()
            }
            request @ (libc::FIONREAD | SIOCATMARK) => match carrier() {
                Some(Ok(Rdma(rsocket))) if request == libc::FIONREAD => {
                    answer(state::inside(|| socket::unread(rsocket)))
                }
                Some(Ok(Rdma(_))) => answer(0),
                _ => in_kernel(),
            },
            _ => in_kernel(),
        })
    }

    fn eventfd(count: c_uint, flags: c_int) -> c_int {
        // An rsocket call that sleeps may need one to be woken by. A handler's is seldom the same.
        let is_waker = (count, flags) == (0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        match real::eventfd(count, flags) {
            fd @ 0.. if is_waker && slots::caller() == Caller::Rsocket => {
                descriptors::opened_by_library(fd)
            }
            fd => descriptors::opened(fd),
        }
    }

    // librdmacm may open a CM channel at any time, which must not take a low number either.
    fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
        let fd = real::open(path, flags, mode);
        let is_device = |directory: &&[u8]| CStr::from_ptr(path).to_bytes().starts_with(directory);
        if fd >= 0 && slots::caller() == Caller::Library && DEVICES.iter().any(is_device) {
            return descriptors::opened_by_library(fd);
        }
        fd
    }

    // The kernel gives a channel the lowest free number, which the program may have plans for.
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
        let channel = symbols::create_comp_channel(context);
        if slots::caller() == Caller::Library
            && let Some(channel) = channel.as_mut()
        {
            channel.fd = os::quietly(|| descriptors::move_up(channel.fd));
            // The device may have been added since the keeper started.
            [channel.fd, (*context).async_fd].into_iter().for_each(note_use);
        }
        channel
    }

    // Some runtimes make these calls by number, although they go through libc for the rest.
    fn syscall(
        number: c_long,
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        f: usize,
    ) -> c_long {
        let real: unsafe extern "C" fn(c_long, ...) -> c_long = std::mem::transmute(SYSCALL.next());
        let (fd, in_kernel) = (a as c_int, || checked(real(number, a, b, c, d, e, f) as c_int));
        match number {
            libc::SYS_close => status(descriptors::close(fd, in_kernel)).into(),
            libc::SYS_dup3 => status(duplicate(fd, Some(b as c_int), in_kernel)).into(),
            libc::SYS_close_range => {
                let call = |first, last| real(number, first as usize, last as usize, c) as c_int;
                close_range_by(a as u32, b as u32, c as c_int, call).into()
            }
            libc::SYS_accept4 if slots::role(fd).is_tracked() => {
                super::sockets::accept4(fd, b as *mut _, c as *mut _, d as c_int).into()
            }
            libc::SYS_setsockopt if restrictions::kind(b as c_int, c as c_int).is_some() => {
                super::sockets::setsockopt(fd, b as c_int, c as c_int, d as *const _, e as _).into()
            }
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendfile
                if matches!(slots::role(fd), Role::Direct(_) | Role::Inherited) =>
            {
                sharing::hand_over(fd);
                real(number, a, b, c, d, e, f)
            }
            libc::SYS_io_uring_setup if config::is_on(c"RS_REFUSE_IO_URING") => {
                status(Err(Errno::ENOSYS))
            }
            libc::SYS_io_uring_setup => {
                status(in_kernel().inspect(|_| startup::note_io_uring())).into()
            }
            _ => real(number, a, b, c, d, e, f),
        }
    }
);

/// Other negative results are values, such as a process group from `F_GETOWN`.
fn checked_control(result: c_int) -> Result<c_int> {
    if result == -1 { Err(Errno::last()) } else { Ok(result) }
}

fn close_range_by(first: u32, last: u32, flags: c_int, call: impl Fn(u32, u32) -> c_int) -> c_int {
    // With a flag it closes nothing, or nothing for the other threads.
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
            note_use(fd);
            // Only the kernel can raise SIGIO.
            if argument as c_int & libc::O_ASYNC != 0 {
                sharing::hand_over(fd);
            }
            change_flags(fd, call)
        }
        // The keeper may be replacing the socket.
        _ if matches!(slots::role(fd), Role::Connecting(_)) => state::with(|_| call()),
        _ => call(),
    }
}

/// Runs a call that may change `O_NONBLOCK`, and has the rsocket follow.
fn change_flags(fd: c_int, call: impl FnOnce() -> Result<c_int>) -> Result<c_int> {
    if !matches!(slots::role(fd), Role::Direct(_) | Role::Connecting(_)) {
        return call();
    }
    state::with(|_| {
        let result = call()?;
        if let Role::Direct(rsocket) = slots::get(fd) {
            Rdma(rsocket).set_nonblocking(os::is_nonblocking(fd));
        }
        Ok(result)
    })
}
