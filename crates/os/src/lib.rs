//! Safe forms of what we need from libc.

#![allow(unsafe_code)]

pub mod buffers;
pub mod cancel;
pub mod fd;
pub mod fork;
pub mod heap;
pub mod log;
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

use abi::{Errno, Result};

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
