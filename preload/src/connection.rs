//! An established RDMA connection, which is used directly until somebody claims its anchor.

use std::ffi::c_int;
use std::mem;
use std::time::{Duration, Instant};

use crate::anchor::Label;
use crate::descriptors::{Own, hide};
use crate::keeper::Topic;
use crate::os::socket::{Kernel, Rdma};
use crate::relay::{self, Relay};
use crate::sets::{Holders, Place};
use crate::slots::{self, Role};
use crate::state::State;
use crate::{broker, options, os, polling, sharing};
use abi::{Errno, Result};
use proto::address::Address;
use sys::heap;
use sys::log::{info, warning};

pub struct Connection {
    pub label: Label,
    /// Empty once it is relayed.
    pub holders: Holders,
    pub relay: Option<Relay>,
    /// The process's count of forks when it was made, or `None` once it has left by another way.
    forks: Option<u64>,
    /// We have seen the anchor connected, so the first call from its name is its own.
    has_called: bool,
}

impl Connection {
    /// Whether a call from the anchor's name is the anchor's, and not from a socket that another
    /// user has bound since it was closed. A worker that holds the anchor may be of any user.
    fn is_called_by(&self, user: libc::uid_t) -> bool {
        let is_connected = |&fd| Label::of(fd) == Some(self.label) && Kernel(fd).peer().is_ok();
        user == broker::user() || self.has_called || self.holders.fds.iter().any(is_connected)
    }
}

/// Names that are tried for an anchor. Another user can guess the first, and take it.
const NAMES: usize = 8;

impl State {
    fn bind_anchor(&mut self, rsocket: c_int, ends: Ends, flags: c_int) -> Result<(Label, Own)> {
        let keeper = self.keeper()?;
        for _ in 0..NAMES {
            self.serial = self.serial.wrapping_add(1);
            let label = Label::new(keeper.broker, self.serial, rsocket, ends);
            let anchor = match label.open(flags) {
                Err(Errno::EADDRINUSE) => {
                    self.serial = os::process::random() as u16;
                    continue;
                }
                opened => Own(opened?),
            };
            // Whoever had the name before may have left a call, which must be refused first.
            if Kernel(keeper.broker_socket).poll(libc::POLLIN, 0) != 0 {
                self.accept_claims(keeper.broker_socket)?;
            }
            return Ok((label, anchor));
        }
        Err(Errno::EADDRINUSE)
    }

    fn open_anchor(&mut self, rsocket: c_int, ends: Ends, flags: c_int) -> Result<Own> {
        if rsocket as usize >= slots::LIMIT {
            return Err(Errno::EMFILE);
        }
        let (label, anchor) = self.bind_anchor(rsocket, ends, flags)?;
        sharing::set_wanted(label, false);
        options::copy_timeouts(Rdma(rsocket), Kernel(anchor.0));
        Rdma(rsocket).set_nonblocking(flags & libc::SOCK_NONBLOCK != 0);
        let connection = Connection {
            label,
            holders: Holders::default(),
            relay: None,
            forks: Some(self.forks),
            has_called: false,
        };
        self.connections.insert(rsocket as u64, connection)?;
        Ok(anchor)
    }

    fn attach(&mut self, rsocket: c_int, mut holders: Holders) {
        holders.assign(Role::Direct(rsocket));
        let is_placed = self.place_watches(&mut holders, Place::Annex(rsocket));
        // Stdio's reads and writes do not come through us.
        let is_standard = holders.fds.iter().any(|&fd| fd <= libc::STDERR_FILENO);
        if let Some(connection) = self.connections.get_mut(rsocket as u64) {
            connection.holders = holders;
        }
        if !is_placed || is_standard {
            self.start_relay(rsocket);
        }
    }

    /// Gives an accepted rsocket a descriptor. `flags` are those of `accept4`.
    pub fn admit(&mut self, rsocket: c_int, ends: Ends, flags: c_int) -> Result<c_int> {
        let anchor = self.open_anchor(rsocket, ends, flags)?;
        let fds = slots::set(anchor.0, Role::Plain).and_then(|()| heap::collect([anchor.0]));
        let fds = fds.inspect_err(|_| drop(self.connections.remove(rsocket as u64)))?;
        if flags & libc::SOCK_CLOEXEC == 0 {
            let _ = os::fcntl(anchor.0, libc::F_SETFD, 0);
        }
        self.attach(rsocket, Holders { fds, watches: Vec::new() });
        Ok(anchor.keep())
    }

    /// Puts an anchor in place of the program's TCP socket. On success it takes the holders.
    pub fn adopt(&mut self, rsocket: c_int, holders: &mut Holders) -> Result<()> {
        let nonblocking = holders.fds.first().is_some_and(|&fd| os::is_nonblocking(fd));
        let flags = if nonblocking { libc::SOCK_NONBLOCK } else { 0 };
        let ends = [Rdma(rsocket).name()?, Rdma(rsocket).peer()?];
        let anchor = self.open_anchor(rsocket, ends, flags)?;
        for &fd in &holders.fds {
            let _ = os::replace(fd, anchor.0);
        }
        self.attach(rsocket, mem::take(holders));
        Ok(())
    }

    /// The program closes its last descriptor, which a child may have inherited.
    pub fn close_connection(&mut self, rsocket: c_int) {
        self.answer_any_claims();
        match self.connections.get(rsocket as u64) {
            Some(connection) if connection.relay.is_some() => {}
            Some(connection) if self.may_be_shared(connection) => self.start_relay(rsocket),
            _ => self.end_connection(rsocket),
        }
    }

    pub fn may_be_shared(&self, connection: &Connection) -> bool {
        connection.forks != Some(self.forks)
    }

    pub fn mark_shared(&mut self, rsocket: c_int) {
        if let Some(connection) = self.connections.get_mut(rsocket as u64) {
            connection.forks = None;
        }
    }

    pub fn end_connection(&mut self, rsocket: c_int) {
        let Some(mut connection) = self.connections.remove(rsocket as u64) else { return };
        connection.holders.assign(Role::Plain);
        self.place_watches(&mut connection.holders, Place::Nowhere(rsocket));
        if let (Some(keeper), Some(relay)) = (self.keeper, &connection.relay) {
            [rsocket, relay.local.0].into_iter().for_each(|fd| keeper.ignore(fd));
        }
        self.close_later(rsocket);
    }

    /// Claims one of our own anchors.
    pub fn start_relay(&mut self, rsocket: c_int) {
        self.answer_claims();
        let Some(connection) = self.connections.get_mut(rsocket as u64) else { return };
        let Some(&fd) = connection.holders.fds.first() else { return };
        if Label::of(fd) != Some(connection.label) {
            return;
        }
        let private = broker::call_privately(fd);
        if private.is_err() {
            broker::call(connection.label, fd, broker::user());
        }
        connection.has_called = Kernel(fd).peer().is_ok();
        match private {
            Ok((listener, spare)) => {
                drop(spare);
                let _ = self.accept_claims(listener.0);
            }
            Err(_) => self.answer_claims(),
        }
    }

    pub fn answer_any_claims(&mut self) {
        if sharing::has_news() {
            self.answer_claims();
        }
    }

    /// Relays each connection whose anchor has called the broker.
    pub fn answer_claims(&mut self) {
        let Some(keeper) = self.keeper else { return };
        sharing::answering(|| _ = self.accept_claims(keeper.broker_socket));
    }

    /// Takes every call that was waiting, but does not let a flood of them keep the lock.
    fn accept_claims(&mut self, listener: c_int) -> Result<()> {
        for _ in 0..=broker::BACKLOG {
            match Kernel(listener).accept(libc::SOCK_CLOEXEC) {
                Ok((local, caller)) => self.take_claim(local, &caller),
                Err(Errno::EAGAIN) => return Ok(()),
                Err(error) => {
                    warning!("a shared connection waits to be relayed: {error}");
                    self.retry_claims_soon();
                    return Err(error);
                }
            }
        }
        self.retry_claims_soon();
        Ok(())
    }

    /// Starts the relay, or else hangs up on the caller and leaves the connection as it is.
    fn take_claim(&mut self, local: c_int, caller: &Address) {
        let (Ok(local), Some(label), Some(keeper)) =
            (hide(Ok(local)), Label::parse(caller), self.keeper)
        else {
            return;
        };
        let rsocket = label.rsocket();
        let claimed = self.connections.get_mut(rsocket as u64);
        let claimed = claimed.filter(|it| it.label == label && it.relay.is_none());
        let (Some(connection), Ok(claimant)) = (claimed, Kernel(local.0).credentials()) else {
            return;
        };
        if !connection.is_called_by(claimant.uid) {
            return warning!(
                "connection with {} is refused to user {}",
                label.peer(),
                claimant.uid
            );
        }
        info!("connection with {} is now relayed", label.peer());
        let _ = Rdma(rsocket).set_option(libc::SOL_SOCKET, libc::SO_RCVLOWAT, &1);
        let watched = [rsocket, local.0]
            .into_iter()
            .try_for_each(|fd| keeper.watch(fd, relay::EVENTS, Topic::Relay, rsocket));
        connection.forks.take_if(|_| claimant.pid.cast_unsigned() != slots::owner());
        connection.relay = Some(Relay::new(local));
        let mut holders = mem::take(&mut connection.holders);
        holders.assign(Role::Plain);
        self.place_watches(&mut holders, Place::Nowhere(rsocket));
        self.place_watches(&mut holders, Place::Kernel);
        polling::RELAYED.fire();
        if watched.is_err() {
            self.end_connection(rsocket);
        }
    }

    fn retry_claims_soon(&mut self) {
        self.claims_due = Some(Instant::now() + Duration::from_millis(200));
        self.keeper.inspect(|keeper| keeper.wake());
    }

    /// Returns the next deadline.
    pub fn expire_claims(&mut self, now: Instant) -> Option<Instant> {
        if self.claims_due.take_if(|due| *due <= now).is_some() {
            self.answer_claims();
        }
        self.claims_due
    }
}

/// The local address and the peer's.
pub type Ends = [Address; 2];
