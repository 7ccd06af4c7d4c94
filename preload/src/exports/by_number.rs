//! `syscall`. Some runtimes make a few calls by number, although they go through libc for the rest.

use std::ffi::{c_int, c_long};

use abi::Errno;
use proto::settings::RS_REFUSE_IO_URING;

use super::descriptors::close_range_by;
use super::{data, sockets, status, waiting};
use crate::connection::CONNECTIONS;
use crate::descriptors::{self, duplicate};
use crate::sys::real::{self, checked};
use crate::{access, lifecycle, settings};

const STRICT: usize = libc::SECCOMP_SET_MODE_STRICT as usize;
const FILTER: usize = libc::SECCOMP_SET_MODE_FILTER as usize;

exports!(
    fn syscall(
        number: c_long,
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        f: usize,
    ) -> c_long {
        let call = || real::syscall(number, a, b, c, d, e, f);
        let (fd, in_kernel) = (a as c_int, || checked(call() as c_int));
        let is_socket = || CONNECTIONS.has(fd);
        match number {
            libc::SYS_close => status(descriptors::close(fd, in_kernel)).into(),
            libc::SYS_dup => status(duplicate(fd, None, in_kernel)).into(),
            libc::SYS_dup3 => status(duplicate(fd, Some(b as c_int), in_kernel)).into(),
            libc::SYS_close_range => {
                let piece = |first, last| {
                    real::syscall(number, first as usize, last as usize, c, 0, 0, 0) as c_int
                };
                close_range_by(a as u32, b as u32, c as c_int, piece).into()
            }
            libc::SYS_accept4 if is_socket() => sockets::accept4(fd, b as _, c as _, d as _).into(),
            libc::SYS_shutdown if is_socket() => sockets::shutdown(fd, b as _).into(),
            libc::SYS_setsockopt if is_socket() => {
                sockets::setsockopt(fd, b as _, c as _, d as _, e as _).into()
            }
            libc::SYS_read if is_socket() => data::read(fd, b as _, c) as _,
            libc::SYS_readv if is_socket() => data::readv(fd, b as _, c as _) as _,
            libc::SYS_recvfrom if is_socket() => {
                data::recvfrom(fd, b as _, c, d as _, e as _, f as _) as _
            }
            libc::SYS_recvmsg if is_socket() => data::recvmsg(fd, b as _, c as _) as _,
            libc::SYS_write if is_socket() => data::write(fd, b as _, c) as _,
            libc::SYS_writev if is_socket() => data::writev(fd, b as _, c as _) as _,
            libc::SYS_sendto if is_socket() => {
                data::sendto(fd, b as _, c, d as _, e as _, f as _) as _
            }
            libc::SYS_sendmsg if is_socket() => data::sendmsg(fd, b as _, c as _) as _,
            libc::SYS_sendfile | libc::SYS_splice => {
                let other = if number == libc::SYS_splice { c } else { b };
                [fd, other as c_int].into_iter().for_each(access::bypass);
                call()
            }
            libc::SYS_epoll_ctl if CONNECTIONS.has(c as c_int) => {
                waiting::epoll_ctl(fd, b as _, c as _, d as _).into()
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_fork => super::processes::fork_by(|| call() as c_int).into(),
            libc::SYS_execve | libc::SYS_execveat if !descriptors::is_untracked() => {
                lifecycle::before_exec();
                call()
            }
            libc::SYS_exit_group => {
                lifecycle::before_exit(false);
                call()
            }
            // libseccomp probes with arguments that are refused.
            libc::SYS_seccomp if (a, b) == (STRICT, 0) || a == FILTER && c != 0 => {
                lifecycle::before_sandbox();
                call()
            }
            libc::SYS_io_uring_setup
                if settings::number(RS_REFUSE_IO_URING).is_some_and(|it| it != 0) =>
            {
                status(Err(Errno::ENOSYS))
            }
            libc::SYS_io_uring_setup => {
                status(in_kernel().inspect(|_| lifecycle::after_io_uring_setup())).into()
            }
            _ => call(),
        }
    }
);
