//! Descriptors and small files. Everything opened here closes on exec.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::time::Instant;

use super::checked;
use abi::{Errno, Result};

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
/// The signal for `O_ASYNC`, which our descriptors never have. No program would choose this one.
const MARK: c_int = libc::SIGWINCH;

/// An open descriptor. Unlike std's, it does not abort if the program closed it behind our back.
pub struct Fd(RawFd);

impl Fd {
    /// Takes over the result of a libc call that opens a descriptor.
    pub(super) fn opened(result: c_int) -> Result<Self> {
        checked(result).map(Self)
    }

    pub fn open(path: &CStr, flags: c_int) -> Result<Self> {
        // SAFETY: the path is a C string.
        Self::opened(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, 0o666) })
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
            let left = deadline.saturating_duration_since(Instant::now());
            let timeout = c_int::try_from(left.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX);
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

pub fn status(fd: RawFd) -> Result<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: fstat fills `status` when it succeeds.
    unsafe { checked(libc::fstat(fd, status.as_mut_ptr())).map(|_| status.assume_init()) }
}

/// Checks `path` for `libc::R_OK` and the like, as `open` would.
pub fn access(path: &CStr, mode: c_int) -> Result<()> {
    // SAFETY: the path is a C string.
    checked(unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), mode, libc::AT_EACCESS) })
        .map(drop)
}

/// The number at the start of a file. `Ok(None)` if there is something else.
pub fn read_number(path: &CStr) -> Result<Option<u32>> {
    read_file(path, &mut [0; 256]).map(first_number)
}

pub fn first_number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text.trim_ascii().split(u8::is_ascii_whitespace).next()?).ok()?.parse().ok()
}

/// The start of a file, as much as fits. A FIFO in its place does not block us.
pub fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let length = Fd::open(path, libc::O_RDONLY | libc::O_NONBLOCK)?.read(buffer)?;
    buffer.get(..length).ok_or(Errno::EIO)
}

/// How many descriptors the process may have.
pub fn limit() -> usize {
    // SAFETY: there are no pointers.
    unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }.try_into().unwrap_or(usize::MAX)
}

/// How many the kernel has made room for, or else the limit.
pub fn table_size() -> usize {
    let mut buffer = [0; 1024];
    let status = read_file(c"/proc/thread-self/status", &mut buffer).unwrap_or_default();
    let size = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"FDSize:"));
    size.and_then(first_number).map_or_else(limit, |size| size as usize)
}

/// Whether any file matches a pattern of the shell's kind.
pub fn any_matches(pattern: &CStr) -> bool {
    let mut found = MaybeUninit::zeroed();
    // SAFETY: the pattern is a C string, and `found` can be freed whatever the result.
    unsafe {
        let result = libc::glob(pattern.as_ptr(), libc::GLOB_NOSORT, None, found.as_mut_ptr());
        libc::globfree(found.as_mut_ptr());
        result == 0
    }
}

/// Fails with EMFILE or ENFILE unless `count` more descriptors can be opened.
pub fn ensure_spare(count: usize) -> Result<()> {
    let Some(rest) = count.checked_sub(1) else { return Ok(()) };
    match Fd::open(c"/", libc::O_PATH) {
        Err(error) if error.is_shortage() => Err(error),
        _held => ensure_spare(rest),
    }
}
