//! What a worker does for a connection: its events, its disconnect and its deadlines.

use std::time::Instant;

use abi::Errno;
use abi::cma::*;

use super::state::Sock;
use crate::internal::cm::Event;
use crate::internal::socket::reactor::SharedId;
use crate::internal::socket::stream::Reason;

pub fn on_event(sock: &Sock, id: &SharedId, event: &Event<'_>) {
    let mut locked = sock.lock();
    let Some(transport) = locked.transport().filter(|it| it.id().is(id)) else { return };
    match event.kind {
        RDMA_CM_EVENT_ESTABLISHED => return transport.repeat_disconnect(),
        RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_REJECTED | RDMA_CM_EVENT_CONNECT_ERROR => {
            transport.fail_for(Reason::Disconnected)
        }
        RDMA_CM_EVENT_DEVICE_REMOVAL => transport.fail_for(Reason::DeviceRemoved),
        // Only a handshake can time out, and data may have shown that it did not matter.
        RDMA_CM_EVENT_UNREACHABLE if !event.is_neighbour_change => {}
        _ => return,
    }
    transport.progress();
    if sock.backlog_entry().is_some_and(|entry| entry.withdraw()) {
        locked.finish();
    }
}

pub fn maintain(sock: &Sock, loss: Option<Errno>) {
    let id = sock.lock().transport().and_then(|it| it.take_disconnect().then(|| it.id().share()));
    let refusal = id.is_some_and(|id| id.disconnect().is_err()).then_some(Errno::ECONNRESET);

    let (mut locked, now) = (sock.lock(), Instant::now());
    let liveness = locked.options().liveness;
    let Some(connection) = locked.connection() else { return };
    if let Some(cause) = loss.or(refusal) {
        connection.transport_mut().fail(cause);
    }
    let next = connection.maintain(&liveness, now);
    if connection.has_expired(now) { locked.finish() } else { locked.set_timer(next) }
}
