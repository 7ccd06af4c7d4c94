//! A listener: its port, the requests that wait for room, and `raccept`.
//!
//! A request beyond the backlog is left unanswered until there is room, as TCP leaves a SYN.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::answer::{Origin, Request, drop_silent};
use super::backlog::{Backlog, Room};
use super::connect::IP_HEADER;
use crate::cm::event::Event;
use crate::rsocket::options::Options;
use crate::rsocket::readiness::CHANGE;
use crate::rsocket::service::{Lane, Service, SocketId, Token};
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use abi::address::AF_IB;
use abi::cma::*;
use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::log::{info, warning};
use os::sync::Mutex;
use proto::address::Address;
use proto::stream::wire::Hello;

/// The kernel's default for `somaxconn`.
const MAX_BACKLOG: usize = 4096;
/// Unanswered requests: enough for the largest backlog. Each costs an id and no more.
const MAX_WAITING: usize = MAX_BACKLOG + 1;
const RELISTEN_EVERY: Duration = Duration::from_secs(1);

pub struct Listener {
    /// None while its address has no device.
    pub id: Option<SocketId>,
    /// Set when it will get no more requests: what an accept says once it has had them all.
    end: Option<Errno>,
    waiting: VecDeque<Request>,
    /// Which end of `waiting` was last served.
    served_newest: bool,
    backlog: Shared<Mutex<Backlog>>,
    service: &'static Service,
}

impl Listener {
    /// Whether an accept would return at once.
    pub fn is_ready(&self) -> bool {
        self.next_client() != Err(Errno::EAGAIN)
    }

    /// Whether a client has become ready since the last call.
    pub fn take_new_client(&self) -> bool {
        self.backlog.lock().take_news()
    }

    fn next_client(&self) -> Result<Token> {
        let backlog = self.backlog.lock();
        // A lost channel finishes no handshake.
        let is_waiting = self.end != Some(Errno::EACCES) && backlog.has_handshakes();
        backlog.first_ready().ok_or(self.end.filter(|_| !is_waiting).unwrap_or(Errno::EAGAIN))
    }

    fn is_deaf(&self) -> bool {
        self.id.is_none() && self.end.is_none()
    }

    /// The requests that wait unanswered are rejected.
    fn stop(&mut self, error: Errno) -> Option<SocketId> {
        self.end = Some(error);
        if !self.waiting.is_empty() {
            self.service.retire(std::mem::take(&mut self.waiting));
        }
        self.id.take()
    }

    /// Behind silent clients there may be thousands more, so then the newest has every other turn.
    fn next_request(&mut self, has_silent: bool) -> Option<Request> {
        self.served_newest = has_silent && !self.served_newest;
        if self.served_newest { self.waiting.pop_back() } else { self.waiting.pop_front() }
    }

    /// Resets the clients that were not accepted.
    pub fn turn_away_clients(&self) {
        let backlog = std::mem::take(&mut *self.backlog.lock());
        for (token, is_confirmed) in backlog.into_requests() {
            match self.service.find(token) {
                Some(socket) if is_confirmed => socket.lock().start_closing(true),
                Some(socket) => socket.lock().finish(),
                None => {}
            }
        }
    }
}

impl Socket {
    pub fn listen(&self, backlog: c_int) -> Result<()> {
        let capacity =
            usize::try_from(backlog).map_or(MAX_BACKLOG, |backlog| backlog.min(MAX_BACKLOG)) + 1;
        self.service.retrying(|| self.service.command(|| self.lock().listen(capacity)))
    }

    /// Returns the new descriptor and its peer. A cancellation point.
    pub fn accept(&self) -> Result<(RawFd, Address)> {
        if !self.is_stream {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut wait = Wait::new(Side::Receive, 0);
        loop {
            match self.service.retrying(|| self.lock().accept()) {
                Err(Errno::EAGAIN) => {}
                result => return result,
            }
            let locked = self.lock();
            if matches!(&locked.role, Role::Listening(listener) if !listener.is_ready()) {
                wait.sleep(locked)?;
            }
        }
    }

    /// Gives up the port, but finishes the handshakes that are under way.
    pub(in crate::rsocket) fn leave_port(&self) -> Result<()> {
        let port = self.lock().listener().ok_or(Errno::EINVAL)?.stop(Errno::EINVAL);
        self.release_port(port);
        Ok(())
    }

    pub(in crate::rsocket) fn on_request(&self, id: SocketId, private_data: &[u8]) {
        let skipped = if self.family == AF_IB { IP_HEADER } else { 0 };
        let rejected = match Hello::parse(private_data.get(skipped..).unwrap_or_default()) {
            Ok(hello) => self.lock().queue_request(Request { id, hello }),
            Err(violation) => {
                warning!("{}: a request was rejected: {}", *id, violation.0);
                Some(id)
            }
        };
        if let Some(id) = rejected {
            self.service.retire(id);
        }
    }

    /// The id is bound to a device, and the address may have moved to another.
    pub(in crate::rsocket) fn on_listener_event(&self, event: &Event) {
        if matches!(event.kind, RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_DEVICE_REMOVAL) {
            let id = self.lock().listener().and_then(|it| it.id.take_if(|id| id.is(&event.id)));
            drop(id);
        }
    }

    /// For a worker. Listens again if it has to, and answers the requests that there is room for.
    pub(in crate::rsocket) fn tend_listener(&self) {
        let mut locked = self.lock();
        let (options, local) = (locked.options, locked.local);
        if locked.listener().is_some_and(|listener| listener.is_deaf()) {
            drop(locked);
            let id = self.new_id(&options, local.as_ref()).and_then(|id| id.listen(0).map(|()| id));
            locked = self.lock();
            match (locked.listener().filter(|listener| listener.is_deaf()), id) {
                (Some(listener), Ok(id)) => {
                    info!("{}: followed its address", *id);
                    listener.id = Some(id);
                }
                (None, Ok(id)) => self.service.retire(id),
                (_, Err(_)) => {}
            }
        }
        locked.answer_requests();
    }
}

impl Locked<'_> {
    pub(super) fn listener(&mut self) -> Option<&mut Listener> {
        if let Role::Listening(listener) = &mut self.role { Some(listener) } else { None }
    }

    fn listen(&mut self, capacity: usize) -> Result<()> {
        let is_fresh = !self.connect_unreported;
        match &mut self.role {
            Role::Datagram(_) => return Err(Errno::EOPNOTSUPP),
            Role::Listening(_) => {}
            Role::Unconnected(_) if is_fresh => self.start_listening()?,
            _ => return Err(Errno::EINVAL),
        }
        if let Some(listener) = self.listener() {
            listener.backlog.lock().capacity = capacity;
        }
        self.answer_requests();
        Ok(())
    }

    fn start_listening(&mut self) -> Result<()> {
        if self.local.is_none() {
            self.bind_stream(&Address::any(self.socket.family))?;
        }
        let backlog = Shared::new(Mutex::default())?;
        let id = self.take_id()?;
        let retry = |error| if self.release_shared_port() { id.listen(0) } else { Err(error) };
        if let Err(error) = id.listen(0).or_else(retry) {
            self.role = Role::Unconnected(Some(id));
            // The address was there for the bind, so it is the port that clashes.
            return Err(if error == Errno::EADDRNOTAVAIL { Errno::EADDRINUSE } else { error });
        }
        self.role = Role::Listening(Listener {
            id: Some(id),
            end: None,
            waiting: VecDeque::new(),
            served_newest: false,
            backlog,
            service: self.socket.service,
        });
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

    pub(super) fn stop_listening(&mut self) {
        self.retire_role(Role::Unconnected(None));
        self.set_timer(None);
        self.news |= CHANGE;
    }

    /// EAGAIN if no client is ready.
    fn accept(&mut self) -> Result<(RawFd, Address)> {
        self.ensure_open()?;
        let (family, state) = (self.socket.family, &mut **self);
        let Role::Listening(listener) = &state.role else { return Err(Errno::EINVAL) };
        let socket = listener.service.find(listener.next_client()?).ok_or(Errno::EAGAIN)?;
        // Without a free descriptor, the connection stays in the queue.
        let settings = heap::collect(state.settings.iter().copied())?;
        let fd = Socket::give_descriptor(&socket).inspect_err(|_| {
            drop_silent(listener.service, &listener.backlog);
        })?;
        let peer = {
            let mut accepted = socket.lock();
            accepted.options = Options { sizes: accepted.options.sizes, ..state.options };
            accepted.settings = settings;
            accepted.restart_liveness();
            accepted.cm_id().and_then(|id| id.destination())
        };
        listener.backlog.lock().accept();
        self.answer_requests();
        Ok((fd, peer.unwrap_or(Address::any(family)).seen_from(family)))
    }

    /// Returns the id of a request that is to be rejected.
    fn queue_request(&mut self, request: Request) -> Option<SocketId> {
        let Some(listener) = self.listener().filter(|listener| listener.end.is_none()) else {
            return Some(request.id);
        };
        let mut rejected = None;
        // Those that have queued behind silent clients must not keep a newcomer out.
        if listener.waiting.len() >= MAX_WAITING
            && listener.backlog.lock().silent(Instant::now()) > 0
        {
            rejected = listener.waiting.pop_front();
        }
        if listener.waiting.len() < MAX_WAITING && listener.waiting.try_reserve(1).is_ok() {
            listener.waiting.push_back(request);
        } else {
            rejected = Some(request);
        }
        rejected.map(|request| request.id).inspect(|id| {
            let count = listener.waiting.len();
            warning!("{}: a request was rejected: {count} more wait for room; accept sooner", **id);
        })
    }

    /// Also sets the timer, if time alone can change what the listener does.
    fn answer_requests(&mut self) {
        let (socket, options, now) = (self.socket, self.options, Instant::now());
        let Some(listener) = self.listener() else { return };
        if listener.id.as_ref().is_some_and(SocketId::is_lost) {
            socket.service.retire(listener.stop(Errno::EACCES));
        }
        let mut timer = listener.is_deaf().then(|| now + RELISTEN_EVERY);
        while !listener.waiting.is_empty() {
            let backlog = listener.backlog.lock();
            let (room, has_silent) = (backlog.room(now), backlog.silent(now) > 0);
            drop(backlog);
            match room {
                Room::Free => {
                    let Some(request) = listener.next_request(has_silent) else { break };
                    if let Err(error) = start_answering(socket, listener, request, options) {
                        warning!("a request could not be accepted: {error}");
                    }
                }
                Room::HeldBySilent => _ = drop_silent(socket.service, &listener.backlog),
                Room::None(time) => {
                    timer = timer.into_iter().chain(time).min();
                    break;
                }
            }
        }
        self.set_timer(timer);
    }
}

fn start_answering(
    socket: &Socket,
    listener: &Listener,
    request: Request,
    options: Options,
) -> Result<()> {
    let origin = Origin { listener: socket.token, backlog: listener.backlog.clone() };
    // Until it is accepted, only the sizes matter.
    let options = Options { sizes: options.sizes, ..Options::default() };
    let new =
        Socket::new(socket.service, socket.family, Role::Unconnected(None), options, Some(origin))?;
    let mut locked = new.lock();
    new.token.claim(&request.id);
    locked.local = request.id.source();
    locked.role = Role::Answering(request);
    let begun = listener.backlog.lock().begin(new.token);
    begun.inspect_err(|_| locked.finish())?;
    socket.service.schedule(new.token, Lane::Setup);
    Ok(())
}
