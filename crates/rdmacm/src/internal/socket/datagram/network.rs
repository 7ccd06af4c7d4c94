//! Which way each datagram travels: by UDP, or from QP to QP.

use std::collections::HashMap;
use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::log::info;
use os::{heap, net};
use proto::address::Address;
use proto::datagram::{self, BUFFER, Header, Introduction};

use super::endpoint::Endpoint;
use super::path::Path;
use super::receive_queue::ReceiveQueue;
use crate::internal::socket::reactor::{Handle, Lane, SharedId, SocketId};

/// The reactor knows the UDP socket by this, and each endpoint by the place of its address.
pub const UDP_INDEX: u16 = u16::MAX;
/// Peers beyond these are served by UDP alone.
const MAX_PEERS: usize = 4096;
/// A QP does not say when it is gone, so after this long a peer is asked by UDP again.
const PEER_QP_TTL: Duration = Duration::from_secs(2);
/// So many UDP packets are taken before other sockets get a turn.
const UDP_BATCH: usize = 256;
/// Room for the largest datagram behind any header, and to see that one is larger.
const PACKET: usize = BUFFER + 28;

/// What the network needs of its socket.
pub struct Context<'a> {
    pub owner: Handle,
    pub family: c_int,
    pub udp: &'a net::Socket,
    /// The size of the receive buffer.
    pub receive_limit: usize,
}

pub enum Sent {
    Done,
    /// Nothing was sent. The endpoint for this local address is to be made first.
    NeedsEndpoint(Address),
}

pub enum Route {
    Unknown,
    /// A worker is to resolve it.
    Wanted,
    Resolving(SocketId),
    Known(Path),
    Impossible,
}

/// A local address that has been used.
struct Source {
    address: Address,
    /// None where it has no working device, and while it is wanted.
    endpoint: Option<Endpoint>,
    is_wanted: bool,
}

struct Peer {
    /// Our address toward it, and the place of that address in `sources`.
    source: IpAddr,
    endpoint: usize,
    address: Address,
    route: Route,
    /// Its QP, and when it last said so.
    introduced: Option<(u32, Instant)>,
    /// Its last datagram came to our QP, so none can be waiting in the UDP socket.
    uses_qp: bool,
    /// It is to be told our QP, once that is made.
    awaits_answer: bool,
}

#[derive(Default)]
pub struct Network {
    sources: Vec<Source>,
    peers: HashMap<SocketAddr, Peer>,
    /// The peers whose route is wanted.
    unrouted: Vec<Address>,
    local_port: Option<u16>,
    last_sweep: Option<Instant>,
}

fn packet<'a>(buffer: &'a mut [u8; PACKET], header: &Header, payload: &[u8]) -> Result<&'a [u8]> {
    let header = header.bytes();
    let packet = buffer.get_mut(..header.len() + payload.len()).ok_or(Errno::EMSGSIZE)?;
    let (front, back) = packet.split_at_mut(header.len());
    front.copy_from_slice(header);
    back.copy_from_slice(payload);
    Ok(packet)
}

impl Network {
    pub fn has_endpoints(&self) -> bool {
        !self.sources.is_empty()
    }

    fn working(&self) -> impl Iterator<Item = &Endpoint> {
        self.sources.iter().filter_map(|source| source.endpoint.as_ref())
    }

    pub fn has_room(&self) -> bool {
        self.working().all(Endpoint::has_room)
    }

    pub fn forget_local_port(&mut self) {
        self.local_port = None;
    }

    /// EAGAIN while the QP's send queue is full.
    pub fn send(&mut self, context: &Context<'_>, to: &Address, payload: &[u8]) -> Result<Sent> {
        if let Some(peer) = to.socket_addr().and_then(|key| self.peers.get(&key))
            && let (Route::Known(path), Some((qp @ 1.., since))) = (&peer.route, peer.introduced)
            && let Some(Source { endpoint: Some(endpoint), .. }) =
                self.sources.get_mut(peer.endpoint)
            && endpoint.takes_this_threads_posts()
            && let Some(header) =
                self.local_port.map(|port| Header::for_qp((peer.source, port).into()))
            && header.bytes().len() + payload.len() <= path.mtu()
            && since.elapsed() < PEER_QP_TTL
        {
            if !endpoint.has_room() {
                return Err(Errno::EAGAIN);
            }
            if endpoint.send(packet(&mut [0; PACKET], &header, payload)?, path.handle(), qp).is_ok()
            {
                return Ok(Sent::Done);
            }
        }
        let at = self.peer(context, to).map(|peer| peer.endpoint);
        if let Some(source) = at.and_then(|at| self.sources.get(at)).filter(|it| it.is_wanted) {
            return Ok(Sent::NeedsEndpoint(source.address));
        }
        self.send_udp(context, to, Some(payload)).map(|()| Sent::Done)
    }

    /// Introduces our QP, with a datagram or in answer to one.
    fn send_udp(
        &mut self,
        context: &Context<'_>,
        to: &Address,
        payload: Option<&[u8]>,
    ) -> Result<()> {
        let any = Address::any(to.family()).ip().ok_or(Errno::EAFNOSUPPORT)?;
        let known = self.peer(context, to).map(|peer| (peer.source, peer.endpoint));
        let endpoint = known.and_then(|(_, at)| self.sources.get(at)?.endpoint.as_ref());
        let introduction = Introduction {
            qp: endpoint.map_or(0, Endpoint::qp_number),
            has_data: payload.is_some(),
        };
        let header = Header::for_udp(known.map_or(any, |(source, _)| source), introduction);
        let mut buffer = [0; PACKET];
        let packet = packet(&mut buffer, &header, payload.unwrap_or(&[]))?;
        match context.udp.send_to(packet, &to.seen_from(context.family)) {
            // The kernel's queue is full, and the datagram is lost as it would be further on.
            Err(Errno::EAGAIN) => {}
            result => result?,
        }
        if self.local_port.is_none() {
            self.local_port = Some(context.udp.local_address()?.port());
        }
        Ok(())
    }

    /// What we know of a peer; `None` if there is no room or no route for it.
    fn peer(&mut self, context: &Context<'_>, address: &Address) -> Option<&mut Peer> {
        let key = address.socket_addr()?;
        if !self.peers.contains_key(&key) {
            self.make_room(context).ok()?;
            let bound = context.udp.local_address().ok()?.unmapped().with_port(0);
            let source =
                if bound.ip()?.is_unspecified() { net::source_for(address).ok()? } else { bound };
            let endpoint = self.source(&source).ok()?;
            let peer = Peer {
                source: source.ip()?,
                endpoint,
                address: *address,
                route: Route::Unknown,
                introduced: None,
                uses_qp: false,
                awaits_answer: false,
            };
            self.peers.insert(key, peer);
        }
        self.peers.get_mut(&key)
    }

    fn make_room(&mut self, context: &Context<'_>) -> Result<()> {
        // An address handle must outlive the sends that use it.
        let may_sweep = self.last_sweep.is_none_or(|it| it.elapsed() >= PEER_QP_TTL)
            && self.working().all(Endpoint::is_idle);
        if self.peers.len() >= MAX_PEERS && may_sweep {
            self.peers.retain(|_, peer| {
                let stays = matches!(peer.route, Route::Wanted)
                    || peer.introduced.is_some_and(|(_, since)| since.elapsed() < PEER_QP_TTL);
                if !stays && matches!(peer.route, Route::Resolving(_) | Route::Known(_)) {
                    context
                        .owner
                        .reactor()
                        .retire(std::mem::replace(&mut peer.route, Route::Unknown));
                }
                stays
            });
            self.last_sweep = Some(Instant::now());
        }
        if self.peers.len() < MAX_PEERS {
            Ok(self.peers.try_reserve(1)?)
        } else {
            Err(Errno::ENOMEM)
        }
    }

    /// Its place in `sources`, which is also its number for the reactor.
    fn source(&mut self, address: &Address) -> Result<usize> {
        if let Some(at) = self.sources.iter().position(|source| source.address == *address) {
            return Ok(at);
        }
        let at = self.sources.len();
        if at >= UDP_INDEX.into() {
            return Err(Errno::ENOMEM);
        }
        heap::push(
            &mut self.sources,
            Source { address: *address, endpoint: None, is_wanted: true },
        )?;
        Ok(at)
    }

    pub fn wanted_source(&self) -> Option<Address> {
        self.sources.iter().find(|source| source.is_wanted).map(|source| source.address)
    }

    /// Takes the endpoint that was made for `address`, unless another thread was quicker.
    pub fn install(
        &mut self,
        context: &Context<'_>,
        address: &Address,
        made: &mut Option<Endpoint>,
    ) {
        let mut sources = self.sources.iter_mut().zip(0..);
        let Some((source, at)) = sources.find(|(it, _)| it.is_wanted && it.address == *address)
        else {
            return;
        };
        source.is_wanted = false;
        source.endpoint = made.take_if(|it| context.owner.watch(it.channel(), at).is_ok());
        let waiting = self.peers.values_mut().filter(|peer| peer.endpoint == usize::from(at));
        let waiting = waiting
            .filter_map(|peer| std::mem::take(&mut peer.awaits_answer).then_some(peer.address));
        for peer in heap::collect(waiting).into_iter().flatten() {
            let _ = self.send_udp(context, &peer, None);
        }
    }

    /// A peer whose route is wanted, with our address toward it if that has a QP.
    pub fn take_unrouted(&mut self) -> Option<(Option<Address>, Address)> {
        // Endpoints come first. Whoever wants a new one has scheduled the socket again.
        if self.wanted_source().is_some() {
            return None;
        }
        let peer = self.unrouted.pop()?;
        let known = peer.socket_addr().and_then(|key| self.peers.get(&key));
        let source = known.and_then(|it| self.sources.get(it.endpoint));
        Some((source.filter(|it| it.endpoint.is_some()).map(|it| it.address), peer))
    }

    pub fn route_of(&mut self, peer: &Address) -> Option<&mut Route> {
        self.peers.get_mut(&peer.socket_addr()?).map(|peer| &mut peer.route)
    }

    pub fn peer_resolved_by(&mut self, id: &SharedId) -> Option<Address> {
        id.destination()
            .filter(|peer| matches!(self.route_of(peer), Some(Route::Resolving(it)) if it.is(id)))
    }

    /// A removed device still takes posts, and completes none.
    pub fn lose_device(&mut self, context: &Context<'_>, id: &SharedId) {
        for source in &mut self.sources {
            if let Some(endpoint) = source.endpoint.take_if(|endpoint| endpoint.has_id(id)) {
                give_up(context, source, endpoint, Errno::ENODEV);
            }
        }
    }

    /// Takes in what the QPs have received and sent.
    pub fn poll(&mut self, context: &Context<'_>, queue: &mut ReceiveQueue) {
        for at in 0..self.sources.len() {
            let Some(source) = self.sources.get_mut(at) else { break };
            let Some(endpoint) = &mut source.endpoint else { continue };
            let mut introductions = Vec::new();
            let polled = endpoint.poll(|packet| {
                on_qp_packet(&mut self.peers, context, queue, packet, &mut introductions)
            });
            if let Err(error) = polled
                && let Some(endpoint) = source.endpoint.take()
            {
                give_up(context, source, endpoint, error);
            }
            self.answer(context, introductions);
        }
    }

    pub fn read_udp(&mut self, context: &Context<'_>, queue: &mut ReceiveQueue) {
        let mut introductions = Vec::new();
        drain_udp(context, queue, &mut introductions);
        self.answer(context, introductions);
    }

    fn answer(&mut self, context: &Context<'_>, introductions: Vec<(Address, Introduction)>) {
        for (from, introduction) in introductions {
            let at = self.peer(context, &from).map(|peer| peer.endpoint);
            let is_early = at.and_then(|at| self.sources.get(at)).is_some_and(|it| it.is_wanted);
            if introduction.has_data && !is_early {
                let _ = self.send_udp(context, &from, None);
            }
            let Some(peer) = from.socket_addr().and_then(|key| self.peers.get_mut(&key)) else {
                continue;
            };
            peer.introduced = Some((introduction.qp, Instant::now()));
            peer.uses_qp &= !introduction.has_data;
            peer.awaits_answer |= introduction.has_data && is_early;
            let needs_route = matches!((&peer.route, introduction.qp), (Route::Unknown, 1..))
                && heap::push(&mut self.unrouted, from).is_ok();
            if needs_route {
                peer.route = Route::Wanted;
            }
            if is_early || needs_route {
                context.owner.schedule(Lane::Setup);
            }
        }
    }

    pub fn on_readable(&mut self, context: &Context<'_>, queue: &mut ReceiveQueue, index: u16) {
        let watch_again = |fd| context.owner.watch_again(fd, index);
        if index == UDP_INDEX {
            let _ = watch_again(context.udp.raw());
        } else if let Some(source) = self.sources.get_mut(usize::from(index))
            && let Some(endpoint) = &mut source.endpoint
            && let Err(error) = endpoint.rearm().and_then(|()| watch_again(endpoint.channel()))
            && let Some(endpoint) = source.endpoint.take()
        {
            give_up(context, source, endpoint, error);
        }
        // What came to a QP was sent before the datagram that falls back to UDP.
        self.poll(context, queue);
        if index == UDP_INDEX {
            self.read_udp(context, queue);
        }
    }
}

fn on_qp_packet(
    peers: &mut HashMap<SocketAddr, Peer>,
    context: &Context<'_>,
    queue: &mut ReceiveQueue,
    packet: &[u8],
    introductions: &mut Vec<(Address, Introduction)>,
) {
    let Some((from, payload)) = datagram::parse_qp(packet) else { return };
    // What this peer sent earlier by UDP comes first.
    let used_qp = peers.get_mut(&from).is_some_and(|it| std::mem::replace(&mut it.uses_qp, true));
    if !used_qp {
        drain_udp(context, queue, introductions);
    }
    if from.is_ipv4() || context.family == libc::AF_INET6 {
        queue.push(Address::from_ip(from.ip(), from.port()), payload, context.receive_limit);
    }
}

fn give_up(context: &Context<'_>, source: &Source, endpoint: Endpoint, error: Errno) {
    info!("datagrams from {} now go by UDP: {error}", source.address);
    context.owner.reactor().retire(endpoint);
}

/// Delivers what waits in the UDP socket, and notes who sent it. Packets without our header go.
fn drain_udp(
    context: &Context<'_>,
    queue: &mut ReceiveQueue,
    introductions: &mut Vec<(Address, Introduction)>,
) {
    let mut buffer = [0; PACKET];
    for _ in 0..UDP_BATCH {
        let (length, from) = match context.udp.receive_from(&mut buffer) {
            Ok((length, from)) => (length, from.unmapped()),
            Err(Errno::EAGAIN) => return,
            Err(error) => return queue.set_error(error),
        };
        let Some((introduction, payload)) = buffer.get(..length).and_then(datagram::parse_udp)
        else {
            continue;
        };
        if from.ip().is_none_or(|ip| payload.len() > datagram::max_payload(ip)) {
            continue;
        }
        if introduction.has_data {
            queue.push(from, payload, context.receive_limit);
        }
        if introductions.last() != Some(&(from, introduction)) {
            let _ = heap::push(introductions, (from, introduction));
        }
    }
}
