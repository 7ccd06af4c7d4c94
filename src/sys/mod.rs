//! Safe forms of what we need from libc.

pub mod buffers;
pub mod cancel;
pub mod fd;
pub mod fork;
pub mod heap;
pub mod log;
pub mod memory;
pub mod net;
pub mod pages;
pub mod poll;
pub mod settings;
pub mod stream;
pub mod sync;
pub mod table;
pub mod thread;
pub mod ucma;

use std::ffi::CStr;
use std::fmt;

use crate::abi::{Errno, Result};

impl Errno {
    pub fn last() -> Self {
        // SAFETY: libc gives each thread a valid errno location.
        Self(unsafe { *libc::__errno_location() })
    }

    pub fn set(self) {
        // SAFETY: as in `last`.
        unsafe { *libc::__errno_location() = self.0 }
    }

    /// Runs `call`, and puts errno back as it was.
    pub fn preserving<R>(call: impl FnOnce() -> R) -> R {
        let before = Self::last();
        let result = call();
        before.set();
        result
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0u8; 96];
        // SAFETY: the length is the buffer's.
        unsafe { libc::strerror_r(self.0, text.as_mut_ptr().cast(), text.len()) };
        log::Text::until_nul(&text).fmt(out)
    }
}

/// Converts libc's "-1 and errno".
fn checked<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    if result == T::from(-1) { Err(Errno::last()) } else { Ok(result) }
}

/// Formats a path into `buffer`, so that no allocation can fail.
pub fn format_path<'a>(buffer: &'a mut [u8], path: fmt::Arguments<'_>) -> Result<&'a CStr> {
    use std::io::Write;
    write!(&mut *buffer, "{path}\0").map_err(|_| Errno(libc::ENAMETOOLONG))?;
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::EINVAL)
}

/// The limit on locked memory in bytes, if there is one.
pub fn locked_memory_limit() -> Option<libc::rlim_t> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// The running kernel's major and minor version.
pub fn kernel_version() -> Option<(u32, u32)> {
    // SAFETY: zeroes are a valid name, and `uname` leaves C strings in it.
    let name = unsafe {
        let mut name: libc::utsname = std::mem::zeroed();
        checked(libc::uname(&mut name)).ok()?;
        name.release.map(|byte| byte as u8)
    };
    let mut numbers = name.split(|byte| !byte.is_ascii_digit()).map(fd::first_number);
    numbers.next()?.zip(numbers.next()?)
}
