//! What an event means, and why a connection was not made.

use super::addresses::{unresolved, unrouted};
use super::refused_command;
use crate::cm::event::{Event, Name};
use crate::cm::id::Id;
use abi::Errno;
use abi::cma::*;
use os::log::{info, investigate, warning};
use proto::reject;

pub fn event(event: &Event) {
    investigate(|| describe(event));
}

fn describe(event: &Event) {
    let (id, name, status) = (&*event.id, Name(event.kind), event.status);
    let error = Errno(status.saturating_abs());
    match (event.kind, status) {
        (RDMA_CM_EVENT_ESTABLISHED, _) => info!("{id}: connected"),
        (RDMA_CM_EVENT_DISCONNECTED, _) => info!("{id}: disconnected"),
        (RDMA_CM_EVENT_ADDR_CHANGE, _) => info!("{id}: its interface failed over"),
        _ if event.is_neighbour_change => info!("{id}: its next hop has another link address"),
        // The kernel found a device, and why we cannot use it has been said.
        (RDMA_CM_EVENT_ADDR_ERROR, _) if event.is_our_failure && !error.is_shortage() => {}
        (RDMA_CM_EVENT_ADDR_ERROR, _) => {
            id.destination().inspect(|peer| unresolved(id, id.source().as_ref(), peer, error));
        }
        (RDMA_CM_EVENT_ROUTE_ERROR, _) => unrouted(id, error),
        (RDMA_CM_EVENT_REJECTED, 1..) => rejected(id, status),
        // iWARP passes on TCP's errors, and a datagram service has statuses of its own.
        (RDMA_CM_EVENT_REJECTED, _) if error == Errno::ECONNREFUSED => {
            refused(id, reject::NO_LISTENER)
        }
        (RDMA_CM_EVENT_UNREACHABLE, 1) => refused(id, reject::NO_LISTENER),
        (RDMA_CM_EVENT_REJECTED, _) | (RDMA_CM_EVENT_UNREACHABLE, 2..) => {
            refused(id, reject::BY_PROGRAM)
        }
        (RDMA_CM_EVENT_UNREACHABLE, _) => {
            warning!(
                "{id}: the peer did not answer: {error}; check that it has an RDMA device on that address, and that UDP port 4791 passes for RoCE"
            );
        }
        (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => {
            warning!("{id}: its device was removed; destroy the id and connect again")
        }
        (
            RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_MULTICAST_ERROR
            | RDMA_CM_EVENT_ADDRINFO_ERROR,
            _,
        ) => {
            warning!("{id}: {name}: {error}; see the kernel's log");
        }
        _ => {}
    }
}

/// iWARP connects TCP within the call, so the call itself can fail as an event would.
pub fn unconnected(id: &Id, error: Errno) {
    match error {
        Errno::ECONNREFUSED => refused(id, reject::NO_LISTENER),
        Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENETUNREACH => {
            warning!(
                "{id}: cannot connect: {error}; check the address, and that its TCP port passes"
            )
        }
        _ => refused_command(
            id,
            "connect",
            "a resolved route, on an id that has never connected",
            error,
        ),
    }
}

fn rejected(id: &Id, reason: i32) {
    let (name, remedy) = reject::describe(reason);
    warning!("{id}: rejected, reason {reason} ({name}): {remedy}");
}

/// For a transport that has no such reason, but the same cause.
fn refused(id: &Id, like_reason: i32) {
    warning!("{id}: rejected: {}", reject::describe(like_reason).1);
}
