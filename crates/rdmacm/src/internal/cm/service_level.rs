//! The service level that the kernel gives a type of service on RoCE.
//!
//! It depends on the interface's VLAN, bonds and queueing, and the kernel tells it only in a route.
//! So we resolve one from the interface's address to itself, which sends nothing.

use std::net::{IpAddr, Ipv6Addr};

use zerocopy::FromZeros;

use super::channel::Channel;
use super::kernel::{self, KernelId};
use abi::cma::*;
use abi::ucma::ucma_abi_event_resp;
use abi::verbs::IBV_QPT_RC;
use abi::{Errno, Result};
use os::{cancel, net};
use proto::address::Address;
use proto::path;

const TIMEOUT_MS: u32 = 1000;

/// `gid` is one of this host's. It waits for the kernel's work queue, but for no peer.
pub fn for_tos(gid: [u8; 16], tos: u8) -> Result<u8> {
    let address = address_of(Ipv6Addr::from(gid).to_canonical())?;
    // Closing the channel destroys the id.
    let channel = Channel::open()?;
    let id = KernelId::create(channel.fd(), 1, RDMA_PS_TCP, IBV_QPT_RC)?;
    id.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos])?;
    id.resolve_addr(Some(&address), &address, TIMEOUT_MS)?;
    let mut event = ucma_abi_event_resp::new_zeroed();
    // The caller may hold a lock.
    while let Err(error) = cancel::never(|| kernel::get_event(channel.fd(), &mut event)) {
        if error != Errno::EINTR {
            return Err(error);
        }
    }
    if event.event != RDMA_CM_EVENT_ADDR_RESOLVED {
        return Err(Errno::EADDRNOTAVAIL);
    }
    // On RoCE the path is there when this returns.
    id.resolve_route(TIMEOUT_MS)?;
    id.paths()?.as_slice().first().map(|data| path::unpack(data).sl).ok_or(Errno::ENODATA)
}

/// A link-local address needs its interface, which a GID does not name.
fn address_of(ip: IpAddr) -> Result<Address> {
    let mut address = Address::from_ip(ip, 0);
    if matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
        net::for_each_interface(|_, other| {
            if other.ip() == Some(ip) {
                address = *other;
            }
        })?;
    }
    Ok(address)
}
