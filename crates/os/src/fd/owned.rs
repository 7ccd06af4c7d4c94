//! A descriptor that we own, and calls on one that we borrow.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::Instant;

use crate::time::milliseconds_until;
use crate::{cancel, checked};
use abi::{Errno, Result};

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
/// The signal for `O_ASYNC`, which our descriptors never have. No program would choose this one.
const MARK: c_int = libc::SIGWINCH;

/// An open descriptor. Unlike std's, it does not abort if the program closed it behind our back.
pub struct Fd(RawFd);

impl Fd {
    /// Takes over the result of a libc call that opens a descriptor.
    pub(crate) fn opened(result: c_int) -> Result<Self> {
        checked(result).map(Self)
    }

    pub fn open(path: &CStr, flags: c_int) -> Result<Self> {
        Self::open_with_mode(path, flags, 0o666)
    }

    pub fn open_with_mode(path: &CStr, flags: c_int, mode: libc::c_uint) -> Result<Self> {
        // SAFETY: the path is a C string.
        Self::opened(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, mode) })
    }

    pub fn raw(&self) -> RawFd {
        self.0
    }

    pub fn into_raw(self) -> RawFd {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Makes this descriptor's number stand for `other`.
    pub fn replace_with(&self, other: Self) -> Result<()> {
        // SAFETY: both descriptors are ours.
        checked(unsafe { libc::dup3(other.0, self.0, libc::O_CLOEXEC) }).map(drop)
    }

    /// Makes the open file one that [`is_marked`] knows, in any process that comes to hold it.
    pub fn mark(&self) -> Result<()> {
        // SAFETY: the argument is an integer.
        checked(unsafe { libc::fcntl(self.0, F_SETSIG, MARK) }).map(drop)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: the length is the buffer's.
        checked(unsafe { libc::read(self.0, buffer.as_mut_ptr().cast(), buffer.len()) })
            .map(isize::cast_unsigned)
    }

    /// Waits for one of `events`, through signals, until `deadline`.
    pub fn wait(&self, events: i16, deadline: Instant) -> Result<()> {
        loop {
            let timeout = milliseconds_until(deadline);
            let mut entry = libc::pollfd { fd: self.0, events, revents: 0 };
            // SAFETY: there is one entry.
            match checked(unsafe { libc::poll(&mut entry, 1, timeout) }) {
                Ok(0) => return Err(Errno::ETIMEDOUT),
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::close(self.0) };
    }
}

/// Another descriptor for the same open file, of the type that other crates take.
pub fn duplicate(fd: RawFd) -> Result<OwnedFd> {
    // SAFETY: the argument is an integer, and nothing else owns the new descriptor.
    unsafe { checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3)).map(|it| OwnedFd::from_raw_fd(it)) }
}

pub fn write(fd: RawFd, bytes: &[u8]) -> Result<usize> {
    // SAFETY: the length is the buffer's.
    checked(unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) })
        .map(isize::cast_unsigned)
}

pub fn is_marked(fd: RawFd) -> bool {
    // SAFETY: there is no argument.
    Errno::preserving(|| unsafe { libc::fcntl(fd, F_GETSIG) }) == MARK
}

pub fn set_nonblocking(fd: RawFd) -> Result<()> {
    // SAFETY: the argument is an integer.
    checked(unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
}

pub fn set_blocking(fd: RawFd) -> Result<()> {
    // SAFETY: the argument is an integer.
    checked(unsafe { libc::fcntl(fd, libc::F_SETFL, 0) }).map(drop)
}

/// A cancellation point.
#[inline]
pub fn read(fd: RawFd, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the length is the buffer's.
    let read = || checked(unsafe { libc::read(fd, buffer.as_mut_ptr().cast(), buffer.len()) });
    cancel::point(read).map(isize::cast_unsigned)
}

pub fn status(fd: RawFd) -> Result<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: fstat fills `status` when it succeeds.
    unsafe { checked(libc::fstat(fd, status.as_mut_ptr())).map(|_| status.assume_init()) }
}
