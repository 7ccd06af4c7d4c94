//! Local addresses that have no RDMA device, and those that have one.

use std::fmt;
use std::net::IpAddr;

use abi::Errno;
use proto::address::Address;

use super::diagnosis::Diagnosis;
use super::host::Host;

pub const LEAVE_NAMESPACE: &str = "leave this network namespace for the host's, or give it an adapter's interface, such as a VF or a macvlan; if \"rdma system\" says exclusive, move the device too with \"rdma dev set DEVICE netns NAME\"";

/// Only the first namespace has this setting.
pub fn is_in_network_namespace(host: &dyn Host) -> bool {
    host.has_file(c"/proc/sys/net/core/somaxconn")
        && !host.has_file(c"/proc/sys/net/core/netdev_max_backlog")
}

/// How to come by a device.
pub fn add_device(host: &dyn Host) -> &'static str {
    match is_in_network_namespace(host) {
        true => LEAVE_NAMESPACE,
        false => "add Soft-RoCE with \"rdma link add NAME type rxe netdev INTERFACE\"",
    }
}

/// So that the remedy fits the line on a host with hundreds of addresses.
const MAX_SUGGESTIONS: usize = 6;

/// A local address that may lack a device.
pub struct LocalEnd {
    address: Address,
    /// The routing table chose it, and not the program.
    is_routed: bool,
}

fn canonical_ip(address: &Address) -> Option<IpAddr> {
    address.ip().map(|ip| ip.to_canonical())
}

impl LocalEnd {
    pub fn chosen(address: Address) -> Self {
        Self { address, is_routed: false }
    }

    /// The one that a connection to `peer` would have.
    pub fn towards(peer: &Address, source: Option<Address>, host: &dyn Host) -> Option<Self> {
        let loopback = Some(*peer).filter(|it| canonical_ip(it).is_some_and(|ip| ip.is_loopback()));
        let chosen = source.filter(|source| source.ip().is_some_and(|ip| !ip.is_unspecified()));
        let routed = host.source_for(peer);
        let address = loopback.or(chosen).or(routed)?;
        Some(Self { address, is_routed: routed.is_some_and(|it| it.ip() == address.ip()) })
    }

    /// The kernel also says EADDRNOTAVAIL for a port that is taken, if either side is a wildcard.
    pub fn explains(&self, error: Errno, host: &dyn Host) -> bool {
        error == Errno::ENODEV || (error == Errno::EADDRNOTAVAIL && !self.is_local(host))
    }

    fn is_local(&self, host: &dyn Host) -> bool {
        let ip = canonical_ip(&self.address);
        let mut is_local = ip.is_none_or(|ip| ip.is_unspecified() || ip.is_loopback());
        host.addresses(&mut |_, local| is_local |= local.ip() == ip);
        is_local
    }

    /// `step` says what failed for want of a device.
    pub fn diagnose(&self, step: impl fmt::Display, host: &dyn Host) -> Diagnosis {
        let Some(ip) = canonical_ip(&self.address) else {
            return Diagnosis::new(
                format_args!("{step}: no RDMA port has the address {}", self.address),
                "see \"ibv_devinfo -v\" for those that have",
            );
        };
        Diagnosis::new(
            format_args!("{step}: {}", fmt::from_fn(|out| self.write_cause(out, ip, host))),
            fmt::from_fn(|out| write_remedy(out, host)),
        )
    }

    fn write_cause(
        &self,
        out: &mut fmt::Formatter<'_>,
        ip: IpAddr,
        host: &dyn Host,
    ) -> fmt::Result {
        if ip.is_loopback() {
            return write!(out, "loopback ({ip}) has no RDMA device");
        }
        let which = if self.is_routed { "that the route uses" } else { "with that address" };
        let mut written = None;
        host.addresses(&mut |name, address| {
            if address.ip() == Some(ip) && written.is_none() {
                written =
                    Some(write!(out, "the interface {which}, {name} ({ip}), has no RDMA device"));
            }
        });
        written.unwrap_or_else(|| write!(out, "{ip} is not an address of this host"))
    }
}

fn write_remedy(out: &mut fmt::Formatter<'_>, host: &dyn Host) -> fmt::Result {
    let is_plain = |ip: &IpAddr| match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
        _ => !ip.is_loopback(),
    };
    let mut count = 0;
    host.addresses(&mut |name, address| {
        if let Some(ip) = address.ip().filter(is_plain)
            && count < MAX_SUGGESTIONS
            && host.has_device(address)
        {
            let lead = if count == 0 { "use an address that has one: " } else { ", " };
            let _ = write!(out, "{lead}{ip} ({name})");
            count += 1;
        }
    });
    write!(out, "{}{}", if count > 0 { "; or " } else { "" }, add_device(host))
}
