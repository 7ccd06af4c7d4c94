//! Stream sockets.

mod close;
mod connect;
mod connection;
mod heat;
mod iomap;
mod keep_alive;
mod link;
mod listener;
mod transfer;

pub(super) use connect::Attempt;
pub(super) use connection::Connection;
pub(super) use keep_alive::KeepAlive;
pub(super) use link::{create_qp, create_region};
pub(super) use listener::Listener;

use std::ffi::c_int;

use super::socket::{Locked, Role};
use crate::abi::cma::*;
use crate::abi::{Errno, Result};
use crate::cm::id::{Id, Tentative};
use crate::proto::address::Address;

pub(super) fn set_tos(id: &Id, tos: u8) -> Result<()> {
    id.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos])
}

impl Locked<'_> {
    /// An id with the socket's options, bound to `address` if there is one.
    fn new_id(&self, address: Option<&Address>) -> Result<Tentative> {
        let (id, options) =
            (self.socket.service.create_id(self.socket.token, RDMA_PS_TCP)?, self.options);
        let set =
            |name, on: bool| id.set_option(RDMA_OPTION_ID, name, &c_int::from(on).to_ne_bytes());
        options
            .reuse_address
            .then_some(true)
            .map_or(Ok(()), |on| set(RDMA_OPTION_ID_REUSEADDR, on))?;
        options.v6_only.map_or(Ok(()), |on| set(RDMA_OPTION_ID_AFONLY, on))?;
        options.tos.map_or(Ok(()), |tos| set_tos(&id, tos))?;
        address.map_or(Ok(()), |address| id.bind(address))?;
        Ok(id)
    }

    /// Takes the id of an unconnected socket. After a failed connect it needs a new one.
    fn take_id(&mut self) -> Result<Tentative> {
        let Role::Unconnected(id) = &mut self.role else { return Err(Errno::EINVAL) };
        id.take().map_or_else(|| self.new_id(self.local.as_ref()), Ok)
    }

    pub(super) fn bind_stream(&mut self, address: &Address) -> Result<()> {
        let is_mapped = address.family() != self.socket.family;
        if !matches!(self.role, Role::Unconnected(_))
            || self.local.is_some()
            || (is_mapped && self.options.v6_only == Some(true))
        {
            return Err(Errno::EINVAL);
        }
        let id = self.new_id(Some(address)).map_err(|error| {
            // The connection manager says this too of a port that clashes with a wildcard's.
            let is_ours =
                || address.ip().is_some() && self.new_id(Some(&address.with_port(0))).is_ok();
            if error == Errno::EADDRNOTAVAIL && is_ours() { Errno::EADDRINUSE } else { error }
        })?;
        self.local = id.source();
        self.role = Role::Unconnected(Some(id));
        Ok(())
    }

    pub(super) fn shutdown_stream(&mut self, read: bool, write: bool) -> Result<()> {
        match &mut self.role {
            Role::Connected(connection) => return connection.shutdown(read, write),
            Role::Listening(_) if read => self.stop_listening(),
            Role::Listening(_) => {}
            Role::Connecting(_) => self.fail_connect(Errno::ECONNRESET),
            _ => return Err(Errno::ENOTCONN),
        }
        Ok(())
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
