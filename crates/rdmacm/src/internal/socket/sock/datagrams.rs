//! Sending and receiving datagrams, and making their QPs and routes without the socket's lock.

use std::ffi::c_int;

use abi::cma::*;
use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::log::info;
use proto::address::Address;
use proto::datagram::{BUFFER, max_payload};

use super::state::Sock;
use super::wait::{Blocking, Side, Wait};
use crate::internal::cm::Event;
use crate::internal::socket::datagram::{Endpoint, Network, Path, Received, Route, Sent};
use crate::internal::socket::reactor::{SharedId, SocketId};
use crate::internal::socket::readiness::Events;

const RESOLVE_TIMEOUT_MS: u32 = 2000;

pub fn connect(sock: &Sock, address: &Address) -> Result<()> {
    let mut locked = sock.lock();
    let (datagram, context) = locked.datagram()?;
    datagram.connect(&context, address)
}

/// A cancellation point, as is the next.
pub fn send(
    sock: &Sock,
    data: &mut SendBuffers<'_>,
    flags: c_int,
    to: Option<&Address>,
) -> Result<usize> {
    if flags & libc::MSG_MORE != 0 {
        return Err(Errno::EOPNOTSUPP);
    }
    let to = to.map(|to| checked_peer(sock, to)).transpose()?;
    let (mut buffer, length) = ([0; BUFFER], data.remaining());
    data.read(&mut buffer);
    let mut wait = Wait::new(Side::Send, Blocking::from_flags(flags));
    loop {
        let mut locked = sock.lock();
        let (datagram, context) = locked.datagram()?;
        datagram.poll(&context);
        let to = to.or(datagram.peer()).ok_or(Errno::EDESTADDRREQ)?;
        let fits = to.ip().is_some_and(|ip| length <= max_payload(ip));
        let payload = buffer.get(..length).filter(|_| fits).ok_or(Errno::EMSGSIZE)?;
        match datagram.send(&context, &to, payload) {
            Ok(Sent::Done) => return Ok(length),
            Ok(Sent::NeedsEndpoint(source)) => {
                // The first datagram must name our QP, so this thread waits for it.
                drop(locked);
                sock.reactor().command(|| {
                    make_endpoint(sock, &source);
                    Ok(())
                })?;
            }
            Err(Errno::EAGAIN) => drop(wait.sleep(locked)?),
            Err(error) => return Err(error),
        }
    }
}

pub fn receive(sock: &Sock, room: &mut ReceiveBuffers<'_>, flags: c_int) -> Result<Received> {
    let blocking = Blocking::from_flags(flags);
    let (mut wait, mut has_read_udp) = (Wait::new(Side::Receive, blocking), false);
    loop {
        let mut locked = sock.lock();
        let (datagram, context) = locked.datagram()?;
        datagram.poll(&context);
        if !datagram.events().contains(Events::IN) && !has_read_udp {
            has_read_udp = true;
            datagram.read_udp(&context);
        }
        if let Some(received) = datagram.receive(room, flags, sock.family())? {
            return Ok(received);
        }
        if datagram.is_read_shut() && blocking.may_wait(&locked) {
            return Ok(Received::default());
        }
        wait.sleep(locked)?;
    }
}

/// An IPv6 socket also takes plain IPv4 addresses for its peers.
fn checked_peer(sock: &Sock, address: &Address) -> Result<Address> {
    let is_whole = address.length() >= Address::any(libc::AF_INET).length();
    sock.checked(&if is_whole { address.seen_from(sock.family()) } else { *address })
}

/// For a worker, or within a command.
fn make_endpoint(sock: &Sock, source: &Address) {
    let sizes = sock.lock().options().sizes;
    let made = sock.reactor().retrying(|| Endpoint::new(sock.handle(), source, sizes));
    if let Err(error) = &made {
        info!("datagrams from {source} go by UDP: {error}");
    }
    // One that is not taken is dropped after the lock.
    let mut endpoint = made.ok();
    if let Ok((datagram, context)) = sock.lock().datagram() {
        datagram.network().install(&context, source, &mut endpoint);
    }
}

/// For a worker. Until it is done, datagrams go by UDP.
pub fn maintain(sock: &Sock) {
    while let Some(source) = with_network(sock, |network| network.wanted_source()) {
        make_endpoint(sock, &source);
    }
    while let Some((source, peer)) = with_network(sock, Network::take_unrouted) {
        let id = source.and_then(|source| resolve(sock, &source, &peer).ok());
        set_route(sock, &peer, id.map_or(Route::Impossible, Route::Resolving));
    }
}

fn resolve(sock: &Sock, source: &Address, peer: &Address) -> Result<SocketId> {
    let id = sock.handle().create_id(RDMA_PS_UDP)?;
    let tos = sock.lock().options().tos;
    if let Some(tos) = tos {
        id.set_tos(tos)?;
    }
    id.resolve_addr(Some(source), peer, RESOLVE_TIMEOUT_MS)?;
    Ok(id)
}

pub fn on_event(sock: &Sock, id: &SharedId, event: &Event<'_>) {
    if event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL
        && let Ok((datagram, context)) = sock.lock().datagram()
    {
        datagram.on_device_removal(&context, id);
    }
    let Some(peer) = with_network(sock, |network| network.peer_resolved_by(id)) else { return };
    let route = match event.kind {
        _ if event.is_neighbour_change => return,
        RDMA_CM_EVENT_ADDR_RESOLVED if id.resolve_route(&[], RESOLVE_TIMEOUT_MS).is_ok() => return,
        RDMA_CM_EVENT_ROUTE_RESOLVED => match Path::new(id) {
            Ok(path) => Route::Known(path),
            Err(error) => {
                info!("datagrams to {peer} go by UDP: {error}");
                Route::Impossible
            }
        },
        _ => Route::Impossible,
    };
    set_route(sock, &peer, route);
}

/// The route that it replaces is dropped here, after the lock.
fn set_route(sock: &Sock, peer: &Address, mut route: Route) {
    with_network(sock, |network| network.route_of(peer).map(|it| std::mem::swap(it, &mut route)));
}

fn with_network<R>(sock: &Sock, act: impl FnOnce(&mut Network) -> Option<R>) -> Option<R> {
    act(sock.lock().datagram().ok()?.0.network())
}
