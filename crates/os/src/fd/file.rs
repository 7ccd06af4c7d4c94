//! Paths, and the small files of sysfs and procfs. Nothing here allocates from Rust's heap.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::io::Write;
use std::mem::MaybeUninit;

use super::owned::Fd;
use crate::checked;
use abi::{Errno, Result};

/// Formats a path into `buffer`, so that no allocation can fail.
pub fn format_path<'a>(buffer: &'a mut [u8], path: fmt::Arguments<'_>) -> Result<&'a CStr> {
    write!(&mut *buffer, "{path}\0").map_err(|_| Errno(libc::ENAMETOOLONG))?;
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::EINVAL)
}

/// Checks `path` for `libc::R_OK` and the like, as `open` would.
pub fn access(path: &CStr, mode: c_int) -> Result<()> {
    // SAFETY: the path is a C string.
    checked(unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), mode, libc::AT_EACCESS) })
        .map(drop)
}

pub fn status_of(path: &CStr) -> Result<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: the path is a C string, and stat fills `status` when it succeeds.
    unsafe { checked(libc::stat(path.as_ptr(), status.as_mut_ptr())).map(|_| status.assume_init()) }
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
