//! A socket as the reactor and the workers see it.

use std::time::Instant;

use abi::Errno;

use super::role::Role;
use super::state::Sock;
use super::{answer, connect, datagrams, listen, polling, supervise};
use crate::internal::socket::reactor::{Delivery, Handle, Inbox, LockWait, Source};

/// A role without its contents, which outlasts the lock.
#[derive(Clone, Copy)]
enum RoleKind {
    Connecting,
    Listening,
    Answering,
    Connected,
    Datagram,
}

fn role_kind(sock: &Sock) -> Option<RoleKind> {
    match sock.lock().role() {
        Role::Connecting(_) => Some(RoleKind::Connecting),
        Role::Listening(_) => Some(RoleKind::Listening),
        Role::Answering(_) => Some(RoleKind::Answering),
        Role::Connected(_) => Some(RoleKind::Connected),
        Role::Datagram(_) => Some(RoleKind::Datagram),
        Role::Unconnected(_) | Role::Finished => None,
    }
}

/// A request that finds no listener is dropped, and so rejected.
fn deliver(sock: &Sock, delivery: Delivery<'_>) {
    match (role_kind(sock), delivery) {
        (Some(RoleKind::Listening), Delivery::Request(id, data)) => {
            listen::on_request(sock, id, data)
        }
        (Some(kind), Delivery::Event(id, event)) => match kind {
            RoleKind::Connecting => connect::on_event(sock, id, &event),
            RoleKind::Listening => listen::on_event(sock, id, &event),
            RoleKind::Connected => supervise::on_event(sock, id, &event),
            RoleKind::Datagram => datagrams::on_event(sock, id, &event),
            RoleKind::Answering => {}
        },
        _ => {}
    }
}

impl Source for Sock {
    fn handle(&self) -> Handle {
        Sock::handle(self)
    }

    fn on_readable(&self, index: u16, wait: LockWait) -> bool {
        let locked = self.try_lock().or_else(|| match wait {
            LockWait::No => None,
            LockWait::Yielding(limit) => self.lock_until(Instant::now() + limit),
            LockWait::Forever => Some(self.lock()),
        });
        let Some(mut locked) = locked else { return false };
        if let Ok((datagram, context)) = locked.datagram() {
            datagram.on_readable(&context, index);
        }
        polling::on_readable(&mut locked);
        true
    }

    fn on_tick(&self) -> Option<bool> {
        Some(polling::on_tick(&mut self.try_lock()?))
    }

    fn on_peer_confirmed(&self) {
        if let Some(entry) = self.backlog_entry() {
            entry.confirm();
        }
    }

    fn run(&self, inbox: Inbox) {
        for mut event in inbox.events {
            if let Some(delivery) = event.handle() {
                deliver(self, delivery);
            }
        }
        let loss = inbox.has_lost_one.then_some(Errno::ENOMEM);
        match role_kind(self) {
            Some(RoleKind::Connecting) => connect::maintain(&mut self.lock(), loss),
            Some(RoleKind::Listening) => listen::maintain(self),
            Some(RoleKind::Answering) => answer::answer(self),
            Some(RoleKind::Connected) => supervise::maintain(self, loss),
            Some(RoleKind::Datagram) => datagrams::maintain(self),
            None => {}
        }
    }
}
