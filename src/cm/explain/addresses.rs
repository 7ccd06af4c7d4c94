//! Binding, listening and resolving.

use super::deviceless::{Deviceless, is_foreign, is_loopback};
use super::{OWN_CHANNEL, refused_command, remedy};
use crate::cm::id::Id;
use abi::Errno;
use abi::verbs::IBV_PORT_ACTIVE;
use os::log::{investigate, warning};
use os::net;
use proto::address::Address;

const PORT_IN_USE: &str = "the RDMA port is in use; \"rdma resource show cm_id\" says by whom";

fn lacks_device(address: &Address, error: Errno) -> bool {
    error == Errno::ENODEV || error == Errno::EADDRNOTAVAIL && is_foreign(address)
}

pub fn unbound(id: &Id, address: &Address, error: Errno) {
    investigate(|| {
        let failure = format_args!("{id}: cannot bind {address}");
        match error {
            _ if lacks_device(address, error) => {
                warning!("{failure}: {}", Deviceless::chosen(*address))
            }
            Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => warning!("{failure}: {PORT_IN_USE}"),
            Errno::EACCES if (1..1024).contains(&address.port()) => warning!(
                "{failure}: a port below 1024 needs CAP_NET_BIND_SERVICE; choose a higher one"
            ),
            Errno::EACCES => warning!("{failure}: {OWN_CHANNEL}"),
            Errno::EINVAL => warning!(
                "{failure}: {error}; bind an id once, and give a link-local address its scope"
            ),
            _ => warning!("{failure}: {error}; {}", remedy(error)),
        }
    });
}

pub fn not_listening(id: &Id, error: Errno) {
    match error {
        Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => warning!("{id}: cannot listen: {PORT_IN_USE}"),
        _ => refused_command(id, "listen", "an id that is only bound", error),
    }
}

/// The kernel takes a loopback address for the wildcard, but gives loopback no device.
pub fn listening(id: &Id) {
    investigate(|| {
        if let Some(address) = id.source().filter(is_loopback) {
            warning!(
                "{id}: over RoCE nobody can reach this listener at that address, yet it is open at every other: {}",
                Deviceless::chosen(address)
            );
        }
    });
}

fn port_is_down(id: &Id) -> bool {
    let port = id.public.verbs().get().map(|verbs| verbs.query_port(id.public.port_num().get()));
    port.is_some_and(|port| port.is_ok_and(|port| port.state < IBV_PORT_ACTIVE))
}

/// The local end of a connection to `peer`, if it is what lacks a device.
fn deviceless_end(source: Option<&Address>, peer: &Address) -> Option<Deviceless> {
    let chosen = source.filter(|source| source.ip().is_some_and(|ip| !ip.is_unspecified()));
    let chosen = Some(peer).filter(|peer| is_loopback(peer)).or(chosen);
    let routed = net::source_for(peer).ok();
    let address = chosen.copied().or(routed)?;
    Some(Deviceless { address, is_routed: routed.is_some_and(|it| it.ip() == address.ip()) })
}

pub fn unresolved(id: &Id, source: Option<&Address>, peer: &Address, error: Errno) {
    investigate(|| {
        let failure = format_args!("{id}: cannot resolve {peer}");
        match (error, deviceless_end(source, peer)) {
            _ if port_is_down(id) => {
                warning!("{failure}: the port is down; try again when it is up")
            }
            (_, Some(local)) if lacks_device(&local.address, error) => {
                warning!("{failure}: {local}")
            }
            (Errno::EADDRINUSE | Errno::EADDRNOTAVAIL, _) => {
                warning!("{failure}: at this end, {PORT_IN_USE}")
            }
            (Errno::ETIMEDOUT, _) => warning!(
                "{failure}: no neighbour answered; check the address, and that it answers ping"
            ),
            _ if error.is_shortage() => warning!("{failure}: {error}; {}", remedy(error)),
            _ => warning!("{failure}: {error}; check the address and the route to it"),
        }
    });
}

pub fn unrouted(id: &Id, error: Errno) {
    // The kernel takes a wildcard peer for loopback, and then only the source shows it.
    investigate(|| match [id.destination(), id.source()].into_iter().flatten().find(is_loopback) {
        Some(end) if error == Errno::ENODEV => {
            warning!("{id}: no route: {}", Deviceless::chosen(end))
        }
        _ if error.is_shortage() => warning!("{id}: no route: {error}; {}", remedy(error)),
        _ if error == Errno::EINVAL => warning!(
            "{id}: no route: {error}; resolve it once, after the address, with a time-out above 0"
        ),
        _ => warning!(
            "{id}: no route: {error}; check that the port is up and, on InfiniBand, that a subnet manager runs"
        ),
    });
}
