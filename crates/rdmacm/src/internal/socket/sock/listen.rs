//! Listening, and what a worker does for a listener.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::cma::*;
use abi::{Errno, Result};
use os::log::{info, warning};
use proto::address::Address;

use super::role::Role;
use super::state::{Locked, Sock};
use super::{answer, bind};
use crate::internal::cm::Event;
use crate::internal::diagnose;
use crate::internal::socket::listener::{Listener, Request, Step};
use crate::internal::socket::reactor::{SharedId, SocketId};

/// Two sockets' locks have no order, so neither waits longer than this for the other.
const OTHER_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

pub fn listen(sock: &Sock, backlog: c_int) -> Result<()> {
    bind::command(sock, |locked| {
        match locked.role() {
            Role::Datagram(_) => return Err(Errno::EOPNOTSUPP.into()),
            Role::Listening(_) => {}
            Role::Unconnected(_) if !locked.has_unreported_connect() => start(locked)?,
            _ => return Err(Errno::EINVAL.into()),
        }
        if let Some(listener) = locked.listener() {
            listener.set_backlog(backlog);
        }
        answer_requests(locked);
        Ok(())
    })
}

fn start(locked: &mut Locked<'_>) -> diagnose::Result<()> {
    if locked.bound_address().is_none() {
        bind::bind_locked(locked, &Address::any(locked.sock().family()))?;
    }
    let mut listener = Listener::new(locked.sock().handle())?;
    let id = bind::take_id(locked)?;
    let retry = |failure| if release_shared_port(locked) { id.listen() } else { Err(failure) };
    if let Err(failure) = id.listen().or_else(retry) {
        *locked.role_mut() = Role::Unconnected(Some(id));
        // The address was there for the bind, so it is the port that clashes.
        let is_clash = failure.errno() == Errno::EADDRNOTAVAIL;
        return Err(if is_clash { bind::port_in_use() } else { failure });
    }
    listener.set_id(id);
    *locked.role_mut() = Role::Listening(listener);
    Ok(())
}

/// TCP lets one of the sockets that share a port listen, and the connection manager does not.
/// So ours give their ids up until they need them. Returns whether any did.
fn release_shared_port(locked: &Locked<'_>) -> bool {
    let port_of = |locked: &Locked<'_>| locked.bound_address().map(|local| local.port());
    let (sock, deadline) = (locked.sock(), Instant::now() + OTHER_LOCK_TIMEOUT);
    let mut has_released = false;
    for other in sock.runtime().sockets.all(deadline).iter().flatten() {
        if other.handle().token() != sock.handle().token()
            && let Some(mut other) = other.lock_until(deadline)
            && other.options().reuse_address
            && port_of(&other) == port_of(locked)
            && let Role::Unconnected(id) = other.role_mut()
            && let Some(id) = id.take()
        {
            drop(other);
            drop(id);
            has_released = true;
        }
    }
    has_released
}

pub fn on_request(sock: &Sock, id: SocketId, private_data: &[u8]) {
    let request = match Request::parse(id, sock.family(), private_data) {
        Ok(request) => request,
        Err(id) => return sock.reactor().retire(id),
    };
    let rejected = match sock.lock().listener() {
        Some(listener) => listener.enqueue(request),
        None => Some(request),
    };
    if let Some(request) = rejected {
        sock.reactor().retire(request);
    }
}

/// The id is bound to a device, and the address may have moved to another.
pub fn on_event(sock: &Sock, id: &SharedId, event: &Event<'_>) {
    if matches!(event.kind, RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_DEVICE_REMOVAL) {
        let mut locked = sock.lock();
        let is_own = locked.role().has_id(id);
        let id = locked.listener().filter(|_| is_own).and_then(Listener::take_id);
        drop(locked);
        drop(id);
    }
}

/// For a worker. Listens again if it has to, and answers the requests that there is room for.
pub fn maintain(sock: &Sock) {
    let mut locked = sock.lock();
    if locked.listener().is_some_and(|listener| listener.needs_id()) {
        let (options, local) = (*locked.options(), locked.bound_address());
        drop(locked);
        let id = bind::new_id(sock, &options, local.as_ref());
        let id = id.and_then(|id| id.listen().map(|()| id));
        locked = sock.lock();
        match (locked.listener().filter(|listener| listener.needs_id()), id) {
            (Some(listener), Ok(id)) => {
                info!("{}: followed its address", *id);
                listener.set_id(id);
            }
            (None, Ok(id)) => sock.reactor().retire(id),
            (_, Err(_)) => {}
        }
    }
    answer_requests(&mut locked);
}

/// Also sets the timer, if time alone can change what the listener does.
pub fn answer_requests(locked: &mut Locked<'_>) {
    let (sock, now) = (locked.sock(), Instant::now());
    while let Some(listener) = locked.listener() {
        match listener.next_step(now) {
            Step::Answer(request) => {
                if let Err(error) = answer::start(locked, request) {
                    warning!("a request could not be accepted: {error}");
                }
            }
            Step::DropSilent => _ = answer::drop_silent(sock, listener.backlog()),
            Step::Wait(time) => return locked.set_timer(time),
        }
    }
}
