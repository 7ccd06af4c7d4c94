//! What every socket has, and the calls that go to the part for its kind.

use std::ffi::c_int;
use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;
use std::time::Instant;

use super::datagram::Datagram;
use super::options::{Options, Setting};
use super::readiness::{self, Watcher};
use super::registry::{self, Entry};
use super::service::{Service, SocketId, Token, Turn};
use super::stream::{Attempt, Connection, Listener, Origin, Request};
use super::turn::Inbox;
use abi::address::AF_IB;
use abi::sa::ibv_path_data;
use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::heap::Shared;
use os::net;
use os::poll::EventFd;
use os::sync::{Guard, Mutex, Notifier};
use os::thread;
use proto::address::Address;

pub struct Socket {
    pub(super) token: Token,
    pub(super) family: c_int,
    pub(super) is_stream: bool,
    pub(super) service: &'static Service,
    pub(super) readers: Notifier,
    pub(super) writers: Notifier,
    /// For the server's end of a connection.
    pub(super) origin: Option<Origin>,
    pub(super) inbox: Inbox,
    pub(super) turn: Turn,
    state: Mutex<State>,
}

#[expect(clippy::large_enum_variant, reason = "most sockets are connections")]
pub(super) enum Role {
    /// With its id, if it is bound.
    Unconnected(Option<SocketId>),
    Listening(Listener),
    Connecting(Attempt),
    Answering(Request),
    Connected(Connection),
    Datagram(Datagram),
    Finished,
}

pub struct State {
    pub(super) role: Role,
    /// None before accept and after close. A stream's only holds the number, until it has options.
    pub(super) fd: Option<net::Socket>,
    pub(super) has_kernel_socket: bool,
    pub(super) is_closed: bool,
    pub nonblocking: bool,
    /// Only reported: no rsocket can be used after an exec, so the descriptor always closes.
    pub close_on_exec: bool,
    pub(super) options: Options,
    pub(super) settings: Vec<Setting>,
    pub(super) route: Vec<ibv_path_data>,
    /// What a stream was bound to, or connected from.
    pub(super) local: Option<Address>,
    /// For the next call that can report it.
    pub(super) error: Option<Errno>,
    /// The program has not yet had the outcome of its connect from `rconnect`.
    pub(super) connect_unreported: bool,
    timer: Option<Instant>,
    pub(super) watchers: Vec<Watcher>,
    /// The poll events that the watchers know of.
    pub(super) published: u32,
    /// Events whose waiters should look again, even if the poll events are unchanged.
    pub(super) news: u32,
}

/// A locked socket. Unlocking it tells every waiter what has changed.
pub struct Locked<'a> {
    pub(super) socket: &'a Socket,
    state: Guard<'a, State>,
}

/// The result of a receive.
#[derive(Default)]
pub struct Received {
    pub count: usize,
    pub from: Option<Address>,
    pub truncated: bool,
}

impl Socket {
    /// `rsocket`.
    pub fn open(family: c_int, kind: c_int, protocol: c_int) -> Result<RawFd> {
        let is_stream = match kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
            libc::SOCK_STREAM => true,
            libc::SOCK_DGRAM => false,
            0..=10 => return Err(Errno::ESOCKTNOSUPPORT),
            _ => return Err(Errno::EINVAL),
        };
        if !matches!((family, is_stream), (libc::AF_INET | libc::AF_INET6, _) | (AF_IB, true)) {
            return Err(Errno::EAFNOSUPPORT);
        }
        if ![0, if is_stream { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }].contains(&protocol) {
            return Err(Errno::EPROTONOSUPPORT);
        }
        let service = Service::running()?;
        let role =
            if is_stream { Role::Unconnected(None) } else { Role::Datagram(Datagram::default()) };
        let socket = Self::new(
            service,
            family,
            role,
            Options { sizes: service.config.sizes, ..Options::default() },
            None,
        )?;
        let mut locked = socket.lock();
        locked.nonblocking = kind & libc::SOCK_NONBLOCK != 0;
        locked.close_on_exec = kind & libc::SOCK_CLOEXEC != 0;
        drop(locked);
        service.retrying(|| Self::give_descriptor(&socket)).inspect_err(|_| socket.lock().finish())
    }

    pub(super) fn new(
        service: &'static Service,
        family: c_int,
        role: Role,
        options: Options,
        origin: Option<Origin>,
    ) -> Result<Shared<Self>> {
        let socket = Shared::new(Self {
            token: Token::fresh(),
            family,
            is_stream: !matches!(role, Role::Datagram(_)),
            service,
            readers: Notifier::default(),
            writers: Notifier::default(),
            origin,
            inbox: Inbox::default(),
            turn: Turn::default(),
            state: Mutex::new(State {
                role,
                fd: None,
                has_kernel_socket: false,
                is_closed: false,
                nonblocking: false,
                close_on_exec: false,
                options,
                settings: Vec::new(),
                route: Vec::new(),
                local: None,
                error: None,
                connect_unreported: false,
                timer: None,
                watchers: Vec::new(),
                published: 0,
                news: 0,
            }),
        })?;
        service.adopt(&socket).map(|()| socket)
    }

    pub(super) fn give_descriptor(socket: &Shared<Self>) -> Result<RawFd> {
        let mut locked = socket.lock();
        let fd = if socket.is_stream {
            EventFd::new()?.0.into()
        } else {
            net::Socket::open(socket.family, libc::SOCK_DGRAM, 0)?
        };
        fd.mark()?;
        let number = fd.raw();
        if !socket.is_stream {
            socket.service.watch(number, socket.token, Datagram::UDP_SOURCE)?;
        }
        registry::insert(number, Entry::Socket(socket.clone()))?;
        (locked.fd, locked.has_kernel_socket) = (Some(fd), !socket.is_stream);
        Ok(number)
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        Locked { socket: self, state: self.state.lock_spinning(self.service.config.has_other_cpus) }
    }

    pub(super) fn try_lock(&self) -> Option<Locked<'_>> {
        self.state.try_lock().map(|state| Locked { socket: self, state })
    }

    pub(super) fn lock_until(&self, deadline: Instant) -> Option<Locked<'_>> {
        self.state.lock_until(deadline).map(|state| Locked { socket: self, state })
    }

    /// Checks an address that the program gave, as the kernel does for this family.
    pub(super) fn checked(&self, address: &Address) -> Result<Address> {
        // IPv6 addresses may end before their scope.
        let whole = Address::any(self.family).length();
        if address.length() < if self.family == libc::AF_INET6 { whole - 4 } else { whole } {
            return Err(Errno::EINVAL);
        }
        let address =
            Address::from_storage(&address.storage()).filter(|it| it.family() == self.family);
        address.map(Address::unmapped).ok_or(Errno::EAFNOSUPPORT)
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        if !self.is_stream {
            return self.lock().descriptor()?.bind(address);
        }
        let address = self.checked(address)?;
        self.service.retrying(|| self.service.command(|| self.lock().bind_stream(&address)))
    }

    pub fn shutdown(&self, how: c_int) -> Result<()> {
        let (read, write) = match how {
            libc::SHUT_RD => (true, false),
            libc::SHUT_WR => (false, true),
            libc::SHUT_RDWR => (true, true),
            _ => return Err(Errno::EINVAL),
        };
        let mut locked = self.lock();
        locked.news |= readiness::CHANGE;
        if let Role::Datagram(datagram) = &mut locked.role {
            return datagram.shutdown(read, write);
        }
        let port = locked.shutdown_stream(read, write)?;
        drop(locked);
        self.release_port(port);
        Ok(())
    }

    pub fn connect(&self, address: &Address) -> Result<()> {
        if self.is_stream {
            self.connect_stream(address)
        } else {
            self.lock().connect_datagram(address)
        }
    }

    pub fn send(
        &self,
        data: &mut SendBuffers<'_>,
        flags: c_int,
        to: Option<&Address>,
    ) -> Result<usize> {
        if flags & libc::MSG_OOB != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        data.check()?;
        if !self.is_stream {
            return self.send_datagram(data, flags, to);
        }
        self.send_stream(data, flags).inspect_err(|&error| {
            if error == Errno::EPIPE && flags & libc::MSG_NOSIGNAL == 0 {
                thread::raise_sigpipe();
            }
        })
    }

    pub fn receive(&self, room: &mut ReceiveBuffers<'_>, flags: c_int) -> Result<Received> {
        if flags & libc::MSG_ERRQUEUE != 0 {
            Err(Errno::EAGAIN)
        } else if !self.is_stream {
            self.receive_datagram(room, flags)
        } else if flags & libc::MSG_OOB != 0 {
            // What TCP says when no urgent data is there.
            Err(Errno::EINVAL)
        } else {
            self.receive_stream(room, flags).map(|count| Received { count, ..Received::default() })
        }
    }
}

impl Locked<'_> {
    pub(super) fn descriptor(&self) -> Result<&net::Socket> {
        self.fd.as_ref().ok_or(Errno::EBADF)
    }

    /// For a call that has slept, during which another thread can have closed the socket.
    #[inline]
    pub(super) fn ensure_open(&self) -> Result<()> {
        if self.is_closed { Err(Errno::EBADF) } else { Ok(()) }
    }

    pub(super) fn cm_id(&self) -> Option<&SocketId> {
        match &self.role {
            Role::Unconnected(id) | Role::Listening(Listener { id, .. }) => id.as_ref(),
            Role::Connecting(Attempt { id, .. })
            | Role::Answering(Request { id, .. })
            | Role::Connected(Connection { id, .. }) => Some(id),
            Role::Datagram(_) | Role::Finished => None,
        }
    }

    #[inline]
    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        if let Role::Connected(connection) = &mut self.role { Some(connection) } else { None }
    }

    pub(super) fn take_error(&mut self) -> Option<Errno> {
        match &mut self.role {
            Role::Connected(connection) => connection.error.take(),
            _ => self.error.take(),
        }
    }

    pub fn local_name(&self) -> Result<Address> {
        if !self.socket.is_stream {
            return self.descriptor()?.local_address();
        }
        let local = self.cm_id().and_then(|id| id.source()).or(self.local);
        Ok(local.unwrap_or(Address::any(self.socket.family)).seen_from(self.socket.family))
    }

    pub fn peer_name(&self) -> Result<Address> {
        let peer = match &self.role {
            Role::Connected(connection) if !connection.has_ended() => connection.id.destination(),
            Role::Datagram(datagram) => datagram.connected_to,
            _ => None,
        };
        peer.map(|peer| peer.seen_from(self.socket.family)).ok_or(Errno::ENOTCONN)
    }

    /// The poll events that hold now.
    #[inline]
    pub(super) fn events(&self) -> u32 {
        let error = if self.error.is_some() { readiness::ERROR } else { 0 };
        match &self.role {
            _ if self.is_closed => readiness::INVALID,
            Role::Connected(connection) => connection.events(self.options.receive_low_water),
            Role::Datagram(datagram) => datagram.events() | error,
            Role::Listening(listener) if listener.is_ready() => readiness::IN,
            Role::Listening(_) | Role::Connecting(_) => 0,
            _ if self.connect_unreported => {
                readiness::IN | readiness::OUT | readiness::READ_HANGUP | readiness::HANGUP | error
            }
            _ => readiness::OUT | readiness::HANGUP | error,
        }
    }

    /// Takes in the completions that are there, without a system call of ours.
    #[inline]
    pub(super) fn refresh(&mut self) {
        match &mut self.role {
            Role::Connected(connection) => connection.progress(),
            Role::Datagram(_) => self.refresh_datagram(),
            _ => {}
        }
    }

    /// Has a worker give the socket a turn at `time`.
    pub(super) fn set_timer(&mut self, time: Option<Instant>) {
        if time != self.timer {
            self.socket.service.timers.replace(self.socket.token, self.timer, time);
            self.timer = time;
        }
    }

    /// For a caller that makes the next role of its parts.
    pub(super) fn take_role(&mut self) -> Role {
        std::mem::replace(&mut self.role, Role::Finished)
    }

    /// Leaves what the present role holds for a worker to free.
    pub(super) fn retire_role(&mut self, next: Role) {
        let role = std::mem::replace(&mut self.role, next);
        if let Role::Listening(listener) = &role {
            listener.turn_away_clients();
        }
        if !matches!(role, Role::Unconnected(None) | Role::Finished) {
            self.socket.service.retire(role);
        }
    }

    /// Frees everything. A connection that is still there is cut.
    pub(super) fn finish(&mut self) {
        self.retire_role(Role::Finished);
        self.news |= readiness::CHANGE;
        self.set_timer(None);
        self.socket.service.forget(self.socket.token);
    }

    /// A watched descriptor is readable. Returns whether the socket has become hot.
    pub(super) fn on_readable(&mut self, source: u16, now: Instant, may_heat: bool) -> bool {
        if !self.socket.is_stream {
            self.on_datagram_source(source);
        }
        self.on_completion_event(now, may_heat)
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_closed {
            self.finish_if_delivered();
        }
        self.publish();
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
