//! What a worker does for a connection: its events, its control verbs and its deadlines.

use std::time::Instant;

use abi::Errno;
use abi::cma::*;
use os::log::{info, warning};

use super::state::Sock;
use crate::internal::cm::Event;
use crate::internal::socket::link::{GrownRing, LocalEvent};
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
    while grow(sock).is_some() {}
    interrupt_reader(sock);

    let (mut locked, now) = (sock.lock(), Instant::now());
    let liveness = locked.options().liveness;
    let Some(connection) = locked.connection() else { return };
    if let Some(cause) = loss.or(refusal) {
        connection.transport_mut().fail(cause);
    }
    let next = connection.maintain(&liveness, now);
    if connection.has_expired(now) { locked.finish() } else { locked.set_timer(next) }
}

/// Makes a ring that the connection wants. Without it, the connection goes on with what it has.
fn grow(sock: &Sock) -> Option<()> {
    let mut locked = sock.lock();
    let transport = locked.transport()?;
    let growth = transport.take_growth()?;
    let (id, pd) = (transport.id().share(), transport.link().pd().clone());
    drop(locked);
    let (quota, size) = (&sock.runtime().streams.quota, growth.size);
    match GrownRing::new(quota, &pd, size, growth.remote_access()) {
        Ok(ring) => {
            let mut locked = sock.lock();
            locked.transport()?.grow(growth, ring);
        }
        Err(error) => info!("{id}: a buffer cannot grow to {size} bytes: {error}; see ulimit -l"),
    }
    Some(())
}

fn interrupt_reader(sock: &Sock) -> Option<()> {
    let mut locked = sock.lock();
    let connection = locked.connection()?;
    connection.take_interrupt(Instant::now()).then_some(())?;
    let (id, link) = (connection.transport().id().share(), connection.transport().link());
    let (channel, pd) = (link.cq().channel().clone(), link.pd().clone());
    drop(locked);
    let event = LocalEvent::raise(channel, &pd, id.with_route(|route| route.port()))
        .inspect_err(|error| warning!("{id}: a blocked call cannot be woken yet: {error}"))
        .ok()?;
    let unneeded = sock.lock().connection()?.hold_event(event);
    drop(unneeded);
    Some(())
}
