//! Says in the log why something failed, and what to do about it.
//!
//! The causes are investigated only when a line is written.

use std::fmt;
use std::net::IpAddr;

use super::channel;
use super::event::{Event, Name};
use super::id::Id;
use super::kernel::KernelId;
use crate::abi::cma::*;
use crate::abi::verbs::{IBV_QPT_RC, ibv_device};
use crate::abi::{Errno, Result};
use crate::proto::address::Address;
use crate::proto::reject;
use crate::sys::log::{self, Level, info, warning};
use crate::sys::memory::Handle;
use crate::sys::{fd, locked_memory_limit, net};

const ADD_SOFT_ROCE: &str = "add Soft-RoCE with \"rdma link add rxe0 type rxe netdev INTERFACE\"";
const RAISE_DESCRIPTORS: &str = "raise the limit on open files (ulimit -n)";

pub(super) fn no_devices() {
    warning!(
        "there is no RDMA device; load the adapter's driver and ib_uverbs, or {ADD_SOFT_ROCE}"
    );
}

pub(super) fn no_channel(error: Errno) {
    let remedy = || match error {
        Errno::ENOENT | Errno::ENODEV
            if fd::access(c"/sys/class/misc/rdma_cm", libc::F_OK).is_err() =>
        {
            "rdma_ucm is not loaded: run \"modprobe rdma_ucm\""
        }
        Errno::ENOENT | Errno::ENODEV => {
            "the device node is missing: run \"udevadm trigger\", or pass /dev/infiniband into the container"
        }
        _ => open_remedy(error),
    };
    warning!("cannot open /dev/infiniband/rdma_cm: {error}; {}", remedy());
}

pub(super) fn unopened(device: Handle<ibv_device>, error: Errno) {
    let (name, node) = (device.name(), device.node_name());
    warning!("cannot open {name} (/dev/infiniband/{node}): {error}; {}", open_remedy(error));
}

fn open_remedy(error: Errno) -> &'static str {
    match error {
        Errno::EACCES | Errno::EPERM => {
            "the node is unreadable: give this user read and write permission (udev's default is mode 0666)"
        }
        Errno::EMFILE | Errno::ENFILE => RAISE_DESCRIPTORS,
        Errno::ENOMEM => "free some memory, or raise the locked-memory limit (ulimit -l)",
        _ => "see the kernel's log",
    }
}

pub(super) fn unlisted(guid: u64) {
    warning!(
        "the kernel chose the device with GUID {:016x}, which libibverbs does not list; install its provider (ibverbs-providers), and check that its node is in /dev/infiniband",
        u64::from_be(guid)
    );
}

pub(super) fn unbound(id: &Id, address: &Address, error: Errno) {
    match error {
        Errno::ENODEV | Errno::EADDRNOTAVAIL => {
            warning!("{id}: cannot bind: {}", Deviceless(address))
        }
        Errno::EADDRINUSE => {
            warning!(
                "{id}: cannot bind {address}: the RDMA port is in use; \"rdma resource show cm_id\" says by whom"
            );
        }
        _ => warning!("{id}: cannot bind {address}: {error}"),
    }
}

pub(super) fn listening(id: &Id) {
    if log::enabled(Level::Warn)
        && let Some(address) = id.source().filter(is_loopback)
    {
        warning!("{id}: nobody can reach this listener: {}", Deviceless(&address));
    }
}

pub(super) fn unresolved(id: &Id, source: Option<&Address>, peer: &Address, error: Errno) {
    if !log::enabled(Level::Warn) {
        return;
    }
    let source =
        source.copied().filter(|source| source.ip().is_some_and(|ip| !ip.is_unspecified()));
    let local =
        if is_loopback(peer) { Some(*peer) } else { source.or_else(|| net::source_for(peer).ok()) };
    let port = id.public.port_num().get();
    let port_is_down = id.public.verbs().get().is_some_and(|context| {
        context.query_port(port).is_ok_and(|port| port.state < crate::abi::verbs::IBV_PORT_ACTIVE)
    });
    match (error, local) {
        _ if port_is_down => {
            warning!("{id}: cannot resolve {peer}: the port is down; try again when it is up")
        }
        (Errno::ENODEV | Errno::EADDRNOTAVAIL, Some(local)) => {
            warning!("{id}: cannot resolve {peer}: {}", Deviceless(&local));
        }
        (Errno::ETIMEDOUT, _) => {
            warning!(
                "{id}: cannot resolve {peer}: no neighbour answered; check the address, and that it answers ping"
            );
        }
        _ => {
            warning!("{id}: cannot resolve {peer}: {error}; check the address and the route to it")
        }
    }
}

pub(super) fn uncreated(id: &Id, what: &str, entries: u32, error: Errno) {
    if !log::enabled(Level::Warn) {
        return;
    }
    let limits = id.public.verbs().get().and_then(|context| context.query_device().ok());
    let limit =
        limits.map_or(0, |limits| if what == "CQ" { limits.max_cqe } else { limits.max_qp_wr });
    match error {
        Errno::EINVAL if entries > limit.cast_unsigned() => {
            warning!(
                "{id}: cannot create a {what}: a depth of {entries} is over the device's limit of {limit}; lower it"
            );
        }
        // An entry takes at least a cache line on real adapters.
        Errno::ENOMEM => {
            out_of_memory(format_args!("{id}: cannot create a {what}"), entries as usize * 64)
        }
        _ => warning!(
            "{id}: cannot create a {what} of {entries} entries: {error}; check its attributes against ibv_devinfo -v"
        ),
    }
}

/// For ENOMEM from a verb that pins about `bytes`.
pub fn out_of_memory(failure: fmt::Arguments<'_>, bytes: usize) {
    match locked_memory_limit() {
        Some(limit) => warning!(
            "{failure}: it needs at least {bytes} more bytes of locked memory, and the limit is {limit}; raise it (ulimit -l)"
        ),
        None => {
            warning!("{failure}: the host or the device is out of memory ({bytes} bytes needed)")
        }
    }
}

pub(super) fn event(event: &Event) {
    if !log::enabled(Level::Warn) {
        return;
    }
    let (id, name, status) = (&*event.id, Name(event.kind), event.status);
    let error = Errno(status.saturating_abs());
    match (event.kind, status) {
        (RDMA_CM_EVENT_ESTABLISHED, _) => info!("{id}: connected"),
        (RDMA_CM_EVENT_DISCONNECTED, _) => info!("{id}: disconnected"),
        (RDMA_CM_EVENT_ADDR_CHANGE, _) => info!("{id}: its interface failed over"),
        (RDMA_CM_EVENT_ADDR_ERROR, _) => {
            id.destination().inspect(|peer| unresolved(id, id.source().as_ref(), peer, error));
        }
        (RDMA_CM_EVENT_ROUTE_ERROR, _) => {
            warning!(
                "{id}: no route: {error}; check that the port is up and, on InfiniBand, that a subnet manager runs"
            );
        }
        (RDMA_CM_EVENT_REJECTED, 1..) => rejected(id, status),
        // iWARP passes on TCP's errors, and a datagram service has statuses of its own.
        (RDMA_CM_EVENT_REJECTED, _) if error == Errno::ECONNREFUSED => {
            rejected(id, reject::NO_LISTENER)
        }
        (RDMA_CM_EVENT_UNREACHABLE, 1) => rejected(id, reject::NO_LISTENER),
        (RDMA_CM_EVENT_REJECTED, _) | (RDMA_CM_EVENT_UNREACHABLE, 2..) => {
            rejected(id, reject::BY_PROGRAM)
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

fn is_loopback(address: &Address) -> bool {
    address.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
}

/// Says why a local address has no RDMA device, and which addresses do.
struct Deviceless<'a>(&'a Address);

impl fmt::Display for Deviceless<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(ip) = self.0.ip() else {
            return write!(out, "no RDMA port has the address {}", self.0);
        };
        let mut is_local = is_loopback(self.0);
        if is_local {
            write!(out, "loopback ({ip}) has no RDMA device")?;
        } else {
            let _ = net::for_each_interface(|name, address| {
                if address.ip() == Some(ip) && !std::mem::replace(&mut is_local, true) {
                    let _ = write!(
                        out,
                        "the interface that the route uses, {name} ({ip}), has no RDMA device"
                    );
                }
            });
        }
        if !is_local {
            write!(out, "{ip} is not an address of this host")?;
        }

        let mut separator = "; use an address that has one: ";
        let _ = for_each_usable_address(|name, ip| {
            let _ = write!(out, "{}{ip} ({name})", std::mem::replace(&mut separator, ", "));
        });
        write!(out, "; or {ADD_SOFT_ROCE}")
    }
}

/// The kernel knows best which addresses have a device, so each is bound for a moment.
fn for_each_usable_address(mut visit: impl FnMut(log::Text<'_>, IpAddr)) -> Result<()> {
    let channel = channel::open()?;
    net::for_each_interface(|name, address| {
        let Some(ip) = address.ip().filter(|ip| !ip.is_loopback()) else { return };
        let Ok(probe) = KernelId::create(channel.handle().fd(), 0, RDMA_PS_TCP, IBV_QPT_RC) else {
            return;
        };
        if probe.bind(address).is_ok() {
            visit(name, ip);
        }
        let _ = probe.destroy();
    })
}
