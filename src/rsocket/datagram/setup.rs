//! Making a datagram socket's QPs and routes, without its lock. Meanwhile datagrams go by UDP.

use super::endpoint::Endpoint;
use super::network::{Network, Route};
use super::path::Path;
use crate::cm::event::Event;
use crate::rsocket::service::SocketId;
use crate::rsocket::socket::Socket;
use crate::rsocket::stream::set_tos;
use abi::Result;
use abi::cma::*;
use os::log::info;
use proto::address::Address;

const RESOLVE_TIMEOUT_MS: u32 = 2000;

impl Socket {
    /// For a worker, or within a command.
    pub(super) fn make_endpoint(&self, source: &Address) {
        let sizes = self.lock().options.sizes;
        let made = self.service.retrying(|| Endpoint::new(self, source, sizes));
        let mut endpoint =
            made.inspect_err(|error| info!("datagrams from {source} go by UDP: {error}")).ok();
        self.lock()
            .with_network(|network, context| network.install(context, source, &mut endpoint));
    }

    pub(in crate::rsocket) fn tend_datagram(&self) {
        while let Some(source) = self.network(|network| network.wanted_source()) {
            self.make_endpoint(&source);
        }
        while let Some((source, peer)) = self.network(Network::take_unrouted) {
            let route = source.and_then(|source| self.resolve(&source, &peer).ok());
            self.set_route(&peer, route.map_or(Route::Impossible, Route::Resolving));
        }
    }

    fn resolve(&self, source: &Address, peer: &Address) -> Result<SocketId> {
        let (id, tos) = (self.service.create_id(self.token, RDMA_PS_UDP)?, self.lock().options.tos);
        if let Some(tos) = tos {
            set_tos(&id, tos)?;
        }
        id.resolve_addr(Some(source), peer, RESOLVE_TIMEOUT_MS).map(|()| id)
    }

    pub(in crate::rsocket) fn on_datagram_event(&self, event: &Event) {
        if event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
            self.lock().with_network(|network, context| network.lose_device(context, &event.id));
        }
        let Some(peer) = self.network(|network| network.peer_resolved_by(&event.id)) else {
            return;
        };
        let route = match event.kind {
            _ if event.is_neighbour_change => return,
            RDMA_CM_EVENT_ADDR_RESOLVED if event.id.resolve_route(RESOLVE_TIMEOUT_MS).is_ok() => {
                return;
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => Path::new(&event.id)
                .inspect_err(|error| info!("datagrams to {peer} go by UDP: {error}"))
                .map_or(Route::Impossible, Route::Known),
            _ => Route::Impossible,
        };
        self.set_route(&peer, route);
    }

    /// The route that it replaces is dropped here, after the lock.
    fn set_route(&self, peer: &Address, mut route: Route) {
        self.network(|network| network.route_of(peer).map(|it| std::mem::swap(it, &mut route)));
    }

    fn network<R>(&self, act: impl FnOnce(&mut Network) -> Option<R>) -> Option<R> {
        self.lock().with_network(|network, _| act(network))?
    }
}
