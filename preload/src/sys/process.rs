//! Facts about this process.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering};

use abi::{Errno, Result};

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

/// The process whose descriptors our tables describe.
static OWNER: AtomicI32 = AtomicI32::new(0);

pub fn take_ownership() {
    OWNER.store(std::process::id().cast_signed(), Ordering::Relaxed);
}

/// False in a child of `vfork`, which shares our memory but has descriptors of its own.
pub fn is_owner() -> bool {
    [0, std::process::id().cast_signed()].contains(&OWNER.load(Ordering::Relaxed))
}

pub fn program_name() -> &'static [u8] {
    // SAFETY: libc sets it to a C string before any code of ours runs.
    unsafe { CStr::from_ptr(program_invocation_short_name) }.to_bytes()
}

pub fn is_main_thread() -> bool {
    // SAFETY: there are no pointers.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::getpid().into() }
}

/// It needs no library and no thread.
pub fn sees_rdma_device() -> bool {
    os::fd::access(c"/dev/infiniband", libc::F_OK).is_ok()
}

pub fn random() -> Result<[u8; 8]> {
    let mut bytes = [0; 8];
    // SAFETY: the size is the array's.
    let count = unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), 8, libc::GRND_NONBLOCK) };
    if count == 8 { Ok(bytes) } else { Err(Errno::last()) }
}

pub fn on_fork(before: extern "C" fn(), in_child: unsafe extern "C" fn()) {
    // SAFETY: the handlers are never unloaded.
    unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
}

/// Calls `visit` with each entry of a directory whose name is a number.
pub fn for_each_number(directory: c_int, mut visit: impl FnMut(c_int)) {
    const NAME: usize = std::mem::offset_of!(libc::dirent64, d_name);
    const LENGTH: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
    let mut buffer = [0_u8; 2048];
    loop {
        // SAFETY: the length is the buffer's.
        let count = unsafe {
            libc::syscall(libc::SYS_getdents64, directory, buffer.as_mut_ptr(), buffer.len())
        };
        let Ok(count @ 1..) = usize::try_from(count) else { return };
        let mut entries = buffer.get(..count).unwrap_or(&[]);
        while let Some(&length) = entries.get(LENGTH..).and_then(<[u8]>::first_chunk)
            && let Some((entry, rest)) = entries.split_at_checked(u16::from_ne_bytes(length).into())
        {
            let name = entry.get(NAME..).and_then(|name| CStr::from_bytes_until_nul(name).ok());
            if let Some(number) = name.and_then(|name| name.to_str().ok()?.parse().ok()) {
                visit(number);
            }
            entries = rest;
        }
    }
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, and the length is the buffer's.
    let count = unsafe { libc::readlink(path.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    buffer.get(..count.try_into().ok()?)
}
