//! The server's side of the handshake, and the queue that `raccept` takes from.
//!
//! A request beyond the backlog is left unanswered until there is room, as TCP leaves a SYN.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::Connection;
use super::connect::IP_HEADER;
use super::link::Link;
use crate::abi::address::AF_IB;
use crate::abi::cma::*;
use crate::abi::{Errno, Result};
use crate::cm::connection::Offer;
use crate::cm::id::Tentative;
use crate::proto::address::Address;
use crate::proto::stream::wire::Hello;
use crate::rsocket::options::Options;
use crate::rsocket::readiness::{CHANGE, IN};
use crate::rsocket::service::Token;
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use crate::sys::heap::{self, Shared};
use crate::sys::log::{info, warning};

/// The kernel's default for `somaxconn`.
const MAX_BACKLOG: usize = 4096;
/// Unanswered requests. Each costs an id and no more.
const MAX_WAITING: usize = 4096;
/// A client that has not confirmed by then stops counting against the backlog.
const SILENT_AFTER: Duration = Duration::from_secs(1);
/// Of those, the oldest is dropped when there are more. The kernel drops each in about a minute.
const MAX_SILENT: usize = 64;
const RELISTEN_EVERY: Duration = Duration::from_secs(1);

pub struct Listener {
    /// None while its address has no device.
    pub id: Option<Tentative>,
    has_left_port: bool,
    /// The backlog and one more, as in TCP.
    capacity: usize,
    waiting: VecDeque<(Tentative, Hello)>,
    /// With the time at which each was answered.
    unconfirmed: VecDeque<(Shared<Socket>, Instant)>,
    ready: VecDeque<Shared<Socket>>,
}

impl Listener {
    /// Whether an accept would return at once.
    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty() || self.is_spent()
    }

    fn is_spent(&self) -> bool {
        self.has_left_port && self.unconfirmed.is_empty()
    }

    fn is_deaf(&self) -> bool {
        self.id.is_none() && !self.has_left_port
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.id = None;
        for socket in self.ready.iter().chain(self.unconfirmed.iter().map(|(socket, _)| socket)) {
            socket.lock().start_closing(true);
        }
    }
}

impl Socket {
    /// Returns the new descriptor and its peer. A cancellation point.
    pub fn accept(&self) -> Result<(RawFd, Address)> {
        if !self.is_stream {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut wait = Wait::new(Side::Receive, 0);
        loop {
            let mut locked = self.lock();
            locked.ensure_open()?;
            let state = &mut *locked;
            let Role::Listening(listener) = &mut state.role else { return Err(Errno::EINVAL) };
            let Some(socket) = listener.ready.front() else {
                if listener.is_spent() {
                    return Err(Errno::EINVAL);
                }
                wait.sleep(locked)?;
                continue;
            };
            // Without a free descriptor, the connection stays in the queue.
            let settings = heap::collect(state.settings.iter().copied())?;
            let fd = Self::give_descriptor(socket)?;
            let peer = {
                let mut accepted = socket.lock();
                accepted.options = Options { sizes: accepted.options.sizes, ..state.options };
                accepted.settings = settings;
                accepted.schedule_keep_alive();
                accepted.cm_id().and_then(|id| id.destination())
            };
            listener.ready.pop_front();
            locked.tend_listener();
            return Ok((fd, peer.unwrap_or(Address::any(self.family)).seen_from(self.family)));
        }
    }
}

impl Locked<'_> {
    pub fn listen(&mut self, backlog: c_int) -> Result<()> {
        let capacity =
            usize::try_from(backlog).map_or(MAX_BACKLOG, |backlog| backlog.min(MAX_BACKLOG)) + 1;
        let is_fresh = !self.connect_unreported;
        match &mut self.role {
            Role::Datagram(_) => return Err(Errno::EOPNOTSUPP),
            Role::Listening(listener) => listener.capacity = capacity,
            Role::Unconnected(_) if is_fresh => {
                if self.local.is_none() {
                    self.bind_stream(&Address::any(self.socket.family))?;
                }
                let id = self.take_id()?;
                let retry =
                    |error| if self.release_shared_port() { id.listen(0) } else { Err(error) };
                if let Err(error) = id.listen(0).or_else(retry) {
                    self.role = Role::Unconnected(Some(id));
                    // The address was there for the bind, so it is the port that clashes.
                    return Err(if error == Errno::EADDRNOTAVAIL {
                        Errno::EADDRINUSE
                    } else {
                        error
                    });
                }
                let (waiting, unconfirmed, ready) = Default::default();
                self.role = Role::Listening(Listener {
                    id: Some(id),
                    has_left_port: false,
                    capacity,
                    waiting,
                    unconfirmed,
                    ready,
                });
            }
            _ => return Err(Errno::EINVAL),
        }
        self.tend_listener();
        Ok(())
    }

    /// TCP lets one of the sockets that share a port listen, and the connection manager does not.
    /// So ours give their ids up until they need them. Returns whether any did.
    fn release_shared_port(&self) -> bool {
        let port = self.local.map(|local| local.port());
        // Two sockets' locks have no order, so neither waits long for the other.
        let deadline = Instant::now() + Duration::from_millis(100);
        let sockets = self.socket.service.all_sockets(deadline);
        let others = sockets.iter().filter(|other| other.token != self.socket.token);
        let released = others.filter_map(|other| {
            let mut other = other.lock_until(deadline)?;
            let shares =
                other.options.reuse_address && other.local.map(|local| local.port()) == port;
            if let (Role::Unconnected(id), true) = (&mut other.role, shares) {
                id.take()
            } else {
                None
            }
        });
        released.count() > 0
    }

    /// The requests that wait unanswered are rejected.
    pub(in crate::rsocket) fn leave_port(&mut self) -> Result<()> {
        let Role::Listening(listener) = &mut self.role else { return Err(Errno::EINVAL) };
        (listener.id, listener.has_left_port) = (None, true);
        listener.waiting.clear();
        Ok(())
    }

    pub(super) fn stop_listening(&mut self) {
        self.role = Role::Unconnected(None);
        self.set_timer(None);
        self.news |= CHANGE;
    }

    /// Dropping `request` rejects it.
    pub(in crate::rsocket) fn on_request(&mut self, request: Tentative, private_data: &[u8]) {
        let skipped = if self.socket.family == AF_IB { IP_HEADER } else { 0 };
        let Role::Listening(listener) = &mut self.role else { return };
        match Hello::parse(private_data.get(skipped..).unwrap_or_default()) {
            _ if listener.has_left_port => {}
            Err(violation) => warning!("{}: a request was rejected: {}", *request, violation.0),
            Ok(_)
                if listener.waiting.len() >= MAX_WAITING
                    || listener.waiting.try_reserve(1).is_err() =>
            {
                warning!(
                    "{}: a request was rejected: {} more wait beyond the backlog; accept sooner",
                    *request,
                    listener.waiting.len()
                );
            }
            Ok(hello) => listener.waiting.push_back((request, hello)),
        }
        self.tend_listener();
    }

    /// The client of `token` has confirmed, or has gone.
    pub(in crate::rsocket) fn on_handshake_end(&mut self, token: Token) {
        let Role::Listening(listener) = &mut self.role else { return };
        let at = listener.unconfirmed.iter().position(|(socket, _)| socket.token == token);
        if let Some((socket, _)) = at.and_then(|at| listener.unconfirmed.remove(at))
            && matches!(socket.lock().role, Role::Connected(_))
        {
            listener.ready.push_back(socket);
            self.news |= IN;
        }
        self.tend_listener();
    }

    /// The id is bound to a device, and the address may have moved to another.
    pub(in crate::rsocket) fn on_listener_event(&mut self, event: rdma_cm_event_type) {
        if let (
            Role::Listening(listener),
            RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_DEVICE_REMOVAL,
        ) = (&mut self.role, event)
        {
            listener.id = None;
            self.tend_listener();
        }
    }

    /// Listens again if it has to, answers the requests that there is room for, and sets the
    /// timer if time alone can change either.
    pub(in crate::rsocket) fn tend_listener(&mut self) {
        let is_deaf = matches!(&self.role, Role::Listening(listener) if listener.is_deaf());
        let new_id = is_deaf
            .then(|| self.new_id(self.local.as_ref()).and_then(|id| id.listen(0).map(|()| id)));
        let (socket, options, now) = (self.socket, self.options, Instant::now());
        let Role::Listening(listener) = &mut self.role else { return };
        if let Some(Ok(id)) = new_id {
            info!("{}: followed its address", *id);
            listener.id = Some(id);
        }

        let mut silent =
            listener.unconfirmed.partition_point(|(_, since)| now - *since >= SILENT_AFTER);
        for (dropped, _) in listener.unconfirmed.drain(..silent.saturating_sub(MAX_SILENT)) {
            dropped.lock().start_closing(true);
            silent -= 1;
        }
        while listener.ready.len() + listener.unconfirmed.len() - silent < listener.capacity {
            let Some((request, hello)) = listener.waiting.pop_front() else { break };
            let mut answer = |request, hello| {
                listener.unconfirmed.try_reserve(1)?;
                listener.ready.try_reserve(listener.unconfirmed.len() + 1)?;
                let accepted =
                    Socket::new(socket.service, socket.family, Role::Unconnected(None), options)?;
                accepted.lock().answer(request, hello, socket.token)?;
                listener.unconfirmed.push_back((accepted, now));
                Ok(())
            };
            answer(request, hello).unwrap_or_else(|error: Errno| {
                warning!("a request could not be accepted: {error}")
            });
        }

        let next_silent = listener.unconfirmed.get(silent).filter(|_| !listener.waiting.is_empty());
        let retry = listener.is_deaf().then(|| now + RELISTEN_EVERY);
        let timer = next_silent.map(|(_, since)| *since + SILENT_AFTER).or(retry);
        self.set_timer(timer);
    }

    /// Makes this new socket the server's end of `request`.
    fn answer(&mut self, request: Tentative, peer: Hello, listener: Token) -> Result<()> {
        self.socket.token.claim(&request);
        self.local = request.source();
        let answered = Link::new(request, self.options.sizes).and_then(|link| {
            link.id.accept(Some(&Offer {
                param: link.conn_param(false),
                private_data: &link.hello.encode(),
            }))?;
            self.become_connected(Connection::new(link, peer, Some(listener)))
        });
        answered.inspect_err(|_| self.finish())
    }
}
