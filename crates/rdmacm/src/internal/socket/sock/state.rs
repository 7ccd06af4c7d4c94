//! What every socket has, its lock, and the changes from one role to the next.

use std::ffi::c_int;
use std::time::Instant;

use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::sync::{Guard, Mutex};
use proto::address::Address;

use super::role::Role;
use crate::internal::diagnose::Failure;
use crate::internal::socket::backlog::BacklogEntry;
use crate::internal::socket::datagram::{Context, Datagram};
use crate::internal::socket::listener::Listener;
use crate::internal::socket::options::{OptionStore, Options};
use crate::internal::socket::reactor::{Handle, Lane, Reactor, Token};
use crate::internal::socket::readiness::{Events, WaitQueues, Watchers};
use crate::internal::socket::runtime::Runtime;
use crate::internal::socket::stream::{Connection, Transport};

pub struct Sock {
    runtime: &'static Runtime<Sock>,
    handle: Handle,
    family: c_int,
    is_stream: bool,
    /// For the server's end of a connection.
    backlog_entry: Option<BacklogEntry>,
    queues: WaitQueues,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// It has not been accepted.
    Listener,
    Program,
    /// It is closed.
    Nobody,
}

struct State {
    role: Role,
    holder: Holder,
    nonblocking: bool,
    options: OptionStore,
    /// What a stream was bound to, or connected from.
    local: Option<Address>,
    /// Why the last connect failed, for the next call that can report it.
    connect_error: Option<Errno>,
    /// The program has not yet had the outcome of its connect from `connect`.
    connect_unreported: bool,
    /// What is behind the last failed bind, listen or connect.
    explanation: Option<Box<Failure>>,
    timer: Option<Instant>,
    watchers: Watchers<Sock>,
}

/// A locked socket. Unlocking it tells every waiter what has changed.
pub struct Locked<'a> {
    sock: &'a Sock,
    state: Guard<'a, State>,
    /// See [`Self::only_poll`].
    only_polls: bool,
}

impl Sock {
    /// It lives until [`Locked::finish`].
    pub fn new(
        runtime: &'static Runtime<Self>,
        handle: Handle,
        family: c_int,
        role: Role,
        options: OptionStore,
        backlog_entry: Option<BacklogEntry>,
    ) -> Result<Shared<Self>> {
        let sock = Shared::new(Self {
            runtime,
            handle,
            family,
            is_stream: !matches!(role, Role::Datagram(_)),
            queues: WaitQueues::default(),
            state: Mutex::new(State {
                role,
                holder: if backlog_entry.is_some() { Holder::Listener } else { Holder::Program },
                nonblocking: false,
                options,
                local: None,
                connect_error: None,
                connect_unreported: false,
                explanation: None,
                timer: None,
                watchers: Watchers::default(),
            }),
            backlog_entry,
        })?;
        runtime.sockets.insert(handle.token(), &sock)?;
        Ok(sock)
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime<Self> {
        self.runtime
    }

    pub fn reactor(&self) -> &'static Reactor {
        self.handle.reactor()
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn family(&self) -> c_int {
        self.family
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub fn backlog_entry(&self) -> Option<&BacklogEntry> {
        self.backlog_entry.as_ref()
    }

    pub fn queues(&self) -> &WaitQueues {
        &self.queues
    }

    /// Another socket, unless it has finished.
    pub fn find(&self, token: Token) -> Option<Shared<Self>> {
        self.runtime.sockets.find(token)
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        self.locked(self.state.lock_spinning(self.runtime.config.has_other_cpus))
    }

    #[inline]
    fn locked<'a>(&'a self, state: Guard<'a, State>) -> Locked<'a> {
        Locked { sock: self, state, only_polls: false }
    }

    pub fn try_lock(&self) -> Option<Locked<'_>> {
        self.state.try_lock().map(|state| self.locked(state))
    }

    pub fn lock_until(&self, deadline: Instant) -> Option<Locked<'_>> {
        self.state.lock_until(deadline).map(|state| self.locked(state))
    }

    /// Checks an address that the program gave, as the kernel does for this family.
    pub fn checked(&self, address: &Address) -> Result<Address> {
        // IPv6 addresses may end before their scope.
        let whole = Address::any(self.family).length();
        if address.length() < if self.family == libc::AF_INET6 { whole - 4 } else { whole } {
            return Err(Errno::EINVAL);
        }
        let address =
            Address::from_storage(&address.storage()).filter(|it| it.family() == self.family);
        address.map(Address::unmapped).ok_or(Errno::EAFNOSUPPORT)
    }
}

impl<'a> Locked<'a> {
    #[inline]
    pub fn sock(&self) -> &'a Sock {
        self.sock
    }

    #[inline]
    pub fn role(&self) -> &Role {
        &self.state.role
    }

    #[inline]
    pub fn role_mut(&mut self) -> &mut Role {
        &mut self.state.role
    }

    #[inline]
    pub fn connection(&mut self) -> Option<&mut Connection> {
        if let Role::Connected(connection) = self.role_mut() { Some(connection) } else { None }
    }

    #[inline]
    pub fn transport(&mut self) -> Option<&mut Transport> {
        self.connection().map(Connection::transport_mut)
    }

    pub fn listener(&mut self) -> Option<&mut Listener> {
        if let Role::Listening(listener) = self.role_mut() { Some(listener) } else { None }
    }

    /// With what it needs of the socket. EBADF once it is closed.
    pub fn datagram(&mut self) -> Result<(&mut Datagram, Context<'_>)> {
        let State { role: Role::Datagram(datagram), options, .. } = &mut *self.state else {
            return Err(Errno::EBADF);
        };
        let context = Context {
            owner: self.sock.handle,
            family: self.sock.family,
            udp: options.udp()?,
            receive_limit: options.values().sizes.receive_bytes as usize,
        };
        Ok((datagram, context))
    }

    #[inline]
    pub fn options(&self) -> &Options {
        self.state.options.values()
    }

    pub fn option_store(&mut self) -> &mut OptionStore {
        &mut self.state.options
    }

    #[inline]
    pub fn watchers(&mut self) -> &mut Watchers<Sock> {
        &mut self.state.watchers
    }

    #[inline]
    pub fn is_nonblocking(&self) -> bool {
        self.state.nonblocking
    }

    pub fn set_nonblocking(&mut self, nonblocking: bool) {
        self.state.nonblocking = nonblocking;
    }

    pub fn bound_address(&self) -> Option<Address> {
        self.state.local
    }

    pub fn set_bound_address(&mut self, address: Option<Address>) {
        self.state.local = address;
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.state.holder == Holder::Nobody
    }

    pub fn awaits_accept(&self) -> bool {
        self.state.holder == Holder::Listener
    }

    pub fn set_accepted(&mut self) {
        self.state.holder = Holder::Program;
        self.transport().inspect(|transport| transport.meter().note_accepted());
    }

    /// Another thread can close the socket while a call sleeps.
    #[inline]
    pub fn ensure_open(&self) -> Result<()> {
        if self.is_closed() { Err(Errno::EBADF) } else { Ok(()) }
    }

    pub fn local_address(&self) -> Result<Address> {
        if !self.sock.is_stream {
            return self.state.options.udp()?.local_address();
        }
        let local = self.role().id().and_then(|id| id.source()).or(self.state.local);
        Ok(local.unwrap_or(Address::any(self.sock.family)).seen_from(self.sock.family))
    }

    pub fn peer_address(&self) -> Result<Address> {
        let peer = match self.role() {
            Role::Connected(connection) if !connection.transport().has_ended() => {
                connection.transport().id().destination()
            }
            Role::Datagram(datagram) => datagram.peer(),
            _ => None,
        };
        peer.map(|peer| peer.seen_from(self.sock.family)).ok_or(Errno::ENOTCONN)
    }

    pub fn take_error(&mut self) -> Option<Errno> {
        match &mut self.state.role {
            Role::Connected(connection) => connection.transport_mut().status_mut().take_error(),
            Role::Datagram(datagram) => datagram.take_error(),
            _ => self.state.connect_error.take(),
        }
    }

    /// Keeps the failure for [`Self::explain`], and returns its errno.
    pub fn note(&mut self, failure: Failure) -> Errno {
        let error = failure.errno();
        self.state.explanation = heap::boxed(failure).ok();
        error
    }

    /// What is behind an error that a call has just returned.
    pub fn explain(&mut self, error: Errno) -> Failure {
        let known = match self.transport() {
            Some(transport) => {
                let is_from_reset =
                    [Errno::ECONNRESET, Errno::ETIMEDOUT, Errno::EPIPE].contains(&error);
                transport.status().reason().filter(|_| is_from_reset).map(|it| it.explain(error))
            }
            None => self.state.explanation.as_deref().filter(|it| it.errno() == error).copied(),
        };
        known.unwrap_or(error.into())
    }

    /// The poll events that hold now.
    #[inline(always)]
    pub fn events(&self) -> Events {
        let unconnected = || {
            let failed = (Events::IN | Events::READ_HANGUP).when(self.state.connect_unreported);
            let error = Events::ERROR.when(self.state.connect_error.is_some());
            Events::OUT | Events::HANGUP | failed | error
        };
        match self.role() {
            _ if self.is_closed() => Events::INVALID,
            Role::Connected(connection) => connection.events(self.options().receive_low_water),
            Role::Datagram(datagram) => datagram.events(),
            Role::Listening(listener) => Events::IN.when(listener.is_ready()),
            Role::Connecting(_) => Events::empty(),
            _ => unconnected(),
        }
    }

    /// As [`Self::publish`], with less work if nobody watches or nothing can have changed.
    #[inline(always)]
    pub fn publish_if_watched(&mut self) {
        let (is_watched, only_polls) =
            (self.state.watchers.has_any(&self.sock.queues), self.only_polls);
        let Some(connection) = self.connection() else { return self.publish() };
        if !is_watched {
            connection.take_pending_events();
        } else if !(only_polls && connection.transport_mut().pending_events().is_empty()) {
            self.publish();
        }
    }

    /// The holder will change nothing but by taking in completions. Without any, there is then
    /// nothing to publish.
    #[inline]
    pub fn only_poll(&mut self) {
        self.only_polls = self.transport().is_some_and(|it| it.machine().outbound.waiting() == 0);
    }

    /// Tells the waiters what has changed, as unlocking would. Due before a new one is added.
    pub fn publish(&mut self) {
        // A client becomes ready without this lock. Asked in this order, it is one edge and not two.
        let events = self.events();
        let pending = match self.role_mut() {
            Role::Connected(it) => it.take_pending_events(),
            Role::Listening(it) => Events::IN.when(it.backlog().lock().take_new_client()),
            Role::Datagram(it) => Events::IN.when(it.take_new_arrival()),
            _ => Events::empty(),
        };
        self.state.watchers.publish(events, pending, &self.sock.queues);
    }

    /// Takes in the completions that are there, without a system call of ours.
    #[inline]
    pub fn refresh(&mut self) {
        if let Some(transport) = self.transport() {
            transport.progress();
        } else if let Ok((datagram, context)) = self.datagram() {
            datagram.poll(&context);
        }
    }

    /// Has a worker run the socket at `time`.
    pub fn set_timer(&mut self, time: Option<Instant>) {
        if time != self.state.timer {
            self.sock.handle.move_timer(self.state.timer, time);
            self.state.timer = time;
        }
    }

    /// Puts the options for keep-alive and the user time-out into effect.
    pub fn restart_keep_alive(&mut self) {
        if self.options().liveness != Default::default()
            && let Some(connection) = self.connection()
        {
            connection.restart_keep_alive();
            self.sock.handle.schedule(Lane::Events);
        }
    }

    /// Whether a connect has begun whose outcome `connect` has yet to return.
    pub fn has_unreported_connect(&self) -> bool {
        self.state.connect_unreported
    }

    pub fn begin_connect(&mut self, connecting: Role) {
        self.state.role = connecting;
        self.state.connect_unreported = true;
        self.state.connect_error = None;
    }

    pub fn fail_connect(&mut self, failure: Failure) {
        self.retire_role(Role::Unconnected(None));
        self.state.connect_error = Some(self.note(failure));
    }

    /// The outcome of a connect that is no longer under way.
    pub fn report_connect(&mut self) -> Result<()> {
        self.state.connect_unreported = false;
        match self.role() {
            Role::Connected(_) => Ok(()),
            // SO_ERROR may have taken the cause.
            _ => Err(self.take_error().unwrap_or(Errno::ECONNABORTED)),
        }
    }

    /// For a caller that makes the next role of its parts.
    pub fn take_role(&mut self) -> Role {
        std::mem::replace(self.role_mut(), Role::Finished)
    }

    pub fn become_connected(&mut self, transport: Transport) {
        self.state.role = Role::Connected(Connection::new(transport, &self.sock.runtime.streams));
        self.restart_keep_alive();
        self.enrol();
    }

    /// Has each epoll set that holds the connection listen to its completion channel.
    pub fn enrol(&mut self) {
        let State { role: Role::Connected(connection), watchers, .. } = &mut *self.state else {
            return;
        };
        let channel = connection.transport().link().channel();
        if watchers.sets().filter(|(set, key)| set.enrol(*key, channel)).count() > 0 {
            connection.on_enrolled();
        }
    }

    /// Leaves what the present role holds for a worker to free.
    pub fn retire_role(&mut self, next: Role) {
        let role = std::mem::replace(self.role_mut(), next);
        if let Role::Listening(listener) = &role {
            self.reset_clients(listener);
        }
        if !matches!(role, Role::Unconnected(None) | Role::Finished) {
            self.sock.reactor().retire(role);
        }
        self.watchers().wake_all();
    }

    fn reset_clients(&self, listener: &Listener) {
        let backlog = std::mem::take(&mut *listener.backlog().lock());
        for (token, is_confirmed) in backlog.into_requests() {
            match self.sock.find(token) {
                Some(client) if is_confirmed => client.lock().start_closing(true),
                Some(client) => client.lock().finish(),
                None => {}
            }
        }
    }

    /// A connection lives on to deliver. Its peer sees a reset if `aborts`, or if data is unread.
    pub fn start_closing(&mut self, aborts: bool) {
        self.watchers().leave_sets();
        self.watchers().wake_all();
        self.state.holder = Holder::Nobody;
        self.state.options.close_descriptor();
        let Some(connection) = self.connection() else { return self.finish() };
        connection.close(aborts);
        self.follow_deadline();
    }

    /// Sets the timer, if the connection has a new deadline.
    #[inline(always)]
    pub fn follow_deadline(&mut self) {
        if let Some(time) = self.connection().and_then(Connection::take_new_deadline) {
            self.set_timer(time);
        }
    }

    /// Frees everything. A connection that is still there is cut.
    pub fn finish(&mut self) {
        self.retire_role(Role::Finished);
        self.set_timer(None);
        self.sock.runtime.sockets.remove(self.sock.handle.token());
    }

    #[cold]
    fn finish_if_delivered(&mut self) {
        // A thread that is blocked on its channel must be woken first.
        if self.connection().is_some_and(|it| it.transport().is_done_sending() && !it.has_reader())
        {
            self.finish();
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_closed() {
            self.finish_if_delivered();
        }
        self.publish_if_watched();
    }
}
