//! Kernel sockets, name lookup and the host's addresses.

use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::ptr;

use zerocopy::{FromZeros, IntoBytes};

use super::checked;
use super::fd::Fd;
use super::log::Text;
use abi::address::sockaddr_storage;
use abi::{Errno, Result};
use proto::address::{Address, family_length};

/// One of the kernel's sockets.
pub struct Socket(Fd);

impl Deref for Socket {
    type Target = Fd;

    fn deref(&self) -> &Fd {
        &self.0
    }
}

/// If it is no socket, the calls fail with ENOTSOCK.
impl From<Fd> for Socket {
    fn from(fd: Fd) -> Self {
        Self(fd)
    }
}

impl From<Socket> for Fd {
    fn from(socket: Socket) -> Self {
        socket.0
    }
}

impl Socket {
    /// It does not block.
    pub fn open(family: c_int, kind: c_int, protocol: c_int) -> Result<Self> {
        let kind = kind | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: there are no pointers.
        Fd::opened(unsafe { libc::socket(family, kind, protocol) }).map(Self)
    }

    pub fn connect(&self, address: &Address) -> Result<()> {
        let bytes = address.bytes();
        // SAFETY: the length is the address's.
        checked(unsafe { libc::connect(self.raw(), bytes.as_ptr().cast(), bytes.len() as _) })
            .map(drop)
    }

    /// Raises no SIGPIPE.
    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        let flags = libc::MSG_NOSIGNAL;
        // SAFETY: the length is the buffer's.
        checked(unsafe { libc::send(self.raw(), bytes.as_ptr().cast(), bytes.len(), flags) })
            .map(isize::cast_unsigned)
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        let bytes = address.bytes();
        // SAFETY: the length is the address's.
        checked(unsafe { libc::bind(self.raw(), bytes.as_ptr().cast(), bytes.len() as _) })
            .map(drop)
    }

    pub fn send_to(&self, bytes: &[u8], peer: &Address) -> Result<()> {
        let (peer, flags) = (peer.bytes(), libc::MSG_NOSIGNAL);
        // SAFETY: the lengths are the buffers'.
        checked(unsafe {
            libc::sendto(
                self.raw(),
                bytes.as_ptr().cast(),
                bytes.len(),
                flags,
                peer.as_ptr().cast(),
                peer.len() as _,
            )
        })
        .map(drop)
    }

    pub fn receive_from(&self, buffer: &mut [u8]) -> Result<(usize, Address)> {
        with_address(|address, length| {
            // SAFETY: the lengths are the buffers'.
            checked(unsafe {
                libc::recvfrom(
                    self.raw(),
                    buffer.as_mut_ptr().cast(),
                    buffer.len(),
                    0,
                    address,
                    length,
                )
            })
            .map(isize::cast_unsigned)
        })
    }

    pub fn local_address(&self) -> Result<Address> {
        with_address(|address, length| {
            // SAFETY: the length is the address's.
            checked(unsafe { libc::getsockname(self.raw(), address, length) })
        })
        .map(|(_, address)| address)
    }

    pub fn peer_address(&self) -> Result<Address> {
        with_address(|address, length| {
            // SAFETY: the length is the address's.
            checked(unsafe { libc::getpeername(self.raw(), address, length) })
        })
        .map(|(_, address)| address)
    }

    pub fn set_option(&self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        // SAFETY: the length is the value's.
        checked(unsafe {
            libc::setsockopt(self.raw(), level, name, value.as_ptr().cast(), value.len() as _)
        })
        .map(drop)
    }

    /// Returns how much of `value` it filled.
    pub fn option(&self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        let mut length = value.len() as libc::socklen_t;
        // SAFETY: the length is the value's.
        checked(unsafe {
            libc::getsockopt(self.raw(), level, name, value.as_mut_ptr().cast(), &mut length)
        })?;
        Ok(length as usize)
    }
}

/// Gives `call` room for an address and its length, and returns what it put there.
fn with_address<R>(
    call: impl FnOnce(*mut libc::sockaddr, &mut libc::socklen_t) -> Result<R>,
) -> Result<(R, Address)> {
    let mut storage = sockaddr_storage::new_zeroed();
    let mut length = size_of_val(&storage) as libc::socklen_t;
    let result = call((&raw mut storage).cast(), &mut length)?;
    Ok((
        result,
        Address::from_bytes(storage.as_bytes().get(..length as usize).ok_or(Errno::EINVAL)?)?,
    ))
}

/// The local address from which the routing table reaches `peer`. Nothing is sent.
pub fn source_for(peer: &Address) -> Result<Address> {
    let probe = Socket::open(peer.family(), libc::SOCK_DGRAM, 0)?;
    probe.connect(peer)?;
    Ok(probe.local_address()?.with_port(0))
}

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
