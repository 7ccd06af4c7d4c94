//! Which way each datagram travels: by UDP, or from QP to QP.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::Datagram;
use super::endpoint::Endpoint;
use crate::abi::cma::*;
use crate::abi::verbs::ibv_ah;
use crate::abi::{Errno, Result};
use crate::cm::event::Event;
use crate::cm::id::Tentative;
use crate::proto::address::Address;
use crate::proto::datagram::{self, BUFFER, Header, Introduction};
use crate::rsocket::options::Options;
use crate::rsocket::socket::Socket;
use crate::rsocket::stream::set_tos;
use crate::sys::fd::Fd;
use crate::sys::log::info;
use crate::sys::memory::Owned;
use crate::sys::{heap, net};

/// Peers beyond these are served by UDP alone.
const MAX_PEERS: usize = 4096;
/// A QP does not say when it is gone, so after this long a peer is asked by UDP again.
const TRUST: Duration = Duration::from_secs(2);
const RESOLVE_TIMEOUT_MS: u32 = 2000;
/// So many packets, or batches of them, are taken before other sockets get a turn.
const TURN: usize = 256;
/// Room for the largest datagram behind any header, and to see that one is larger.
const PACKET: usize = BUFFER + 28;

pub enum Arrival<'a> {
    Datagram(Address, &'a [u8]),
    Error(Errno),
}

pub struct Context<'a> {
    pub socket: &'a Socket,
    pub udp: &'a Fd,
    pub options: &'a Options,
    pub arrive: &'a mut dyn FnMut(Arrival<'_>),
}

enum Route {
    Unknown,
    Resolving(Tentative),
    /// With the path's MTU.
    Known(Owned<ibv_ah>, usize),
    Impossible,
}

struct Peer {
    /// Our address toward it, and the place of that address in `endpoints`.
    source: IpAddr,
    endpoint: usize,
    route: Route,
    /// Its QP, and when it last said so.
    introduced: Option<(u32, Instant)>,
    /// Its last datagram came to our QP, so none can be waiting in the UDP socket.
    uses_qp: bool,
}

#[derive(Default)]
pub struct Network {
    /// One for each local address used; `None` where it has no working device.
    endpoints: Vec<(Address, Option<Endpoint>)>,
    peers: HashMap<SocketAddr, Peer>,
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
        !self.endpoints.is_empty()
    }

    fn working(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().filter_map(|(_, endpoint)| endpoint.as_ref())
    }

    pub fn has_room(&self) -> bool {
        self.working().all(Endpoint::has_room)
    }

    pub fn forget_local_port(&mut self) {
        self.local_port = None;
    }

    /// EAGAIN while the QP's send queue is full.
    pub fn send(&mut self, context: &mut Context<'_>, to: &Address, payload: &[u8]) -> Result<()> {
        if let Some(peer) = to.socket_addr().and_then(|key| self.peers.get(&key))
            && let (Route::Known(handle, mtu), Some((qp @ 1.., since))) =
                (&peer.route, peer.introduced)
            && let Some((_, Some(endpoint))) = self.endpoints.get_mut(peer.endpoint)
            && let Some(header) =
                self.local_port.map(|port| Header::for_qp((peer.source, port).into()))
            && header.bytes().len() + payload.len() <= *mtu
            && since.elapsed() < TRUST
        {
            if !endpoint.has_room() {
                return Err(Errno::EAGAIN);
            }
            if endpoint
                .send(packet(&mut [0; PACKET], &header, payload), handle.handle(), qp)
                .is_ok()
            {
                return Ok(());
            }
        }
        self.send_udp(context, to, Some(payload))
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
        let endpoint = known.and_then(|(_, at)| self.endpoints.get(at)?.1.as_ref());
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
            self.make_room().ok()?;
            let bound = context.udp.local_address().ok()?.unmapped().with_port(0);
            let source =
                if bound.ip()?.is_unspecified() { net::source_for(address).ok()? } else { bound };
            let endpoint = self.endpoint(context, &source).ok()?;
            let peer = Peer {
                source: source.ip()?,
                endpoint,
                route: Route::Unknown,
                introduced: None,
                uses_qp: false,
            };
            self.peers.insert(key, peer);
        }
        self.peers.get_mut(&key)
    }

    fn make_room(&mut self) -> Result<()> {
        // An address handle must outlive the sends that use it.
        let may_sweep = self.last_sweep.is_none_or(|it| it.elapsed() >= TRUST)
            && self.working().all(Endpoint::is_idle);
        if self.peers.len() >= MAX_PEERS && may_sweep {
            self.peers.retain(|_, peer| {
                peer.introduced.is_some_and(|(_, since)| since.elapsed() < TRUST)
            });
            self.last_sweep = Some(Instant::now());
        }
        if self.peers.len() < MAX_PEERS {
            Ok(self.peers.try_reserve(1)?)
        } else {
            Err(Errno::ENOMEM)
        }
    }

    fn endpoint(&mut self, context: &Context<'_>, source: &Address) -> Result<usize> {
        if let Some(at) = self.endpoints.iter().position(|(address, _)| address == source) {
            return Ok(at);
        }
        let (socket, at) = (context.socket, self.endpoints.len());
        let number =
            u16::try_from(at).ok().filter(|&it| it != Datagram::UDP_SOURCE).ok_or(Errno::ENOMEM)?;
        let endpoint = Endpoint::new(socket, source, context.options.sizes)
            .and_then(|it| {
                socket.service.watch(it.completions.fd(), socket.token, number).map(|()| it)
            })
            .inspect_err(|error| info!("datagrams from {source} go by UDP: {error}"));
        heap::push(&mut self.endpoints, (*source, endpoint.ok())).map(|()| at)
    }

    /// Takes in what the QPs have received and sent.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        for at in 0..self.endpoints.len() {
            // It is taken out meanwhile, because a delivery may have to read the UDP socket.
            let Some(mut endpoint) = self.endpoints.get_mut(at).and_then(|it| it.1.take()) else {
                continue;
            };
            let mut introductions = Vec::new();
            let mut polled = Ok(true);
            for _ in 0..TURN {
                polled =
                    endpoint.poll(|packet| self.on_qp_packet(context, packet, &mut introductions));
                if polled != Ok(true) {
                    break;
                }
            }
            if let Some(place) = self.endpoints.get_mut(at) {
                polled
                    .inspect_err(|error| info!("datagrams from {} now go by UDP: {error}", place.0))
                    .ok();
                place.1 = polled.is_ok().then_some(endpoint);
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
            if introduction.has_data {
                let _ = self.send_udp(context, &from, None);
            }
            let Some(at) = self.peer(context, &from).map(|peer| peer.endpoint) else { continue };
            let source = self.endpoints.get(at).filter(|it| it.1.is_some()).map(|it| it.0);
            let Some(peer) = self.peer(context, &from) else { continue };
            peer.introduced = Some((introduction.qp, Instant::now()));
            peer.uses_qp &= !introduction.has_data;
            if let (Route::Unknown, Some(source), 1..) = (&peer.route, source, introduction.qp) {
                peer.route =
                    resolve(context, &source, &from).map_or(Route::Impossible, Route::Resolving);
            }
        }
    }

    pub fn on_readable(&mut self, context: &mut Context<'_>, source: u16) {
        let socket = context.socket;
        let fd = match self.endpoints.get_mut(usize::from(source)) {
            Some((_, Some(endpoint))) => {
                let completions = &mut endpoint.completions;
                completions
                    .take_event()
                    .and_then(|()| completions.arm())
                    .ok()
                    .map(|()| completions.fd())
            }
            _ => (source == Datagram::UDP_SOURCE).then(|| context.udp.raw()),
        };
        fd.map(|fd| socket.service.watch_again(fd, socket.token, source));
        // What came to a QP was sent before the datagram that falls back to UDP.
        self.poll(context);
        if source == Datagram::UDP_SOURCE {
            self.read_udp(context);
        }
    }

    pub fn on_route_event(&mut self, event: &Event) {
        let key = event.id.destination().and_then(|address| address.socket_addr());
        let Some(peer) = key.and_then(|key| self.peers.get_mut(&key)) else { return };
        let Route::Resolving(id) = &peer.route else { return };
        let endpoint = self.endpoints.get(peer.endpoint).and_then(|it| it.1.as_ref());
        peer.route = match (event.kind, endpoint) {
            _ if id.uid() != event.id.uid() => return,
            (RDMA_CM_EVENT_ADDR_RESOLVED, _) if id.resolve_route(RESOLVE_TIMEOUT_MS).is_ok() => {
                return;
            }
            (RDMA_CM_EVENT_ROUTE_RESOLVED, Some(endpoint)) => endpoint
                .address_handle(id)
                .map_or(Route::Impossible, |(handle, mtu)| Route::Known(handle, mtu)),
            _ => Route::Impossible,
        };
    }
}

fn resolve(context: &Context<'_>, source: &Address, peer: &Address) -> Result<Tentative> {
    let id = context.socket.service.create_id(context.socket.token, RDMA_PS_UDP)?;
    context.options.tos.map_or(Ok(()), |tos| set_tos(&id, tos))?;
    id.resolve_addr(Some(source), peer, RESOLVE_TIMEOUT_MS).map(|()| id)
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
