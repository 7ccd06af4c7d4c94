//! The system's resolver.

use std::ffi::{CStr, c_int};
use std::ptr;

use super::address::read_address;
use crate::log::Text;
use proto::address::Address;

/// The members of `struct addrinfo` that select a result, or that describe one.
#[derive(Clone, Copy, Default)]
pub struct NameKind {
    pub flags: c_int,
    pub family: c_int,
    pub socket_type: c_int,
    pub protocol: c_int,
}

/// One of `getaddrinfo`'s `EAI_*` codes.
#[derive(Clone, Copy)]
pub struct NameError(pub c_int);

impl std::fmt::Display for NameError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // SAFETY: gai_strerror returns a static string for any code.
        Text(unsafe { CStr::from_ptr(libc::gai_strerror(self.0)) }.to_bytes()).fmt(out)
    }
}

/// The first answer of `getaddrinfo`.
pub fn look_up(
    node: Option<&CStr>,
    service: Option<&CStr>,
    wanted: Option<NameKind>,
) -> std::result::Result<(Address, NameKind), NameError> {
    let hints = wanted.map(|wanted| libc::addrinfo {
        ai_flags: wanted.flags,
        ai_family: wanted.family,
        ai_socktype: wanted.socket_type,
        ai_protocol: wanted.protocol,
        ai_addrlen: 0,
        ai_addr: ptr::null_mut(),
        ai_canonname: ptr::null_mut(),
        ai_next: ptr::null_mut(),
    });
    let hints = hints.as_ref().map_or(ptr::null(), ptr::from_ref);
    let [node, service] = [node, service].map(|name| name.map_or(ptr::null(), CStr::as_ptr));
    let mut list = ptr::null_mut();
    // SAFETY: the arguments are null or valid, and a success has at least one entry.
    unsafe {
        let code = libc::getaddrinfo(node, service, hints, &mut list);
        let first = list.as_ref().filter(|_| code == 0).ok_or(NameError(code))?;
        let kind = NameKind {
            flags: first.ai_flags,
            family: first.ai_family,
            socket_type: first.ai_socktype,
            protocol: first.ai_protocol,
        };
        let address = read_address(first.ai_addr);
        libc::freeaddrinfo(list);
        Ok((address.map_err(|_| NameError(libc::EAI_FAMILY))?, kind))
    }
}
