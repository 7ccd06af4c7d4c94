//! `rdma_getaddrinfo` by DNS, with the route from ibacm where it has one.

use std::ffi::{CStr, c_int};
use std::net::IpAddr;
use std::time::Duration;

use super::addr_info::AddrInfo;
use super::daemon;
use abi::address::{AF_IB, sockaddr_ib};
use abi::cma::*;
use abi::sa::ibv_path_record;
use abi::verbs::*;
use abi::{Errno, Result};
use os::heap;
use os::log::{Text, warning};
use os::net::{self, NameError, NameKind};
use proto::address::{Address, ib_service};
use proto::path;

/// The caller gives no time-out, so this stands for it.
const TIMEOUT: Duration = Duration::from_secs(2);

pub enum LookupError {
    System(Errno),
    Name(NameError),
}

impl From<Errno> for LookupError {
    fn from(error: Errno) -> Self {
        Self::System(error)
    }
}

impl LookupError {
    pub fn errno(&self) -> Errno {
        match *self {
            Self::System(error) => error,
            Self::Name(NameError(libc::EAI_AGAIN)) => Errno::EAGAIN,
            Self::Name(NameError(libc::EAI_MEMORY)) => Errno::ENOMEM,
            Self::Name(NameError(libc::EAI_FAMILY)) => Errno::EAFNOSUPPORT,
            Self::Name(NameError(libc::EAI_BADFLAGS | libc::EAI_SOCKTYPE)) => Errno::EINVAL,
            Self::Name(_) => Errno::ENOENT,
        }
    }
}

/// One entry, preceded by its AF_IB form if ibacm gave a route.
pub fn look_up(
    node: Option<&CStr>,
    service: Option<&CStr>,
    hints: Option<&AddrInfo>,
) -> std::result::Result<Vec<AddrInfo>, LookupError> {
    let no_hints = AddrInfo::default();
    let wanted = hints.map(name_kind);
    let hints = hints.unwrap_or(&no_hints);
    let mut entry = if node.is_some() || service.is_some() {
        let (address, kind) = net::look_up(node, service, wanted).map_err(|error| {
            let cause = Errno::last();
            let [node, service] = [node, service].map(|name| Text(name.unwrap_or(c"").to_bytes()));
            warning!("cannot look up \"{node}\", service \"{service}\": {error}; check the names");
            if error.0 == libc::EAI_SYSTEM { cause.into() } else { LookupError::Name(error) }
        })?;
        named_entry(address, kind, hints)?
    } else {
        AddrInfo { route: Vec::new(), connect_data: Vec::new(), ..*hints }
    };
    entry.source = entry.source.or(hints.source);

    if entry.flags & RAI_PASSIVE == 0 {
        add_route(&mut entry, hints)?;
    }
    let native = entry.route.first().map(|first| native_entry(&entry, &first.path)).transpose()?;
    Ok(heap::collect(native.into_iter().chain([entry]))?)
}

/// What to ask libc for, given the program's hints.
fn name_kind(hints: &AddrInfo) -> NameKind {
    let flag = |ours, libc| if hints.flags & ours == 0 { 0 } else { libc };
    let socket_type = match hints.qp_type.cast_unsigned() {
        IBV_QPT_RC | IBV_QPT_UC | IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => libc::SOCK_STREAM,
        IBV_QPT_UD => libc::SOCK_DGRAM,
        _ => 0,
    };
    NameKind {
        flags: flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
        family: if hints.family == AF_IB { libc::AF_UNSPEC } else { hints.family },
        socket_type,
        protocol: match hints.port_space.cast_unsigned() {
            RDMA_PS_TCP => libc::IPPROTO_TCP,
            RDMA_PS_UDP | RDMA_PS_IPOIB => libc::IPPROTO_UDP,
            _ => 0,
        },
    }
}

fn named_entry(found: Address, kind: NameKind, hints: &AddrInfo) -> Result<AddrInfo> {
    let (usual_type, usual_space) = match kind.socket_type {
        libc::SOCK_STREAM => (IBV_QPT_RC, RDMA_PS_TCP),
        libc::SOCK_DGRAM => (IBV_QPT_UD, RDMA_PS_UDP),
        _ => (0, 0),
    };
    let hinted_or = |hint: c_int, usual: u32| if hint == 0 { usual.cast_signed() } else { hint };
    let port_space = hinted_or(hints.port_space, usual_space);

    // A GID is written like an IPv6 address.
    let literal = RAI_FAMILY | RAI_NUMERICHOST;
    let address = if hints.family == AF_IB && hints.flags & literal == literal {
        let gid = found.as_ipv6().ok_or(Errno::EINVAL)?;
        Address::from_ib(sockaddr_ib {
            sib_flowinfo: gid.sin6_flowinfo,
            sib_scope_id: gid.sin6_scope_id.into(),
            ..ib_service(gid.sin6_addr, 0xFFFF, port_space, found.port())
        })
    } else {
        found
    };

    let passive = kind.flags & libc::AI_PASSIVE != 0;
    Ok(AddrInfo {
        flags: if passive { RAI_PASSIVE } else { 0 },
        family: address.family(),
        qp_type: hinted_or(hints.qp_type, usual_type),
        port_space,
        source: passive.then_some(address),
        destination: (!passive).then_some(address),
        ..AddrInfo::default()
    })
}

fn add_route(entry: &mut AddrInfo, hints: &AddrInfo) -> Result<()> {
    let known = hints.route.first().map(|hint| hint.path);
    let mut query = daemon::query(entry.source, entry.destination, known);
    query.cached_only = hints.flags & (RAI_NUMERICHOST | RAI_NOROUTE) != 0;
    if let Some(answer) = daemon::ask(&query, TIMEOUT) {
        entry.source = entry.source.or(answer.source.map(|ip| Address::from_ip(ip, 0)));
        entry.route = heap::collect(answer.paths().iter().copied())?;
    }
    Ok(())
}

/// The same connection in InfiniBand addresses, which needs no IP resolution.
fn native_entry(entry: &AddrInfo, path: &ibv_path_record) -> Result<AddrInfo> {
    let end = |gid: ibv_gid, address: Option<Address>| {
        let port = address.map_or(0, |address| address.port());
        Some(Address::from_ib(sockaddr_ib {
            sib_flowinfo: path::flow_label(path).to_be(),
            ..ib_service(gid.raw, path.pkey, entry.port_space, port)
        }))
    };
    let header = (entry.family != AF_IB).then(|| ip_header(entry));
    Ok(AddrInfo {
        family: AF_IB,
        source: end(path.sgid, entry.source),
        destination: end(path.dgid, entry.destination),
        route: heap::collect(entry.route.iter().copied())?,
        connect_data: heap::collect(header.into_iter().flatten())?,
        ..*entry
    })
}

/// The header by which a listener on an IP address knows a request (IBTA annex A11).
/// The kernel adds it itself only when the client's addresses are IP.
fn ip_header(entry: &AddrInfo) -> impl Iterator<Item = u8> {
    let version: u8 = if entry.family == libc::AF_INET { 4 } else { 6 };
    let [source, destination] = [entry.source, entry.destination].map(|address| {
        match address.and_then(|address| address.ip()) {
            Some(IpAddr::V4(ip)) => ip.to_ipv6_compatible().octets(),
            Some(IpAddr::V6(ip)) => ip.octets(),
            None => [0; 16],
        }
    });
    [0, version << 4, 0, 0].into_iter().chain(source).chain(destination)
}
