//! The calls to libc that `os` lacks.

use std::ffi::{CStr, c_int, c_uint};
use std::io::Write;
use std::mem::zeroed;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::time::Instant;
use std::{fmt, ptr};

use abi::{Errno, Result};
use libc::{SOL_SOCKET, pid_t, sockaddr, socklen_t, uid_t};
use proto::address::Address;

const FLAGS: c_int = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

fn checked<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    if result == T::from(-1) { Err(Errno::last()) } else { Ok(result) }
}

/// A kernel socket that is borrowed. Sends and receives do not wait, whatever its mode.
#[derive(Clone, Copy)]
pub struct Kernel(pub RawFd);

/// A non-blocking stream socket of ours.
pub struct Owned(Kernel);

impl Owned {
    pub fn open(family: c_int) -> Result<Self> {
        // SAFETY: there are no pointers.
        checked(unsafe { libc::socket(family, libc::SOCK_STREAM | FLAGS, 0) }).map(Kernel).map(Self)
    }

    pub fn bound(address: &Address) -> Result<Self> {
        let (socket, bytes) = (Self::open(address.family())?, address.bytes());
        // SAFETY: the length is the address's.
        checked(unsafe { libc::bind(socket.fd(), bytes.as_ptr().cast(), bytes.len() as _) })?;
        Ok(socket)
    }

    pub fn listening(address: &Address) -> Result<Self> {
        let socket = Self::bound(address)?;
        // SAFETY: there are no pointers.
        checked(unsafe { libc::listen(socket.fd(), libc::SOMAXCONN) }).map(|_| socket)
    }

    pub fn accept(&self) -> Result<Self> {
        // SAFETY: no address is asked for.
        let fd = unsafe { libc::accept4(self.fd(), ptr::null_mut(), ptr::null_mut(), FLAGS) };
        checked(fd).map(Kernel).map(Self)
    }
}

impl Deref for Owned {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::close(self.fd()) };
    }
}

impl Kernel {
    pub fn fd(self) -> RawFd {
        self.0
    }

    /// EINPROGRESS is no error. An address of no family disconnects.
    pub fn connect(self, address: &Address) -> Result<()> {
        let bytes = address.bytes();
        // SAFETY: the length is the address's.
        match checked(unsafe { libc::connect(self.0, bytes.as_ptr().cast(), bytes.len() as _) }) {
            Ok(_) | Err(Errno::EINPROGRESS) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub fn send(self, bytes: &[u8]) -> Result<usize> {
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        // SAFETY: the length is the buffer's.
        checked(unsafe { libc::send(self.0, bytes.as_ptr().cast(), bytes.len(), flags) })
            .map(isize::cast_unsigned)
    }

    pub fn receive(self, room: &mut [u8], flags: c_int) -> Result<usize> {
        let flags = flags | libc::MSG_DONTWAIT;
        // SAFETY: the length is the buffer's.
        checked(unsafe { libc::recv(self.0, room.as_mut_ptr().cast(), room.len(), flags) })
            .map(isize::cast_unsigned)
    }

    pub fn end_output(self) {
        // SAFETY: there are no pointers.
        unsafe { libc::shutdown(self.0, libc::SHUT_WR) };
    }

    /// Whether the peer has yet to acknowledge something.
    pub fn has_undelivered(self) -> bool {
        let mut count: c_int = 0;
        // SAFETY: the request writes an integer.
        unsafe { libc::ioctl(self.0, libc::TIOCOUTQ, &mut count) == 0 && count > 0 }
    }

    pub fn entry(self, events: i16) -> libc::pollfd {
        libc::pollfd { fd: self.0, events, revents: 0 }
    }

    /// Whether one of `events`, an error or a hang-up comes by `deadline`.
    pub fn wait(self, events: i16, deadline: Instant) -> bool {
        loop {
            match os::poll::poll(&mut [self.entry(events)], Some(deadline)) {
                Err(Errno::EINTR) => {}
                result => return result == Ok(1),
            }
        }
    }

    pub fn local_address(self) -> Result<Address> {
        self.address(libc::getsockname)
    }

    pub fn peer_address(self) -> Result<Address> {
        self.address(libc::getpeername)
    }

    fn address(
        self,
        call: unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int,
    ) -> Result<Address> {
        let mut room = [0_u8; size_of::<libc::sockaddr_storage>()];
        let mut length = room.len() as socklen_t;
        // SAFETY: the length is the room's.
        checked(unsafe { call(self.0, room.as_mut_ptr().cast(), &mut length) })?;
        Address::from_bytes(room.get(..length as usize).ok_or(Errno::EINVAL)?)
    }

    pub fn option<const N: usize>(self, level: c_int, name: c_int) -> Result<[c_int; N]> {
        let mut value = [0; N];
        let mut length = size_of_val(&value) as socklen_t;
        // SAFETY: the length is the value's.
        let result = unsafe {
            libc::getsockopt(self.0, level, name, value.as_mut_ptr().cast(), &mut length)
        };
        checked(result).map(|_| value)
    }

    pub fn set_option(self, level: c_int, name: c_int, value: &[c_int]) {
        // SAFETY: the length is the value's.
        unsafe {
            libc::setsockopt(self.0, level, name, value.as_ptr().cast(), size_of_val(value) as _)
        };
    }

    /// Whether a close, even by the end of the process, is a reset.
    pub fn set_abortive(self, is_abortive: bool) {
        self.set_option(SOL_SOCKET, libc::SO_LINGER, &[is_abortive.into(), 0]);
    }

    pub fn owner(self) -> Option<uid_t> {
        os::fd::status(self.0).ok().map(|status| status.st_uid)
    }

    /// Whether the peer of a Unix socket is root, this user or `other`.
    pub fn has_trusted_peer(self, other: Option<uid_t>) -> bool {
        let Ok([_, user, _]) = self.option(SOL_SOCKET, libc::SO_PEERCRED) else { return false };
        // SAFETY: there are no pointers.
        [Some(0), Some(unsafe { libc::geteuid() }), other].contains(&Some(user.cast_unsigned()))
    }
}

/// A Unix socket's address that is in no file system. Nothing is allocated.
pub fn abstract_address(name: fmt::Arguments<'_>) -> Result<Address> {
    let mut path = [0; 108];
    let mut rest = &mut path[1..];
    write!(rest, "rspreload/{name}").map_err(|_| Errno::EINVAL)?;
    let unused = rest.len();
    Address::from_path(path.get(..path.len() - unused).unwrap_or_default())
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the length is the buffer's.
    checked(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) }).map(|_| bytes)
}

/// Calls `visit` with each name in a directory.
pub fn list_directory(path: &CStr, mut visit: impl FnMut(&CStr)) {
    // SAFETY: the path is a C string, and each entry is used before the next is read.
    unsafe {
        let directory = libc::opendir(path.as_ptr());
        if !directory.is_null() {
            while let entry = libc::readdir(directory)
                && !entry.is_null()
            {
                visit(CStr::from_ptr((&raw const (*entry).d_name).cast()));
            }
            libc::closedir(directory);
        }
    }
}

/// Returns the child's id, or 0 in the child.
pub fn fork() -> Result<pid_t> {
    // SAFETY: there are no pointers.
    checked(unsafe { libc::fork() })
}

pub fn die_with_parent() {
    // SAFETY: there are no pointers.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
}

/// For a process in which the program will never run again.
pub fn close_all() {
    // SAFETY: there are no pointers.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, 0) != 0 {
            (0..os::fd::table_size() as c_int).for_each(|fd| _ = libc::close(fd));
        }
    }
}

/// Passes signals on to `child` until it ends, and returns its wait status. All must be blocked.
pub fn stand_in_for(child: pid_t) -> c_int {
    // SAFETY: zeroes are valid for the set and the description, which outlive the calls.
    unsafe {
        let (mut status, mut all, mut about) = (0, zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        while libc::waitpid(child, &mut status, libc::WNOHANG) == 0 {
            let signal = libc::sigwaitinfo(&all, &mut about);
            // The terminal's signals reach the child by themselves.
            if signal > 0 && about.si_code <= 0 {
                libc::kill(child, signal);
            }
        }
        status
    }
}

/// Ends this process as one with that wait status did.
pub fn end_like(status: c_int) {
    // SAFETY: zeroes are the empty set, and the process is ending.
    unsafe {
        if libc::WIFSIGNALED(status) {
            let (signal, mut set) = (libc::WTERMSIG(status), zeroed());
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        }
        libc::syscall(libc::SYS_exit_group, libc::WEXITSTATUS(status));
    }
}
