//! How many descriptors the process has, and may have.

use super::file::{first_number, read_file};
use super::owned::Fd;
use abi::Result;

/// How many descriptors the process may have.
pub fn limit() -> usize {
    // SAFETY: there are no pointers.
    unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }.try_into().unwrap_or(usize::MAX)
}

/// How many the kernel has made room for, or else the limit.
pub fn table_size() -> usize {
    let mut buffer = [0; 1024];
    let Ok(status) = read_file(c"/proc/thread-self/status", &mut buffer) else { return limit() };
    let size = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"FDSize:"));
    size.and_then(first_number).map_or_else(limit, |size| size as usize)
}

/// Fails with EMFILE or ENFILE unless `count` more descriptors can be opened.
pub fn ensure_spare(count: usize) -> Result<()> {
    let Some(rest) = count.checked_sub(1) else { return Ok(()) };
    match Fd::open(c"/", libc::O_PATH) {
        Err(error) if error.is_shortage() => Err(error),
        _held => ensure_spare(rest),
    }
}
