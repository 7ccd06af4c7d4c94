//! The client's side of the handshake. The service thread takes each step after the first.

use super::Connection;
use super::link::Link;
use crate::abi::address::AF_IB;
use crate::abi::cma::*;
use crate::abi::{Errno, Result};
use crate::cm::connection::Offer;
use crate::cm::event::Event;
use crate::cm::id::{Id, Tentative};
use crate::proto::address::Address;
use crate::proto::stream::wire::{HELLO_SIZE, Hello};
use crate::rsocket::readiness::CHANGE;
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use crate::sys::log::warning;

const RESOLVE_TIMEOUT_MS: u32 = 10_000;
/// Between InfiniBand addresses, the handshake follows room for the header of IP ones.
pub(super) const IP_HEADER: usize = 36;

pub enum Attempt {
    Resolving(Tentative),
    Requested(Link),
}

impl Attempt {
    pub fn id(&self) -> &Id {
        match self {
            Self::Resolving(id) | Self::Requested(Link { id, .. }) => id,
        }
    }
}

impl Socket {
    pub(in crate::rsocket) fn connect_stream(&self, address: &Address) -> Result<()> {
        let mut locked = self.lock();
        let unfinished = match locked.role {
            Role::Connecting(_) => Errno::EALREADY,
            _ if locked.connect_unreported => Errno::EALREADY,
            Role::Unconnected(_) => {
                locked.start_connect(&self.checked(address)?)?;
                Errno::EINPROGRESS
            }
            _ => return Err(Errno::EISCONN),
        };
        let mut wait = Wait::new(Side::Send, 0);
        while matches!(locked.role, Role::Connecting(_)) {
            wait.sleep(locked)
                .map_err(|error| if error == Errno::EAGAIN { unfinished } else { error })?;
            locked = self.lock();
        }
        locked.ensure_open()?;
        locked.connect_unreported = false;
        match locked.role {
            Role::Connected(_) => Ok(()),
            // SO_ERROR may have taken the cause.
            _ => Err(locked.error.take().unwrap_or(Errno::ECONNABORTED)),
        }
    }
}

impl Locked<'_> {
    fn start_connect(&mut self, peer: &Address) -> Result<()> {
        if peer.family() != self.socket.family && self.options.v6_only == Some(true) {
            return Err(Errno::ENETUNREACH);
        }
        // A dual-stack socket that is bound to every address reaches IPv4 from the same port.
        if let Some(local) = self.local.filter(|local| local.family() != peer.family())
            && local.ip().is_some_and(|ip| ip.is_unspecified())
        {
            self.local = Some(Address::any(peer.family()).with_port(local.port()));
            self.role = Role::Unconnected(None);
        }
        let id = self.take_id()?;
        id.resolve_addr(None, peer, RESOLVE_TIMEOUT_MS)?;
        self.role = Role::Connecting(Attempt::Resolving(id));
        (self.connect_unreported, self.error) = (true, None);
        Ok(())
    }

    pub(super) fn fail_connect(&mut self, error: Errno) {
        self.role = Role::Unconnected(None);
        self.error = Some(error);
        self.news |= CHANGE;
    }

    pub(in crate::rsocket) fn on_connect_event(&mut self, event: &Event) {
        let Role::Connecting(attempt) = std::mem::replace(&mut self.role, Role::Unconnected(None))
        else {
            return;
        };
        match self.advance(attempt, event) {
            Ok(Some(attempt)) => self.role = Role::Connecting(attempt),
            Ok(None) => {}
            Err(error) => self.fail_connect(error),
        }
    }

    /// `None` once the socket is connected.
    fn advance(&mut self, attempt: Attempt, event: &Event) -> Result<Option<Attempt>> {
        match (attempt, event.kind) {
            (attempt, RDMA_CM_EVENT_ADDR_CHANGE) => Ok(Some(attempt)),
            (Attempt::Resolving(id), RDMA_CM_EVENT_ADDR_RESOLVED) => {
                match self.route.as_slice() {
                    [] => id.resolve_route(RESOLVE_TIMEOUT_MS),
                    route => id.resolve_route_from(route, RESOLVE_TIMEOUT_MS),
                }?;
                Ok(Some(Attempt::Resolving(id)))
            }
            (Attempt::Resolving(id), RDMA_CM_EVENT_ROUTE_RESOLVED) => {
                let link = Link::new(id, self.options.sizes)?;
                let mut request = [0; IP_HEADER + HELLO_SIZE];
                request[IP_HEADER..].copy_from_slice(&link.hello.encode());
                let private_data =
                    if self.socket.family == AF_IB { &request } else { &request[IP_HEADER..] };
                link.id.connect(Some(&Offer { param: link.conn_param(true), private_data }))?;
                Ok(Some(Attempt::Requested(link)))
            }
            (Attempt::Requested(link), RDMA_CM_EVENT_ESTABLISHED) => {
                let peer = Hello::parse(event.private_data()).map_err(|violation| {
                    warning!("{}: the server is no rsocket: {}", *link.id, violation.0);
                    Errno::ECONNRESET
                })?;
                self.become_connected(Connection::new(link, peer, None)).map(|()| None)
            }
            (_, kind) => Err(match (kind, event.outcome()) {
                (RDMA_CM_EVENT_ADDR_ERROR, Err(Errno::ETIMEDOUT)) => Errno::EHOSTUNREACH,
                (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Errno::ENETDOWN,
                (_, outcome) => outcome.err().unwrap_or(Errno::ECONNRESET),
            }),
        }
    }
}
