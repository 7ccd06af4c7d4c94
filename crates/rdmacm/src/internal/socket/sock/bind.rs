//! A stream's id and port.

use abi::cma::*;
use abi::verbs::IBV_TRANSPORT_IWARP;
use abi::{Errno, Result};
use os::net;
use proto::address::Address;

use super::role::Role;
use super::state::{Locked, Sock};
use crate::internal::diagnose::{self, Failure};
use crate::internal::socket::options::Options;
use crate::internal::socket::reactor::SocketId;

/// The kernel chooses at random, so this many are enough until TCP has nearly all ports.
const PORT_TRIES: usize = 64;

/// Runs `call`, which gives the connection manager commands, with the socket locked, on a thread
/// that may give them. It is tried again if closed sockets may still hold what it lacks.
pub fn command<R: Send>(
    sock: &Sock,
    call: impl Fn(&mut Locked<'_>) -> diagnose::Result<R> + Sync,
) -> Result<R> {
    let locked_call = || {
        let mut locked = sock.lock();
        call(&mut locked).map_err(|failure| locked.note(failure))
    };
    sock.reactor().retrying(|| sock.reactor().command(locked_call))
}

pub fn bind(sock: &Sock, address: &Address) -> Result<()> {
    if !sock.is_stream() {
        return sock.lock().option_store().udp()?.bind(address);
    }
    let address = sock.checked(address)?;
    command(sock, |locked| bind_locked(locked, &address))
}

pub fn bind_locked(locked: &mut Locked<'_>, address: &Address) -> diagnose::Result<()> {
    let (sock, options) = (locked.sock(), locked.options());
    let is_mapped = address.family() != sock.family();
    if !matches!(locked.role(), Role::Unconnected(_))
        || locked.bound_address().is_some()
        || (is_mapped && options.v6_only == Some(true))
    {
        return Err(Errno::EINVAL.into());
    }
    let id = bound_id(sock, options, address).map_err(|failure| {
        // The connection manager says this too of a port that clashes with a wildcard's.
        let is_clash = failure.errno() == Errno::EADDRNOTAVAIL
            && address.ip().is_some()
            && new_id(sock, options, Some(&address.with_port(0))).is_ok();
        if is_clash { port_in_use() } else { failure }
    })?;
    locked.set_bound_address(id.source());
    *locked.role_mut() = Role::Unconnected(Some(id));
    Ok(())
}

pub fn port_in_use() -> Failure {
    Failure::explained(Errno::EADDRINUSE, "another socket has the port", "choose another port")
}

/// An iWARP listener needs its port in TCP too, of which the kernel's choice takes no account.
fn bound_id(sock: &Sock, options: &Options, address: &Address) -> diagnose::Result<SocketId> {
    let is_chosen_by_kernel = address.ip().is_some() && address.port() == 0;
    let mut tries = if is_chosen_by_kernel { PORT_TRIES } else { 1 };
    loop {
        let id = new_id(sock, options, Some(address))?;
        let may_be_iwarp = id.device().is_none_or(|it| it.transport() == IBV_TRANSPORT_IWARP);
        tries -= 1;
        if tries == 0 || !may_be_iwarp || !id.source().is_some_and(|it| tcp_port_is_taken(&it)) {
            return Ok(id);
        }
    }
}

fn tcp_port_is_taken(address: &Address) -> bool {
    let probe = net::Socket::open(address.family(), libc::SOCK_STREAM, 0);
    probe.and_then(|probe| probe.bind(address)) == Err(Errno::EADDRINUSE)
}

/// An id with these options, bound to `address` if there is one.
pub fn new_id(
    sock: &Sock,
    options: &Options,
    address: Option<&Address>,
) -> diagnose::Result<SocketId> {
    let id = sock.handle().create_id(RDMA_PS_TCP)?;
    if options.reuse_address {
        id.set_flag(RDMA_OPTION_ID_REUSEADDR, true)?;
    }
    if let Some(on) = options.v6_only {
        id.set_flag(RDMA_OPTION_ID_AFONLY, on)?;
    }
    if let Some(tos) = options.tos {
        id.set_tos(tos)?;
    }
    if let Some(address) = address {
        id.bind(address)?;
    }
    Ok(id)
}

/// Takes the id of an unconnected socket. After a failed connect it needs a new one.
pub fn take_id(locked: &mut Locked<'_>) -> diagnose::Result<SocketId> {
    let Role::Unconnected(id) = locked.role_mut() else { return Err(Errno::EINVAL.into()) };
    match id.take() {
        Some(id) => Ok(id),
        None => new_id(locked.sock(), locked.options(), locked.bound_address().as_ref()),
    }
}

/// Destroys an id at once, so that any process can bind its port next. Hold no lock.
pub fn release_port(sock: &Sock, id: Option<SocketId>) {
    if let Some(id) = id {
        let _ = sock.reactor().command(|| {
            drop(id);
            Ok(())
        });
    }
}
