//! Stream sockets.

mod answer;
mod backlog;
mod close;
mod connect;
mod connection;
mod heat;
mod host;
mod iomap;
mod keep_alive;
mod link;
mod listener;
mod supervision;
mod transfer;

pub(super) use answer::{Origin, Request};
pub(super) use connect::Attempt;
pub(super) use connection::Connection;
pub(super) use host::Hosts;
pub(super) use keep_alive::KeepAlive;
pub(super) use listener::Listener;

use std::ffi::c_int;

use super::options::Options;
use super::service::SocketId;
use super::socket::{Locked, Role, Socket};
use crate::cm::id::Id;
use abi::cma::*;
use abi::verbs::IBV_TRANSPORT_IWARP;
use abi::{Errno, Result};
use os::net;
use proto::address::Address;

/// The kernel chooses at random, so this many are enough until TCP has nearly all ports.
const PORT_TRIES: usize = 64;

fn tcp_port_is_taken(address: &Address) -> bool {
    let probe = net::Socket::open(address.family(), libc::SOCK_STREAM, 0);
    probe.and_then(|probe| probe.bind(address)) == Err(Errno::EADDRINUSE)
}

pub(super) fn set_tos(id: &Id, tos: u8) -> Result<()> {
    id.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos])
}

impl Socket {
    /// An id with these options, bound to `address` if there is one.
    fn new_id(&self, options: &Options, address: Option<&Address>) -> Result<SocketId> {
        let id = self.service.create_id(self.token, RDMA_PS_TCP)?;
        let set =
            |name, on: bool| id.set_option(RDMA_OPTION_ID, name, &c_int::from(on).to_ne_bytes());
        if options.reuse_address {
            set(RDMA_OPTION_ID_REUSEADDR, true)?;
        }
        if let Some(on) = options.v6_only {
            set(RDMA_OPTION_ID_AFONLY, on)?;
        }
        if let Some(tos) = options.tos {
            set_tos(&id, tos)?;
        }
        if let Some(address) = address {
            id.bind(address)?;
        }
        Ok(id)
    }

    /// Destroys an id at once, so that any process can bind its port next. Hold no lock.
    pub(super) fn release_port(&self, id: Option<SocketId>) {
        if let Some(id) = id {
            let _ = self.service.command(|| {
                drop(id);
                Ok(())
            });
        }
    }
}

impl Locked<'_> {
    fn new_id(&self, address: Option<&Address>) -> Result<SocketId> {
        self.socket.new_id(&self.options, address)
    }

    /// Takes the id of a socket that is only bound, or listens.
    pub(super) fn take_port(&mut self) -> Option<SocketId> {
        match &mut self.role {
            Role::Unconnected(id) | Role::Listening(Listener { id, .. }) => id.take(),
            _ => None,
        }
    }

    /// Takes the id of an unconnected socket. After a failed connect it needs a new one.
    fn take_id(&mut self) -> Result<SocketId> {
        let Role::Unconnected(id) = &mut self.role else { return Err(Errno::EINVAL) };
        id.take().map_or_else(|| self.new_id(self.local.as_ref()), Ok)
    }

    /// An iWARP listener needs its port in TCP too, of which the kernel's choice takes no account.
    fn bound_id(&self, address: &Address) -> Result<SocketId> {
        let is_chosen_by_kernel = address.ip().is_some() && address.port() == 0;
        let mut tries = if is_chosen_by_kernel { PORT_TRIES } else { 1 };
        loop {
            let id = self.new_id(Some(address))?;
            let may_be_iwarp = id.device().is_none_or(|it| it.transport() == IBV_TRANSPORT_IWARP);
            tries -= 1;
            if tries == 0 || !may_be_iwarp || !id.source().is_some_and(|it| tcp_port_is_taken(&it))
            {
                return Ok(id);
            }
        }
    }

    pub(super) fn bind_stream(&mut self, address: &Address) -> Result<()> {
        let is_mapped = address.family() != self.socket.family;
        if !matches!(self.role, Role::Unconnected(_))
            || self.local.is_some()
            || (is_mapped && self.options.v6_only == Some(true))
        {
            return Err(Errno::EINVAL);
        }
        let id = self.bound_id(address).map_err(|error| {
            // The connection manager says this too of a port that clashes with a wildcard's.
            let is_ours =
                || address.ip().is_some() && self.new_id(Some(&address.with_port(0))).is_ok();
            if error == Errno::EADDRNOTAVAIL && is_ours() { Errno::EADDRINUSE } else { error }
        })?;
        self.local = id.source();
        self.role = Role::Unconnected(Some(id));
        Ok(())
    }

    /// Returns the id of a listener that has stopped.
    pub(super) fn shutdown_stream(&mut self, read: bool, write: bool) -> Result<Option<SocketId>> {
        match &mut self.role {
            Role::Connected(connection) => connection.shutdown(read, write)?,
            Role::Listening(listener) if read => {
                let port = listener.id.take();
                self.stop_listening();
                return Ok(port);
            }
            Role::Listening(_) => {}
            Role::Connecting(_) => self.fail_connect(Errno::ECONNRESET),
            _ => return Err(Errno::ENOTCONN),
        }
        Ok(None)
    }

    /// Bytes that came before a reset can still be read, and so still count.
    pub(super) fn unread(&mut self) -> u32 {
        let Role::Connected(connection) = &mut self.role else { return 0 };
        connection.progress();
        connection.machine.unread_count() as u32
    }

    /// The nearest of TCP's states, for `TCP_INFO`.
    pub(super) fn tcp_state(&self) -> u8 {
        const ESTABLISHED: u8 = 1;
        const SYN_SENT: u8 = 2;
        const FIN_WAIT2: u8 = 5;
        const CLOSE: u8 = 7;
        const CLOSE_WAIT: u8 = 8;
        const LISTEN: u8 = 10;
        match &self.role {
            Role::Connected(connection) if connection.has_ended() => CLOSE,
            Role::Connected(connection) if connection.peer_has_ended() => CLOSE_WAIT,
            Role::Connected(connection) if connection.write_shut => FIN_WAIT2,
            Role::Connected(_) => ESTABLISHED,
            Role::Connecting(_) => SYN_SENT,
            Role::Listening(_) => LISTEN,
            _ => CLOSE,
        }
    }
}
