//! The addresses of a relayed connection, and the reasons for not having one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use abi::Errno;
use proto::address::Address;

const RELAY_V4: Ipv4Addr = Ipv4Addr::new(127, 82, 83, 1);

/// What `getsockname` and `getpeername` must show.
#[derive(Clone, Copy)]
pub struct Names {
    pub local: Address,
    pub peer: Address,
}

impl Names {
    /// As a socket of `family` shows them.
    pub fn seen_from(self, family: i32) -> Self {
        let seen = |address: Address| address.unmapped().seen_from(family);
        Self { local: seen(self.local), peer: seen(self.peer) }
    }
}

/// Why a connection stays on TCP, for the log.
pub type Reason = &'static str;

pub fn reason(error: Errno) -> Reason {
    match error {
        Errno::ENODEV | Errno::EADDRNOTAVAIL => "no RDMA device serves the address",
        Errno::ECONNREFUSED => "the peer does not listen on RDMA",
        Errno::ETIMEDOUT | Errno::EHOSTUNREACH => "the host did not answer over RDMA in time",
        Errno::EADDRINUSE => "another program has the RDMA port",
        _ if error.is_shortage() => "there is too little memory, or no free descriptor",
        _ => "an rsocket could not be set up",
    }
}

/// The relay's end of the leg of a connection that has `address`, without a port.
pub fn relay_address(address: &Address) -> Address {
    let is_v6 = address.unmapped().family() == libc::AF_INET6;
    Address::from_ip(if is_v6 { Ipv6Addr::LOCALHOST.into() } else { RELAY_V4.into() }, 0)
}

/// Whether a TCP socket with this peer may be the program's end of a leg.
pub fn may_be_relayed(peer: &Address) -> bool {
    peer.ip().is_some_and(|ip| ip.to_canonical() == RELAY_V4 || ip == Ipv6Addr::LOCALHOST)
}

/// Whether a direct connection can have this address. A leg cannot reach a link-local one.
pub fn is_routable(address: &Address) -> bool {
    match address.unmapped().ip() {
        Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() => false,
        Some(ip) => !(ip.is_loopback() || ip.is_unspecified() || ip.is_multicast()),
        None => false,
    }
}

pub fn is_wildcard(address: &Address) -> bool {
    address.unmapped().ip().is_some_and(|ip| ip.is_unspecified())
}
