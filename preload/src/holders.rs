//! What `/proc` shows of those who might use a socket, or wait for it, past the preload.

use std::ffi::c_int;
use std::fmt::Arguments;

use abi::Result;
use os::fd::format_path;

use crate::hidden;
use crate::sys::{fd, process};

/// A file that is open under a hidden number.
struct File(c_int);

impl File {
    fn open(path: Arguments<'_>) -> Result<Self> {
        let open =
            |path| os::fd::Fd::open(path, libc::O_RDONLY).map(|it| hidden::adopt(it.into_raw()));
        format_path(&mut [0; 64], path).and_then(|path| hidden::opening(|| open(path))).map(Self)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        hidden::close(self.0);
    }
}

/// Whether `test` holds for the number and the target of any descriptor of a process.
fn has_descriptor(pid: c_int, test: impl Fn(c_int, &[u8]) -> bool) -> bool {
    let Ok(directory) = File::open(format_args!("/proc/{pid}/fd")) else { return false };
    let mut is_found = false;
    process::for_each_number(directory.0, |fd| {
        let (mut path, mut target) = ([0; 64], [0; 64]);
        let path = format_path(&mut path, format_args!("/proc/{pid}/fd/{fd}")).ok();
        is_found = is_found
            || path
                .and_then(|path| process::read_link(path, &mut target))
                .is_some_and(|it| test(fd, it));
    });
    is_found
}

fn has_preload(pid: c_int) -> bool {
    const NAME: &[u8] = b"librspreload";
    let Ok(maps) = File::open(format_args!("/proc/{pid}/maps")) else { return false };
    // The kernel gives whole lines.
    let mut buffer = [0; 8192];
    while let Some(lines @ [_, ..]) = fd::read(maps.0, &mut buffer) {
        if lines.windows(NAME.len()).any(|it| it == NAME) {
            return true;
        }
    }
    false
}

/// Whether a process that we may inspect holds the socket, and would not ask before it uses it.
pub fn has_stranger(inode: u64) -> bool {
    let mut name = [0; 32];
    let Ok(name) = format_path(&mut name, format_args!("socket:[{inode}]")) else { return true };
    let Ok(processes) = File::open(format_args!("/proc")) else { return true };
    let (own, mut is_found) = (own_pid(), false);
    process::for_each_number(processes.0, |pid| {
        is_found = is_found
            || pid != own
                && has_descriptor(pid, |_, it| it == name.to_bytes())
                && !has_preload(pid);
    });
    is_found
}

/// Whether this process has an io_uring, or an epoll set that was not made through libc.
pub fn has_unknown_set(is_known: impl Fn(c_int) -> bool) -> bool {
    has_descriptor(own_pid(), |fd, it| {
        it == b"anon_inode:[io_uring]"
            || it == b"anon_inode:[eventpoll]" && !hidden::has(fd) && !is_known(fd)
    })
}

/// As `/proc` names it, which may belong to another namespace.
fn own_pid() -> c_int {
    let mut buffer = [0; 16];
    let name = process::read_link(c"/proc/self", &mut buffer);
    name.and_then(os::fd::first_number).unwrap_or(0).cast_signed()
}
