//! Memory that is never freed. It comes from `mmap`, so a signal handler may ask for it.

use std::ptr;

use abi::{Errno, Result};

/// They are zero.
pub fn bytes_forever(length: usize) -> Result<&'static mut [u8]> {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches nothing else, and it is never unmapped.
    unsafe {
        match libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) {
            libc::MAP_FAILED => Err(Errno::ENOMEM),
            start => Ok(std::slice::from_raw_parts_mut(start.cast(), length)),
        }
    }
}

pub fn forever<T>(value: T) -> Result<&'static T> {
    const { assert!(align_of::<T>() <= 4096) };
    let place = bytes_forever(size_of::<T>())?.as_mut_ptr().cast::<T>();
    // SAFETY: the place is large enough, begins a page, and is nobody else's.
    unsafe {
        place.write(value);
        Ok(&*place)
    }
}
