//! The server's side of one handshake, which a worker makes for a socket that is not yet accepted.

use std::time::Instant;

use super::Connection;
use super::backlog::{Backlog, MAX_SILENT};
use super::link::Link;
use crate::cm::connection::Offer;
use crate::cm::id::Id;
use crate::rsocket::service::{Lane, Service, SocketId, Token};
use crate::rsocket::socket::{Role, Socket};
use abi::{Errno, Result};
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;
use proto::stream::wire::Hello;

pub struct Request {
    pub id: SocketId,
    pub hello: Hello,
}

/// The listener that a socket came from.
pub struct Origin {
    pub listener: Token,
    pub backlog: Shared<Mutex<Backlog>>,
}

/// Drops the oldest clients that have not confirmed in time. Says whether there were any.
pub(super) fn drop_silent(service: &Service, backlog: &Mutex<Backlog>) -> bool {
    let now = Instant::now();
    let silent = std::iter::from_fn(|| backlog.lock().take_oldest_silent(now)).take(MAX_SILENT);
    let count = silent.filter_map(|token| service.find(token)).map(|it| it.lock().finish()).count();
    if count > 0 {
        warning!("{count} clients that did not confirm their connections were dropped for others");
    }
    count > 0
}

impl Socket {
    /// In a shortage it waits for the unconfirmed clients, and takes the place of the silent ones.
    pub(in crate::rsocket) fn answer(&self) {
        let mut locked = self.lock();
        let (Role::Answering(request), Some(origin)) = (&locked.role, &self.origin) else { return };
        let (id, sizes) = (request.id.share(), locked.options.sizes);
        locked.set_timer(None);
        drop(locked);

        let mut is_last_try = false;
        let answered = loop {
            let link = self.service.retrying(|| Link::new(&id, sizes));
            if is_last_try || !link.as_ref().is_err_and(|error| error.is_shortage()) {
                break link.and_then(|link| self.reply(origin, &id, link));
            }
            if drop_silent(self.service, &origin.backlog) {
                continue;
            }
            let oldest = origin.backlog.lock().first_silence();
            if let Some(time) = oldest {
                let mut locked = self.lock();
                let is_wanted = matches!(locked.role, Role::Answering(_));
                return locked.set_timer(is_wanted.then_some(time));
            }
            // Another request may have dropped them just now.
            is_last_try = true;
        };
        if let Err(error) = answered
            && self.withdraw_if_unconfirmed()
        {
            warning!("{}: the request could not be accepted: {error}", *id);
            self.lock().finish();
        }
        self.service.schedule(origin.listener, Lane::Events);
    }

    /// The socket is a connection before the reply leaves, since it can be accepted at once.
    fn reply(&self, origin: &Origin, id: &Id, mut link: Link) -> Result<()> {
        let (param, hello) = (link.conn_param(false), link.hello.encode());
        let host = self.service.hosts.join(id.destination())?;
        link.watch(self)?;
        let mut locked = self.lock();
        let Role::Answering(request) = locked.take_role() else { return Err(Errno::ECONNABORTED) };
        locked.become_connected(Connection::new(self, request.id, link, request.hello, host));
        drop(locked);
        origin.backlog.lock().answer(self.token, Instant::now());
        id.accept(Some(&Offer { param, private_data: &hello }))
    }

    /// The client is connected, or was. It takes no socket's lock.
    pub(in crate::rsocket) fn confirm(&self) {
        if let Some(origin) = &self.origin
            && origin.backlog.lock().confirm(self.token, Instant::now())
        {
            self.service.schedule(origin.listener, Lane::Events);
        }
    }

    /// Leaves the backlog if the client has not confirmed. Says whether it did.
    pub(super) fn withdraw_if_unconfirmed(&self) -> bool {
        let origin = self.origin.as_ref().filter(|it| it.backlog.lock().withdraw(self.token));
        origin.inspect(|origin| self.service.schedule(origin.listener, Lane::Events)).is_some()
    }
}
