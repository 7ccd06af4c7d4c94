//! Kernel sockets.

use std::ffi::c_int;
use std::ops::Deref;

use zerocopy::{FromZeros, IntoBytes};

use crate::checked;
use crate::fd::Fd;
use abi::address::sockaddr_storage;
use abi::{Errno, Result};
use proto::address::Address;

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
        if setting_writes_elsewhere(level, name) {
            return Err(Errno::ENOPROTOOPT);
        }
        // SAFETY: the length is the value's.
        checked(unsafe {
            libc::setsockopt(self.raw(), level, name, value.as_ptr().cast(), value.len() as _)
        })
        .map(drop)
    }

    /// Returns how much of `value` it filled.
    pub fn option(&self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        if getting_writes_elsewhere(level, name) {
            return Err(Errno::ENOPROTOOPT);
        }
        let mut length = value.len() as libc::socklen_t;
        // SAFETY: the length is the value's.
        checked(unsafe {
            libc::getsockopt(self.raw(), level, name, value.as_mut_ptr().cast(), &mut length)
        })?;
        Ok(length as usize)
    }
}

/// The firewall's commands to replace a table, which return its counters through a pointer.
fn setting_writes_elsewhere(level: c_int, name: c_int) -> bool {
    const IP_TABLES: c_int = 64;
    const ARP_TABLES: c_int = 96;
    const BRIDGE_TABLES: c_int = 128;
    matches!(
        (level, name),
        (libc::IPPROTO_IP, IP_TABLES | ARP_TABLES | BRIDGE_TABLES)
            | (libc::IPPROTO_IPV6, IP_TABLES)
    )
}

/// The options of TCP and UDP that the kernel writes past their length, or through a pointer.
fn getting_writes_elsewhere(level: c_int, name: c_int) -> bool {
    const BRIDGE_ENTRIES: c_int = 129;
    const BRIDGE_INITIAL_ENTRIES: c_int = 131;
    matches!(
        (level, name),
        (libc::SOL_SOCKET, libc::SO_GET_FILTER)
            | (libc::IPPROTO_TCP, libc::TCP_ZEROCOPY_RECEIVE)
            | (libc::IPPROTO_IP, libc::IP_MSFILTER | BRIDGE_ENTRIES | BRIDGE_INITIAL_ENTRIES)
            | (libc::IPPROTO_IP | libc::IPPROTO_IPV6, libc::MCAST_MSFILTER)
    )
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
