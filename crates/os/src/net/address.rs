//! Addresses that come from C.

use std::ffi::CStr;
use std::ptr;

use crate::checked;
use crate::log::Text;
use abi::{Errno, Result};
use proto::address::{Address, family_length};

/// Copies an address whose length only its family tells.
///
/// # Safety
/// `address` is null or points to a whole address of its family.
pub unsafe fn read_address(address: *const libc::sockaddr) -> Result<Address> {
    if address.is_null() {
        return Err(Errno::EINVAL);
    }
    // SAFETY: by the caller.
    unsafe {
        let family = address.cast::<libc::sa_family_t>().read_unaligned();
        let length = family_length(family.into()).ok_or(Errno::EINVAL)?;
        Address::from_bytes(std::slice::from_raw_parts(address.cast(), length))
    }
}

/// Calls `visit` with each IP address of this host and the name of its interface.
pub fn for_each_interface(mut visit: impl FnMut(Text<'_>, &Address)) -> Result<()> {
    let mut first = ptr::null_mut();
    // SAFETY: the list is libc's own, read before it is freed.
    unsafe {
        checked(libc::getifaddrs(&mut first))?;
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if let Ok(address) = read_address(entry.ifa_addr) {
                visit(Text(CStr::from_ptr(entry.ifa_name).to_bytes()), &address);
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(())
}
