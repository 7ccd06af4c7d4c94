//! The client's side of the handshake. A worker takes each step after the first.

use super::link::Link;
use super::{Connection, set_tos};
use crate::cm::connection::Offer;
use crate::cm::event::Event;
use crate::cm::id::Id;
use crate::rsocket::readiness::CHANGE;
use crate::rsocket::service::SocketId;
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use abi::address::AF_IB;
use abi::cma::*;
use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::log::warning;
use proto::address::Address;
use proto::stream::wire::{HELLO_SIZE, Hello};

const RESOLVE_TIMEOUT_MS: u32 = 10_000;
/// Between InfiniBand addresses, the handshake follows room for the header of IP ones.
pub(super) const IP_HEADER: usize = 36;

pub struct Attempt {
    /// Once the request is sent.
    link: Option<Link>,
    pub id: SocketId,
}

impl Socket {
    pub(in crate::rsocket) fn connect_stream(&self, address: &Address) -> Result<()> {
        let begin = || self.service.command(|| self.lock().begin_or_resume_connect(address));
        let unfinished = self.service.retrying(begin)?;
        let (mut locked, mut wait) = (self.lock(), Wait::new(Side::Send, 0));
        // As in TCP, a call that begins a connect and may not wait never has its outcome.
        if unfinished == Errno::EINPROGRESS && locked.nonblocking {
            return Err(unfinished);
        }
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

    pub(in crate::rsocket) fn on_connect_event(&self, event: &Event) {
        let id = &event.id;
        // An earlier id of this socket can still have had an event on its way.
        if self.lock().attempt_of(id).is_none() {
            return;
        }
        let step = match (event.kind, event.outcome()) {
            _ if event.is_neighbour_change => Ok(()),
            (RDMA_CM_EVENT_ADDR_CHANGE, _) => Ok(()),
            (RDMA_CM_EVENT_ADDR_RESOLVED, _) => self.resolve_route(id),
            (RDMA_CM_EVENT_ROUTE_RESOLVED, _) => self.request(id),
            (RDMA_CM_EVENT_ESTABLISHED, _) => self.lock().establish(id, event.private_data()),
            (RDMA_CM_EVENT_ADDR_ERROR, Err(Errno::ETIMEDOUT)) => Err(Errno::EHOSTUNREACH),
            (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Err(Errno::ENETDOWN),
            // The server withdrew its reply before we had taken it up.
            (RDMA_CM_EVENT_CONNECT_ERROR, Err(Errno::EINVAL)) => Err(Errno::ECONNRESET),
            (_, outcome) => Err(outcome.err().unwrap_or(Errno::ECONNRESET)),
        };
        if let Err(error) = step
            && let mut locked = self.lock()
            && locked.attempt_of(id).is_some()
        {
            locked.fail_connect(error);
        }
    }

    fn resolve_route(&self, id: &Id) -> Result<()> {
        let locked = self.lock();
        let (tos, route) = (locked.options.tos, heap::collect(locked.route.iter().copied())?);
        drop(locked);
        if let Some(tos) = tos {
            set_tos(id, tos)?;
        }
        match route.as_slice() {
            [] => id.resolve_route(RESOLVE_TIMEOUT_MS),
            route => id.resolve_route_from(route, RESOLVE_TIMEOUT_MS),
        }
    }

    fn request(&self, id: &Shared<Id>) -> Result<()> {
        let sizes = self.lock().options.sizes;
        let link = self.service.retrying(|| Link::new(id, sizes))?;
        let mut request = [0; IP_HEADER + HELLO_SIZE];
        request[IP_HEADER..].copy_from_slice(&link.hello.encode());
        let private_data = if self.family == AF_IB { &request } else { &request[IP_HEADER..] };
        // The program may have given up meanwhile.
        self.lock().attempt_of(id).ok_or(Errno::ECONNABORTED)?;
        id.connect(Some(&Offer { param: link.conn_param(true), private_data }))?;
        if let Some(attempt) = self.lock().attempt_of(id) {
            attempt.link = Some(link);
        }
        Ok(())
    }
}

impl Locked<'_> {
    fn attempt_of(&mut self, id: &Id) -> Option<&mut Attempt> {
        match &mut self.role {
            Role::Connecting(attempt) if attempt.id.is(id) => Some(attempt),
            _ => None,
        }
    }

    /// Returns the error for a call that cannot wait for the outcome.
    fn begin_or_resume_connect(&mut self, address: &Address) -> Result<Errno> {
        match self.role {
            Role::Connecting(_) => Ok(Errno::EALREADY),
            _ if self.connect_unreported => Ok(Errno::EALREADY),
            Role::Unconnected(_) => {
                self.begin_connect(&self.socket.checked(address)?).map(|()| Errno::EINPROGRESS)
            }
            _ => Err(Errno::EISCONN),
        }
    }

    fn begin_connect(&mut self, peer: &Address) -> Result<()> {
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
        self.role = Role::Connecting(Attempt { link: None, id });
        self.connect_unreported = true;
        self.error = None;
        Ok(())
    }

    fn establish(&mut self, id: &Id, reply: &[u8]) -> Result<()> {
        let peer = Hello::parse(reply).map_err(|violation| {
            warning!("{id}: the server is no rsocket: {}", violation.0);
            Errno::ECONNRESET
        })?;
        let host = self.socket.service.hosts.join(id.destination())?;
        let socket = self.socket;
        let link = self.attempt_of(id).and_then(|attempt| attempt.link.as_mut());
        link.ok_or(Errno::ECONNRESET)?.watch(socket)?;
        if let Role::Connecting(Attempt { link: Some(link), id }) = self.take_role() {
            self.become_connected(Connection::new(self.socket, id, link, peer, host));
        }
        Ok(())
    }

    pub(super) fn fail_connect(&mut self, error: Errno) {
        self.retire_role(Role::Unconnected(None));
        self.error = Some(error);
        self.news |= CHANGE;
    }

    /// Ends an attempt whose events cannot reach it.
    pub(in crate::rsocket) fn check_attempt(&mut self, loss: Option<Errno>) {
        if let Role::Connecting(attempt) = &self.role
            && let Some(error) = loss.or(attempt.id.is_lost().then_some(Errno::EACCES))
        {
            self.fail_connect(error);
        }
    }
}
