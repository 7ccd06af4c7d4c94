//! The client's side of the handshake. A worker takes each step after the first.

use abi::address::AF_IB;
use abi::cma::*;
use abi::{Errno, Result};
use os::log::warning;
use proto::address::Address;
use proto::reject;
use proto::stream::wire::{HELLO_SIZE, Hello};

use super::bind;
use super::role::Role;
use super::state::{Locked, Sock};
use super::wait::{Blocking, Side, Wait};
use crate::internal::cm::Event;
use crate::internal::diagnose::{self, Failure};
use crate::internal::socket::link::Link;
use crate::internal::socket::listener::IP_HEADER;
use crate::internal::socket::reactor::SharedId;
use crate::internal::socket::stream::{Attempt, Reason, Transport};

const RESOLVE_TIMEOUT_MS: u32 = 10_000;

/// A cancellation point.
pub fn connect(sock: &Sock, address: &Address, blocking: Blocking) -> Result<()> {
    let unfinished = bind::command(sock, |locked| begin_or_resume(locked, address))?;
    let (mut locked, mut wait) = (sock.lock(), Wait::new(Side::Send, blocking));
    // As in TCP, a call that begins a connect and may not wait never has its outcome.
    if unfinished == Errno::EINPROGRESS && !blocking.may_wait(&locked) {
        return Err(unfinished);
    }
    while matches!(locked.role(), Role::Connecting(_)) {
        let slept = wait.sleep(locked);
        locked = slept.map_err(|error| if error == Errno::EAGAIN { unfinished } else { error })?;
    }
    locked.ensure_open()?;
    locked.report_connect()
}

/// Returns the error for a call that cannot wait for the outcome.
fn begin_or_resume(locked: &mut Locked<'_>, address: &Address) -> diagnose::Result<Errno> {
    match locked.role() {
        Role::Connecting(_) => Ok(Errno::EALREADY),
        _ if locked.has_unreported_connect() => Ok(Errno::EALREADY),
        Role::Unconnected(_) => {
            begin(locked, &locked.sock().checked(address)?).map(|()| Errno::EINPROGRESS)
        }
        _ => Err(Errno::EISCONN.into()),
    }
}

fn begin(locked: &mut Locked<'_>, peer: &Address) -> diagnose::Result<()> {
    if peer.family() != locked.sock().family() && locked.options().v6_only == Some(true) {
        return Err(Errno::ENETUNREACH.into());
    }
    // A dual-stack socket that is bound to every address reaches IPv4 from the same port.
    if let Some(local) = locked.bound_address().filter(|local| local.family() != peer.family())
        && local.ip().is_some_and(|ip| ip.is_unspecified())
    {
        locked.set_bound_address(Some(Address::any(peer.family()).with_port(local.port())));
        *locked.role_mut() = Role::Unconnected(None);
    }
    let id = bind::take_id(locked)?;
    id.resolve_addr(None, peer, RESOLVE_TIMEOUT_MS)?;
    locked.begin_connect(Role::Connecting(Attempt::new(id)));
    Ok(())
}

/// None once the program has given that attempt up.
fn attempt_of<'a>(locked: &'a mut Locked<'_>, id: &SharedId) -> Option<&'a mut Attempt> {
    match locked.role_mut() {
        Role::Connecting(attempt) if attempt.id().is(id) => Some(attempt),
        _ => None,
    }
}

pub fn on_event(sock: &Sock, id: &SharedId, event: &Event<'_>) {
    if attempt_of(&mut sock.lock(), id).is_none() {
        return;
    }
    let step = match event.kind {
        _ if event.is_notice() => Ok(()),
        RDMA_CM_EVENT_ADDR_RESOLVED => resolve_route(sock, id),
        RDMA_CM_EVENT_ROUTE_RESOLVED => request(sock, id),
        RDMA_CM_EVENT_ESTABLISHED => establish(&mut sock.lock(), id, event.private_data()),
        // A device can reuse a QP's number while the peer still has the earlier connection.
        RDMA_CM_EVENT_REJECTED if event.status == reject::STALE_CONNECTION => {
            restart(sock, id, failure_of(event))
        }
        _ => Err(failure_of(event)),
    };
    conclude(sock, id, step);
}

fn conclude(sock: &Sock, id: &SharedId, step: diagnose::Result<()>) {
    if let Err(failure) = step
        && let mut locked = sock.lock()
        && attempt_of(&mut locked, id).is_some()
    {
        locked.fail_connect(failure);
    }
}

/// Begins again with a new id. Fails with `cause` if that has been done too often.
fn restart(sock: &Sock, id: &SharedId, cause: Failure) -> diagnose::Result<()> {
    let peer = id.destination().ok_or(cause)?;
    let mut locked = sock.lock();
    let (options, bound) = (*locked.options(), locked.bound_address());
    let attempt = attempt_of(&mut locked, id).filter(|it| it.may_restart()).ok_or(cause)?;
    let old = attempt.restart(bind::new_id(sock, &options, None)?);
    let new = attempt.id().share();
    drop(locked);
    // The old id has the port.
    drop(old);
    let bound = bound.map_or(Ok(()), |address| new.bind(&address));
    conclude(sock, &new, bound.and_then(|()| new.resolve_addr(None, &peer, RESOLVE_TIMEOUT_MS)));
    Ok(())
}

/// With the errno that TCP would give.
fn failure_of(event: &Event<'_>) -> Failure {
    let error = match (event.kind, event.outcome()) {
        (RDMA_CM_EVENT_ADDR_ERROR, Err(Errno::ETIMEDOUT)) => Errno::EHOSTUNREACH,
        (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => return Reason::DeviceRemoved.explain(Errno::ENETDOWN),
        // The server withdrew its reply before we had taken it up.
        (RDMA_CM_EVENT_CONNECT_ERROR, Err(Errno::EINVAL)) => Errno::ECONNRESET,
        (_, outcome) => outcome.err().unwrap_or(Errno::ECONNRESET),
    };
    match event.failure.as_ref().and_then(Failure::problem) {
        Some(&problem) => Failure::new(error, problem),
        None => error.into(),
    }
}

fn resolve_route(sock: &Sock, id: &SharedId) -> diagnose::Result<()> {
    let mut locked = sock.lock();
    let (tos, route) = (locked.options().tos, locked.option_store().copy_of_route()?);
    drop(locked);
    if let Some(tos) = tos {
        id.set_tos(tos)?;
    }
    id.resolve_route(&route, RESOLVE_TIMEOUT_MS)
}

fn request(sock: &Sock, id: &SharedId) -> diagnose::Result<()> {
    let sizes = sock.lock().options().sizes;
    let link = sock.reactor().retrying(|| Link::new(sock.handle(), id, sizes))?;
    let mut request = [0; IP_HEADER + HELLO_SIZE];
    request[IP_HEADER..].copy_from_slice(&link.hello().encode());
    let private_data = if sock.family() == AF_IB { &request } else { &request[IP_HEADER..] };
    attempt_of(&mut sock.lock(), id).ok_or(Errno::ECONNABORTED)?;
    if let Err(failure) = id.connect(&link.offer(true, private_data)) {
        // On iWARP the port must be free in TCP too, of which the kernel's choice takes no account.
        let is_clash = link.is_iwarp()
            && matches!(failure.errno(), Errno::EADDRINUSE | Errno::EADDRNOTAVAIL)
            && sock.lock().bound_address().is_none();
        drop(link);
        return if is_clash { restart(sock, id, failure) } else { Err(failure) };
    }
    let mut locked = sock.lock();
    let Some(attempt) = attempt_of(&mut locked, id) else { return Ok(()) };
    let earlier = attempt.set_link(link);
    drop(locked);
    drop(earlier);
    Ok(())
}

fn establish(locked: &mut Locked<'_>, id: &SharedId, reply: &[u8]) -> diagnose::Result<()> {
    let peer = Hello::parse(reply).map_err(|violation| {
        warning!("{id}: the server is no rsocket: {}", violation.0);
        Reason::Violation(violation.0).explain(Errno::ECONNRESET)
    })?;
    let sock = locked.sock();
    let host = sock.runtime().streams.host_of(id.destination())?;
    attempt_of(locked, id).ok_or(Errno::ECONNRESET)?.watch_link(sock.handle())?;
    if let Role::Connecting(attempt) = locked.take_role()
        && let Some(parts) = attempt.into_parts()
    {
        locked.become_connected(Transport::new(sock.handle(), parts, peer, host, None));
    }
    Ok(())
}

/// For a worker. Ends an attempt whose events cannot reach it.
pub fn maintain(locked: &mut Locked<'_>, loss: Option<Errno>) {
    if let Role::Connecting(attempt) = locked.role()
        && let Some(error) = loss.or(attempt.id().is_lost().then_some(Errno::EACCES))
    {
        locked.fail_connect(error.into());
    }
}
