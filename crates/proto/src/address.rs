//! An IPv4, IPv6 or InfiniBand socket address.

use std::ffi::c_int;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use abi::address::{AF_IB, sockaddr_ib, sockaddr_in, sockaddr_in6, sockaddr_storage};
use abi::cma::{RDMA_IB_IP_PORT_MASK, RDMA_IB_IP_PS_MASK};
use abi::{Errno, Result};

/// The size of an address of a family that the connection manager knows.
pub fn family_length(family: c_int) -> Option<usize> {
    match family {
        libc::AF_INET => Some(size_of::<sockaddr_in>()),
        libc::AF_INET6 => Some(size_of::<sockaddr_in6>()),
        AF_IB => Some(size_of::<sockaddr_ib>()),
        _ => None,
    }
}

/// Any bytes that fit a `sockaddr_storage`; those past the length read as zero.
#[derive(Clone, Copy)]
pub struct Address {
    storage: sockaddr_storage,
    length: u16,
}

impl Address {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut storage = sockaddr_storage::new_zeroed();
        storage.as_mut_bytes().get_mut(..bytes.len()).ok_or(Errno::EINVAL)?.copy_from_slice(bytes);
        Ok(Self { storage, length: bytes.len() as u16 })
    }

    /// `None` unless it holds a known family.
    pub fn from_storage(storage: &sockaddr_storage) -> Option<Self> {
        Self::from_bytes(storage.as_bytes().get(..family_length(storage.ss_family.into())?)?).ok()
    }

    fn from_struct<T: IntoBytes + Immutable>(address: T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<sockaddr_storage>()) };
        let mut storage = sockaddr_storage::new_zeroed();
        let _ = address.write_to_prefix(storage.as_mut_bytes());
        Self { storage, length: size_of::<T>() as u16 }
    }

    pub fn from_ip(ip: IpAddr, port: u16) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::from_struct(sockaddr_in {
                sin_family: libc::AF_INET as u16,
                sin_port: port.to_be(),
                sin_addr: ip.to_bits().to_be(),
                sin_zero: [0; 8],
            }),
            IpAddr::V6(ip) => Self::from_struct(sockaddr_in6 {
                sin6_family: libc::AF_INET6 as u16,
                sin6_port: port.to_be(),
                sin6_addr: ip.octets(),
                ..FromZeros::new_zeroed()
            }),
        }
    }

    pub fn from_ib(address: sockaddr_ib) -> Self {
        Self::from_struct(sockaddr_ib { sib_family: AF_IB as u16, ..address })
    }

    /// The address of a Unix socket.
    pub fn from_path(path: &[u8]) -> Result<Self> {
        let mut address = Self::from_struct(libc::AF_UNIX as u16);
        address
            .storage
            .__ss_padding
            .get_mut(..path.len())
            .ok_or(Errno::EINVAL)?
            .copy_from_slice(path);
        address.length += path.len() as u16;
        Ok(address)
    }

    pub fn family(&self) -> c_int {
        self.storage.ss_family.into()
    }

    pub fn storage(&self) -> sockaddr_storage {
        self.storage
    }

    pub fn length(&self) -> u16 {
        self.length
    }

    pub fn bytes(&self) -> &[u8] {
        crate::filled(self.storage.as_bytes(), self.length.into())
    }

    fn view<T: FromBytes>(&self, family: c_int) -> Option<T> {
        let (address, _) = T::read_from_prefix(self.storage.as_bytes()).ok()?;
        (self.family() == family).then_some(address)
    }

    pub fn as_ipv6(&self) -> Option<sockaddr_in6> {
        self.view(libc::AF_INET6)
    }

    pub fn as_ib(&self) -> Option<sockaddr_ib> {
        self.view(AF_IB)
    }

    pub fn ip(&self) -> Option<IpAddr> {
        let v4 = self.view::<sockaddr_in>(libc::AF_INET).map(|v4| v4.sin_addr.to_ne_bytes().into());
        v4.or_else(|| self.as_ipv6().map(|v6| v6.sin6_addr.into()))
    }

    /// In host order. An InfiniBand address keeps its port in the low bits of the service id.
    pub fn port(&self) -> u16 {
        match (self.ip(), self.as_ib()) {
            (Some(_), _) => {
                u16::from_be_bytes([self.storage.__ss_padding[0], self.storage.__ss_padding[1]])
            }
            (_, Some(ib)) => u64::from_be(ib.sib_sid) as u16,
            _ => 0,
        }
    }

    pub fn socket_addr(&self) -> Option<SocketAddr> {
        self.ip().map(|ip| (ip, self.port()).into())
    }

    /// The wildcard address of a family. It is empty for one that we do not know.
    pub fn any(family: c_int) -> Self {
        let mut address = Self::from_struct(family as u16);
        address.length = family_length(family).unwrap_or(0) as u16;
        address
    }

    /// An IPv4 address in place of one that is mapped into IPv6.
    pub fn unmapped(self) -> Self {
        match self.ip().map(|ip| ip.to_canonical()) {
            Some(ip @ IpAddr::V4(_)) => Self::from_ip(ip, self.port()),
            _ => self,
        }
    }

    /// The address as a socket of `family` shows it.
    pub fn seen_from(self, family: c_int) -> Self {
        match (self.ip(), family) {
            (Some(IpAddr::V4(ip)), libc::AF_INET6) => {
                Self::from_ip(ip.to_ipv6_mapped().into(), self.port())
            }
            _ => self,
        }
    }

    /// For IP addresses only.
    pub fn with_port(mut self, port: u16) -> Self {
        [self.storage.__ss_padding[0], self.storage.__ss_padding[1]] = port.to_be_bytes();
        self
    }
}

/// An InfiniBand address whose service id stands for `port` in `port_space`; zero matches any.
pub fn ib_service(gid: [u8; 16], pkey: u16, port_space: c_int, port: u16) -> sockaddr_ib {
    let space_mask = if port_space == 0 { 0 } else { RDMA_IB_IP_PS_MASK };
    let port_mask = if port == 0 { 0 } else { RDMA_IB_IP_PORT_MASK };
    sockaddr_ib {
        sib_pkey: pkey,
        sib_addr: gid,
        sib_sid: (u64::from(port_space.cast_unsigned()) << 16 | u64::from(port)).to_be(),
        sib_sid_mask: (space_mask | port_mask).to_be(),
        ..FromZeros::new_zeroed()
    }
}

/// Keeps the scope, which a link-local address needs.
impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let SocketAddr::V6(v6) = address else {
            return Self::from_ip(address.ip(), address.port());
        };
        Self::from_struct(sockaddr_in6 {
            sin6_family: libc::AF_INET6 as u16,
            sin6_port: v6.port().to_be(),
            sin6_flowinfo: v6.flowinfo(),
            sin6_addr: v6.ip().octets(),
            sin6_scope_id: v6.scope_id(),
        })
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ip(), self.as_ib()) {
            (Some(ip), _) => SocketAddr::new(ip, self.port()).fmt(out),
            (_, Some(ib)) => write!(out, "[GID {}]:{}", Ipv6Addr::from(ib.sib_addr), self.port()),
            _ => write!(out, "(family {})", self.family()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_gives_its_port_and_text() {
        let v4 = Address::from_ip([192, 0, 2, 1].into(), 7471);
        let v6 = Address::from_ip("2001:db8::1".parse().unwrap(), 1).with_port(258);
        let ib = Address::from_ib(ib_service(Ipv6Addr::LOCALHOST.octets(), 0xffff, 0x106, 18));
        assert_eq!(v4.bytes()[2..8], [0x1d, 0x2f, 192, 0, 2, 1]);
        assert_eq!([v4, v6, ib].map(|address| address.length()), [16, 28, 48]);
        assert_eq!(
            [v4, v6, ib].map(|address| address.to_string()),
            ["192.0.2.1:7471", "[2001:db8::1]:258", "[GID ::1]:18"]
        );
    }

    #[test]
    fn more_than_a_storage_is_refused() {
        assert!(Address::from_bytes(&[0; 128]).is_ok());
        assert_eq!(Address::from_bytes(&[0; 129]).err(), Some(Errno::EINVAL));
    }
}
