//! What a worker does for a connection: its events, its disconnect and its deadlines.

use std::time::Instant;

use super::Connection;
use crate::cm::event::Event;
use crate::rsocket::service::Lane;
use crate::rsocket::socket::{Locked, Role, Socket};
use abi::Errno;
use abi::cma::*;

impl Socket {
    pub(in crate::rsocket) fn on_connection_event(&self, event: &Event) {
        let mut locked = self.lock();
        let Some(connection) = locked.connection().filter(|it| it.id.is(&event.id)) else { return };
        match event.kind {
            RDMA_CM_EVENT_ESTABLISHED => return connection.repeat_hang_up(),
            RDMA_CM_EVENT_DISCONNECTED
            | RDMA_CM_EVENT_REJECTED
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_DEVICE_REMOVAL => connection.fail(Errno::ECONNRESET),
            // Only a handshake can time out, and data may have shown that it did not matter.
            RDMA_CM_EVENT_UNREACHABLE if !event.is_neighbour_change => {}
            _ => return,
        }
        connection.progress();
        if self.withdraw_if_unconfirmed() {
            locked.finish();
        }
    }

    pub(in crate::rsocket) fn tend_connection(&self, loss: Option<Errno>) {
        let id = self.lock().connection().and_then(|it| it.take_hang_up().then(|| it.id.share()));
        let refusal = id.and_then(|id| id.disconnect().err()).map(|_| Errno::ECONNRESET);

        let (mut locked, now) = (self.lock(), Instant::now());
        let options = locked.options;
        let Some(connection) = locked.connection() else { return };
        if let Some(cause) = loss.or(refusal) {
            connection.fail(cause);
        }
        let deadlines = [
            connection.tend(now),
            connection.check_liveness(&options, now),
            connection.orphan_deadline,
        ];
        if connection.orphan_deadline.is_some_and(|deadline| now >= deadline) {
            return locked.finish();
        }
        locked.set_timer(deadlines.into_iter().flatten().min());
    }
}

impl Locked<'_> {
    /// Its link must be watched already.
    pub(super) fn become_connected(&mut self, mut connection: Connection) {
        connection.progress();
        self.role = Role::Connected(connection);
        self.restart_liveness();
    }

    /// Puts the options for keep-alive and the user time-out into effect.
    pub(in crate::rsocket) fn restart_liveness(&mut self) {
        let is_wanted = self.options.keep_alive.is_some() || self.options.user_timeout.is_some();
        if let Some(connection) = self.connection().filter(|_| is_wanted) {
            connection.liveness.restart();
            self.socket.service.schedule(self.socket.token, Lane::Events);
        }
    }
}
