//! Says in the log why something failed, and what to do about it.
//!
//! The causes are investigated only when a line is written.

use std::fmt;

use super::deviceless::{ADD_SOFT_ROCE, Deviceless, is_foreign, is_loopback};
use super::event::{Event, Name};
use super::id::Id;
use crate::abi::Errno;
use crate::abi::cma::*;
use crate::abi::verbs::{IBV_PORT_ACTIVE, ibv_device};
use crate::proto::address::Address;
use crate::proto::reject;
use crate::sys::log::{info, investigate, warning};
use crate::sys::memory::Handle;
use crate::sys::{fd, locked_memory_limit, net};

const ADD_NODES: &str = "run \"udevadm trigger\", or pass /dev/infiniband into the container";
const ADD_PROVIDER: &str = "install its provider (ibverbs-providers)";
const OWN_CHANNEL: &str = "the kernel refuses a channel that was opened before fork or under other credentials; create a new one";

/// For the errors that any step can meet.
pub(super) fn remedy(error: Errno) -> &'static str {
    match error {
        Errno::EACCES | Errno::EPERM => {
            "the node is unreadable: give this user read and write permission (udev's default is mode 0666)"
        }
        Errno::EMFILE | Errno::ENFILE => "raise the limit on open files (ulimit -n)",
        Errno::ENOMEM => "free some memory, or raise the locked-memory limit (ulimit -l)",
        _ => "see the kernel's log",
    }
}

pub(super) fn no_devices() {
    investigate(|| {
        if !fd::any_matches(c"/sys/class/infiniband/*") {
            warning!("there is no RDMA device; load the adapter's driver, or {ADD_SOFT_ROCE}");
        } else if !fd::any_matches(c"/sys/class/infiniband_verbs/uverbs*") {
            warning!("no RDMA device is open to programs; run \"modprobe ib_uverbs\"");
        } else if !fd::any_matches(c"/dev/infiniband/uverbs*") {
            warning!("the kernel has an RDMA device, but its node is missing; {ADD_NODES}");
        } else {
            warning!("the kernel has an RDMA device that libibverbs does not list; {ADD_PROVIDER}");
        }
    });
}

pub(super) fn no_channel(error: Errno) {
    investigate(|| {
        let failure = format_args!("cannot open /dev/infiniband/rdma_cm: {error}");
        if ![Errno::ENOENT, Errno::ENODEV].contains(&error) {
            warning!("{failure}; {}", remedy(error));
        } else if fd::any_matches(c"/sys/class/misc/rdma_cm") {
            warning!("{failure}; the device node is missing: {ADD_NODES}");
        } else {
            warning!("{failure}; rdma_ucm is not loaded: run \"modprobe rdma_ucm\"");
        }
    });
}

pub(super) fn unopened(device: Handle<ibv_device>, error: Errno) {
    investigate(|| {
        let (name, node) = (device.name(), device.node_name());
        warning!("cannot open {name} (/dev/infiniband/{node}): {error}; {}", remedy(error));
    });
}

pub(super) fn unlisted(guid: u64) {
    warning!(
        "the kernel chose the device with GUID {:016x}, which libibverbs does not list; {ADD_PROVIDER}, and check that its node is in /dev/infiniband",
        u64::from_be(guid)
    );
}

pub(super) fn no_id(error: Errno) {
    let remedy = match error {
        Errno::EACCES => OWN_CHANNEL,
        Errno::EINVAL => "check the port space",
        _ => remedy(error),
    };
    warning!("cannot create an id: {error}; {remedy}");
}

pub(super) fn unknown_id(uid: u64, is_inherited: bool) {
    if is_inherited {
        warning!("id {uid:#x} is not this process's: after fork, a child must create its own");
    } else {
        warning!("{uid:#x} is not a live id; check that it has not been destroyed already");
    }
}

const PORT_IN_USE: &str = "the RDMA port is in use; \"rdma resource show cm_id\" says by whom";

fn lacks_device(address: &Address, error: Errno) -> bool {
    error == Errno::ENODEV || error == Errno::EADDRNOTAVAIL && is_foreign(address)
}

pub(super) fn unbound(id: &Id, address: &Address, error: Errno) {
    investigate(|| {
        let failure = format_args!("{id}: cannot bind {address}");
        match error {
            _ if lacks_device(address, error) => {
                warning!("{failure}: {}", Deviceless::chosen(*address))
            }
            Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => warning!("{failure}: {PORT_IN_USE}"),
            Errno::EACCES if (1..1024).contains(&address.port()) => warning!(
                "{failure}: a port below 1024 needs CAP_NET_BIND_SERVICE; choose a higher one"
            ),
            Errno::EACCES => warning!("{failure}: {OWN_CHANNEL}"),
            Errno::EINVAL => warning!(
                "{failure}: {error}; bind an id once, and give a link-local address its scope"
            ),
            _ => warning!("{failure}: {error}; {}", remedy(error)),
        }
    });
}

pub(super) fn not_listening(id: &Id, error: Errno) {
    match error {
        Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => warning!("{id}: cannot listen: {PORT_IN_USE}"),
        Errno::EINVAL => warning!("{id}: cannot listen: {error}; use an id that is only bound"),
        Errno::EACCES => warning!("{id}: cannot listen: {OWN_CHANNEL}"),
        _ => warning!("{id}: cannot listen: {error}; {}", remedy(error)),
    }
}

/// The kernel takes a loopback address for the wildcard, but gives loopback no device.
pub(super) fn listening(id: &Id) {
    investigate(|| {
        if let Some(address) = id.source().filter(is_loopback) {
            warning!(
                "{id}: over RoCE nobody can reach this listener at that address, yet it is open at every other: {}",
                Deviceless::chosen(address)
            );
        }
    });
}

fn port_is_down(id: &Id) -> bool {
    let port = id.public.verbs().get().map(|verbs| verbs.query_port(id.public.port_num().get()));
    port.is_some_and(|port| port.is_ok_and(|port| port.state < IBV_PORT_ACTIVE))
}

/// The local end of a connection to `peer`, if it is what lacks a device.
fn deviceless_end(source: Option<&Address>, peer: &Address) -> Option<Deviceless> {
    let chosen = source.filter(|source| source.ip().is_some_and(|ip| !ip.is_unspecified()));
    let chosen = Some(peer).filter(|peer| is_loopback(peer)).or(chosen);
    let routed = net::source_for(peer).ok();
    let address = chosen.copied().or(routed)?;
    Some(Deviceless { address, is_routed: routed.is_some_and(|it| it.ip() == address.ip()) })
}

pub(super) fn unresolved(id: &Id, source: Option<&Address>, peer: &Address, error: Errno) {
    investigate(|| {
        let failure = format_args!("{id}: cannot resolve {peer}");
        match (error, deviceless_end(source, peer)) {
            _ if port_is_down(id) => {
                warning!("{failure}: the port is down; try again when it is up")
            }
            (_, Some(local)) if lacks_device(&local.address, error) => {
                warning!("{failure}: {local}")
            }
            (Errno::EADDRINUSE | Errno::EADDRNOTAVAIL, _) => {
                warning!("{failure}: at this end, {PORT_IN_USE}")
            }
            (Errno::ETIMEDOUT, _) => warning!(
                "{failure}: no neighbour answered; check the address, and that it answers ping"
            ),
            _ if error.is_shortage() => warning!("{failure}: {error}; {}", remedy(error)),
            _ => warning!("{failure}: {error}; check the address and the route to it"),
        }
    });
}

pub(super) fn unrouted(id: &Id, error: Errno) {
    investigate(|| match id.destination().filter(is_loopback) {
        Some(peer) => warning!("{id}: no route: {}", Deviceless::chosen(peer)),
        None if error == Errno::EINVAL => warning!(
            "{id}: no route: {error}; resolve it once, after the address, with a time-out above 0"
        ),
        None => warning!(
            "{id}: no route: {error}; check that the port is up and, on InfiniBand, that a subnet manager runs"
        ),
    });
}

#[derive(Clone, Copy)]
pub(super) enum Queue {
    Cq,
    Qp,
    Srq,
}

pub(super) fn uncreated(id: &Id, queue: Queue, entries: u32, error: Errno) {
    investigate(|| {
        let limits = id.public.verbs().get().and_then(|context| context.query_device().ok());
        let (name, limit) = match queue {
            Queue::Cq => ("a CQ", limits.map(|limits| limits.max_cqe)),
            Queue::Qp => ("a QP", limits.map(|limits| limits.max_qp_wr)),
            Queue::Srq => ("an SRQ", limits.map(|limits| limits.max_srq_wr)),
        };
        let failure = format_args!("{id}: cannot create {name}");
        match (error, limit) {
            (_, Some(limit)) if entries > limit.cast_unsigned() => warning!(
                "{failure}: a depth of {entries} is over the device's limit of {limit}; lower it"
            ),
            // An entry takes about a cache line on real adapters.
            (Errno::ENOMEM, _) => out_of_memory(failure, (entries as usize).saturating_mul(64)),
            _ if error.is_shortage() => warning!("{failure}: {error}; {}", remedy(error)),
            _ => warning!("{failure}: {error}; check its attributes against \"ibv_devinfo -v\""),
        }
    });
}

/// For ENOMEM from a verb that pins about `bytes`.
pub fn out_of_memory(failure: fmt::Arguments<'_>, bytes: usize) {
    investigate(|| match locked_memory_limit() {
        Some(limit) => warning!(
            "{failure}: it needs about {bytes} more bytes of locked memory, and the limit is {limit}; raise it (ulimit -l)"
        ),
        None => warning!(
            "{failure}: the host or the device lacks about {bytes} bytes; free some, or use smaller queues"
        ),
    });
}

pub(super) fn event(event: &Event) {
    investigate(|| describe(event));
}

fn describe(event: &Event) {
    let (id, name, status) = (&*event.id, Name(event.kind), event.status);
    let error = Errno(status.saturating_abs());
    match (event.kind, status) {
        (RDMA_CM_EVENT_ESTABLISHED, _) => info!("{id}: connected"),
        (RDMA_CM_EVENT_DISCONNECTED, _) => info!("{id}: disconnected"),
        (RDMA_CM_EVENT_ADDR_CHANGE, _) => info!("{id}: its interface failed over"),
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

fn rejected(id: &Id, reason: i32) {
    let (name, remedy) = reject::describe(reason);
    warning!("{id}: rejected, reason {reason} ({name}): {remedy}");
}

/// For a transport that has no such reason, but the same cause.
fn refused(id: &Id, like_reason: i32) {
    warning!("{id}: rejected: {}", reject::describe(like_reason).1);
}
