//! The words for a local address that has no RDMA device, with the addresses that have one.

use std::fmt;
use std::net::IpAddr;

use crate::cm::channel;
use crate::cm::kernel::KernelId;
use abi::Result;
use abi::cma::RDMA_PS_TCP;
use abi::verbs::IBV_QPT_RC;
use os::log::Text;
use os::net;
use proto::address::Address;

pub const ADD_SOFT_ROCE: &str =
    "add Soft-RoCE with \"rdma link add NAME type rxe netdev INTERFACE\"";

/// So that the remedy fits the line on a host with hundreds.
const MOST_SUGGESTED: usize = 6;

pub struct Deviceless {
    pub address: Address,
    /// The routing table chose it, and not the program.
    pub is_routed: bool,
}

pub fn is_loopback(address: &Address) -> bool {
    address.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
}

/// The kernel also says EADDRNOTAVAIL for a port that is taken, if either side is a wildcard.
pub fn is_foreign(address: &Address) -> bool {
    let ip = address.ip().map(|ip| ip.to_canonical());
    let mut is_local = ip.is_none_or(|ip| ip.is_unspecified() || ip.is_loopback());
    let _ = net::for_each_interface(|_, local| is_local |= local.ip() == ip);
    !is_local
}

impl Deviceless {
    pub fn chosen(address: Address) -> Self {
        Self { address, is_routed: false }
    }
}

impl fmt::Display for Deviceless {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(ip) = self.address.ip().map(|ip| ip.to_canonical()) else {
            return write!(out, "no RDMA port has the address {}", self.address);
        };
        let mut is_local = ip.is_loopback();
        if is_local {
            write!(out, "loopback ({ip}) has no RDMA device")?;
        }
        let which = if self.is_routed { "that the route uses" } else { "with that address" };
        let _ = net::for_each_interface(|name, address| {
            if address.ip() == Some(ip) && !std::mem::replace(&mut is_local, true) {
                let _ = write!(out, "the interface {which}, {name} ({ip}), has no RDMA device");
            }
        });
        if !is_local {
            write!(out, "{ip} is not an address of this host")?;
        }

        let mut separator = "; use an address that has one: ";
        let _ = suggest_addresses(|name, ip| {
            let _ = write!(out, "{}{ip} ({name})", std::mem::replace(&mut separator, ", "));
        });
        let or = if separator == ", " { "or " } else { "" };
        write!(out, "; {or}{ADD_SOFT_ROCE}")
    }
}

/// The kernel knows best which addresses have a device, so each is bound for a moment.
fn suggest_addresses(mut visit: impl FnMut(Text<'_>, IpAddr)) -> Result<()> {
    let channel = channel::open()?;
    let mut left = MOST_SUGGESTED;
    let is_plain = |ip: &IpAddr| match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
        _ => !ip.is_loopback(),
    };
    net::for_each_interface(|name, address| {
        let Some(ip) = address.ip().filter(|ip| left > 0 && is_plain(ip)) else { return };
        let Ok(probe) = KernelId::create(channel.handle().fd(), 0, RDMA_PS_TCP, IBV_QPT_RC) else {
            return;
        };
        if probe.bind(address).is_ok() {
            visit(name, ip);
            left -= 1;
        }
        let _ = probe.destroy();
    })
}
