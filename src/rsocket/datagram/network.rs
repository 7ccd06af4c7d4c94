//! Which way each datagram travels: by UDP, or from QP to QP.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::Datagram;
use super::endpoint::Endpoint;
use super::path::Path;
use crate::cm::id::Id;
use crate::rsocket::service::{Lane, SocketId};
use crate::rsocket::socket::Socket;
use abi::{Errno, Result};
use proto::address::Address;
use proto::datagram::{self, BUFFER, Header, Introduction};

use os::log::info;
use os::{heap, net};

/// Peers beyond these are served by UDP alone.
const MAX_PEERS: usize = 4096;
/// A QP does not say when it is gone, so after this long a peer is asked by UDP again.
const TRUST: Duration = Duration::from_secs(2);
/// So many UDP packets are taken before other sockets get a turn.
const TURN: usize = 256;
/// Room for the largest datagram behind any header, and to see that one is larger.
const PACKET: usize = BUFFER + 28;

pub enum Arrival<'a> {
    Datagram(Address, &'a [u8]),
    Error(Errno),
}

pub struct Context<'a> {
    pub socket: &'a Socket,
    pub udp: &'a net::Socket,
    pub arrive: &'a mut dyn FnMut(Arrival<'_>),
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

fn packet<'a>(buffer: &'a mut [u8; PACKET], header: &Header, payload: &[u8]) -> &'a [u8] {
    use std::io::Write;
    let length = [header.bytes(), payload].iter().fold(0, |length, part| {
        length + buffer.get_mut(length..).unwrap_or_default().write(part).unwrap_or(0)
    });
    buffer.get(..length).unwrap_or_default()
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
    pub fn send(
        &mut self,
        context: &mut Context<'_>,
        to: &Address,
        payload: &[u8],
    ) -> Result<Sent> {
        if let Some(peer) = to.socket_addr().and_then(|key| self.peers.get(&key))
            && let (Route::Known(path), Some((qp @ 1.., since))) = (&peer.route, peer.introduced)
            && let Some(Source { endpoint: Some(endpoint), .. }) =
                self.sources.get_mut(peer.endpoint)
            && endpoint.takes_this_threads_posts()
            && let Some(header) =
                self.local_port.map(|port| Header::for_qp((peer.source, port).into()))
            && header.bytes().len() + payload.len() <= path.mtu
            && since.elapsed() < TRUST
        {
            if !endpoint.has_room() {
                return Err(Errno::EAGAIN);
            }
            if endpoint
                .send(packet(&mut [0; PACKET], &header, payload), path.handle.handle(), qp)
                .is_ok()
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
        let packet = packet(&mut buffer, &header, payload.unwrap_or_default());
        match context.udp.send_to(packet, &to.seen_from(context.socket.family)) {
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
        let may_sweep = self.last_sweep.is_none_or(|it| it.elapsed() >= TRUST)
            && self.working().all(Endpoint::is_idle);
        if self.peers.len() >= MAX_PEERS && may_sweep {
            self.peers.retain(|_, peer| {
                let stays = matches!(peer.route, Route::Wanted)
                    || peer.introduced.is_some_and(|(_, since)| since.elapsed() < TRUST);
                if !stays && matches!(peer.route, Route::Resolving(_) | Route::Known(_)) {
                    context
                        .socket
                        .service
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
        if at >= Datagram::UDP_SOURCE.into() {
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
        let socket = context.socket;
        source.is_wanted = false;
        source.endpoint =
            made.take_if(|it| socket.service.watch(it.completions.fd(), socket.token, at).is_ok());
        let waiting = self.peers.values_mut().filter(|peer| peer.endpoint == usize::from(at));
        let waiting = waiting
            .filter_map(|peer| std::mem::take(&mut peer.awaits_answer).then_some(peer.address));
        for peer in heap::collect(waiting).into_iter().flatten() {
            let _ = self.send_udp(context, &peer, None);
        }
    }

    /// A peer whose route is wanted, with our address toward it if that has a QP.
    pub fn take_unrouted(&mut self) -> Option<(Option<Address>, Address)> {
        // One that has come meanwhile has asked for another turn.
        self.wanted_source().is_none().then_some(())?;
        let peer = self.unrouted.pop()?;
        let known = peer.socket_addr().and_then(|key| self.peers.get(&key));
        let source = known.and_then(|it| self.sources.get(it.endpoint));
        Some((source.filter(|it| it.endpoint.is_some()).map(|it| it.address), peer))
    }

    pub fn route_of(&mut self, peer: &Address) -> Option<&mut Route> {
        self.peers.get_mut(&peer.socket_addr()?).map(|peer| &mut peer.route)
    }

    pub fn peer_resolved_by(&mut self, id: &Id) -> Option<Address> {
        id.destination()
            .filter(|peer| matches!(self.route_of(peer), Some(Route::Resolving(it)) if it.is(id)))
    }

    /// A removed device still takes posts, and completes none.
    pub fn lose_device(&mut self, context: &mut Context<'_>, id: &Id) {
        self.poll(context);
        for source in &mut self.sources {
            if let Some(endpoint) = source.endpoint.take_if(|endpoint| endpoint.id.is(id)) {
                give_up(context, source, endpoint, Errno::ENODEV);
            }
        }
    }

    /// Takes in what the QPs have received and sent.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        for at in 0..self.sources.len() {
            // It is taken out meanwhile, because a delivery may have to read the UDP socket.
            let Some(mut endpoint) = self.sources.get_mut(at).and_then(|it| it.endpoint.take())
            else {
                continue;
            };
            let mut introductions = Vec::new();
            let mut polled = Ok(true);
            for _ in 0..endpoint.completions.polls_to_empty() {
                polled =
                    endpoint.poll(|packet| self.on_qp_packet(context, packet, &mut introductions));
                if polled != Ok(true) {
                    break;
                }
            }
            match (self.sources.get_mut(at), polled) {
                (Some(source), Ok(_)) => source.endpoint = Some(endpoint),
                (Some(source), Err(error)) => give_up(context, source, endpoint, error),
                (None, _) => {}
            }
            self.answer(context, introductions);
        }
    }

    fn on_qp_packet(
        &mut self,
        context: &mut Context<'_>,
        packet: &[u8],
        introductions: &mut Vec<(Address, Introduction)>,
    ) {
        let Some((from, payload)) = datagram::parse_qp(packet) else { return };
        // What this peer sent earlier by UDP comes first.
        if self.peers.get(&from).is_none_or(|peer| !peer.uses_qp) {
            drain_udp(context, introductions);
            if let Some(peer) = self.peers.get_mut(&from) {
                peer.uses_qp = true;
            }
        }
        if from.is_ipv4() || context.socket.family == libc::AF_INET6 {
            (context.arrive)(Arrival::Datagram(Address::from_ip(from.ip(), from.port()), payload));
        }
    }

    pub fn read_udp(&mut self, context: &mut Context<'_>) {
        let mut introductions = Vec::new();
        drain_udp(context, &mut introductions);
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
                context.socket.service.schedule(context.socket.token, Lane::Setup);
            }
        }
    }

    pub fn on_readable(&mut self, context: &mut Context<'_>, number: u16) {
        let socket = context.socket;
        let watch_again = |fd| socket.service.watch_again(fd, socket.token, number);
        if number == Datagram::UDP_SOURCE {
            let _ = watch_again(context.udp.raw());
        } else if let Some(source) = self.sources.get_mut(usize::from(number))
            && let Some(Endpoint { completions, .. }) = &mut source.endpoint
            && let Err(error) = completions
                .take_event()
                .and_then(|()| completions.arm())
                .and_then(|()| watch_again(completions.fd()))
            && let Some(endpoint) = source.endpoint.take()
        {
            give_up(context, source, endpoint, error);
        }
        // What came to a QP was sent before the datagram that falls back to UDP.
        self.poll(context);
        if number == Datagram::UDP_SOURCE {
            self.read_udp(context);
        }
    }
}

fn give_up(context: &Context<'_>, source: &Source, endpoint: Endpoint, error: Errno) {
    info!("datagrams from {} now go by UDP: {error}", source.address);
    context.socket.service.retire(endpoint);
}

/// Delivers what waits in the UDP socket, and notes who sent it. Packets without our header go.
fn drain_udp(context: &mut Context<'_>, introductions: &mut Vec<(Address, Introduction)>) {
    let mut buffer = [0; PACKET];
    for _ in 0..TURN {
        let (length, from) = match context.udp.receive_from(&mut buffer) {
            Ok((length, from)) => (length, from.unmapped()),
            Err(Errno::EAGAIN) => return,
            Err(error) => return (context.arrive)(Arrival::Error(error)),
        };
        let Some((introduction, payload)) = buffer.get(..length).and_then(datagram::parse_udp)
        else {
            continue;
        };
        if from.ip().is_none_or(|ip| payload.len() > datagram::max_payload(ip)) {
            continue;
        }
        if introduction.has_data {
            (context.arrive)(Arrival::Datagram(from, payload));
        }
        if introductions.last() != Some(&(from, introduction)) {
            let _ = heap::push(introductions, (from, introduction));
        }
    }
}
