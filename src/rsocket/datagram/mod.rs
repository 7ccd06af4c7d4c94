//! Datagram sockets, as the program sees them.
//!
//! The descriptor is a kernel UDP socket. It owns the port, and carries a peer's datagrams until
//! the two ends know each other's QPs, or for good if either has no device on that route.

mod endpoint;
mod network;
mod path;
mod setup;

use std::collections::VecDeque;
use std::ffi::c_int;

use super::readiness::{HANGUP, IN, OUT, READ_HANGUP};
use super::socket::{Locked, Received, Role, Socket};
use super::wait::{Side, Wait};
use abi::{Errno, Result};
use network::{Arrival, Network, Sent};
use os::buffers::{ReceiveBuffers, SendBuffers};
use proto::address::Address;
use proto::datagram::{BUFFER, max_payload};

/// What a queued datagram counts as against the receive buffer, beside its bytes.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct Datagram {
    network: Network,
    queue: VecDeque<(Address, Vec<u8>)>,
    queued_bytes: usize,
    pub connected_to: Option<Address>,
    read_shut: bool,
    write_shut: bool,
}

impl Datagram {
    pub const UDP_SOURCE: u16 = u16::MAX;

    pub fn has_endpoints(&self) -> bool {
        self.network.has_endpoints()
    }

    pub fn events(&self) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        when(!self.queue.is_empty(), IN)
            | when(self.network.has_room(), OUT | libc::EPOLLWRBAND as u32)
            | when(self.read_shut, IN | READ_HANGUP)
            | when(self.read_shut && self.write_shut, HANGUP)
    }

    /// As in UDP, it takes effect even where it fails.
    pub fn shutdown(&mut self, read: bool, write: bool) -> Result<()> {
        (self.read_shut, self.write_shut) = (self.read_shut || read, self.write_shut || write);
        self.connected_to.map(drop).ok_or(Errno::ENOTCONN)
    }
}

impl Socket {
    pub(super) fn send_datagram(
        &self,
        data: &mut SendBuffers<'_>,
        flags: c_int,
        to: Option<&Address>,
    ) -> Result<usize> {
        if flags & libc::MSG_MORE != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let to = to.map(|to| self.checked_peer(to)).transpose()?;
        let (mut wait, mut payload, length) =
            (Wait::new(Side::Send, flags), [0; BUFFER], data.remaining());
        data.read(&mut payload);
        loop {
            let mut locked = self.lock();
            locked.refresh_datagram();
            let Role::Datagram(datagram) = &locked.role else { return Err(Errno::EBADF) };
            let to = to.or(datagram.connected_to).ok_or(Errno::EDESTADDRREQ)?;
            let payload = payload
                .get(..length)
                .filter(|_| to.ip().is_some_and(|ip| length <= max_payload(ip)));
            let payload = payload.ok_or(Errno::EMSGSIZE)?;
            if datagram.write_shut {
                return Err(Errno::EPIPE);
            }
            locked.error.take().map_or(Ok(()), Err)?;
            match locked.with_network(|network, context| network.send(context, &to, payload)) {
                Some(Err(Errno::EAGAIN)) => wait.sleep(locked)?,
                Some(Ok(Sent::NeedsEndpoint(source))) => {
                    // The first datagram must name our QP, so this thread waits for it.
                    drop(locked);
                    self.service.command(|| {
                        self.make_endpoint(&source);
                        Ok(())
                    })?;
                }
                sent => return sent.unwrap_or(Err(Errno::EBADF)).map(|_| length),
            }
        }
    }

    pub(super) fn receive_datagram(
        &self,
        room: &mut ReceiveBuffers<'_>,
        flags: c_int,
    ) -> Result<Received> {
        let (mut wait, mut has_read_udp) = (Wait::new(Side::Receive, flags), false);
        loop {
            let mut locked = self.lock();
            locked.refresh_datagram();
            if locked.events() & IN == 0 && !std::mem::replace(&mut has_read_udp, true) {
                locked.with_network(Network::read_udp);
            }
            locked.error.take().map_or(Ok(()), Err)?;
            let is_blocking = !locked.nonblocking && flags & libc::MSG_DONTWAIT == 0;
            let Role::Datagram(datagram) = &mut locked.role else { return Err(Errno::EBADF) };
            let Some((from, bytes)) = datagram.queue.front() else {
                if datagram.read_shut && is_blocking {
                    return Ok(Received::default());
                }
                wait.sleep(locked)?;
                continue;
            };
            room.check()?;
            let (copied, length) = (room.write(bytes), bytes.len());
            let from = Some(from.seen_from(self.family));
            if flags & libc::MSG_PEEK == 0 {
                datagram.queue.pop_front();
                datagram.queued_bytes -= length + OVERHEAD;
            }
            let count = if flags & libc::MSG_TRUNC == 0 { copied } else { length };
            return Ok(Received { count, from, truncated: copied < length });
        }
    }

    /// An IPv6 socket also takes plain IPv4 addresses for its peers.
    fn checked_peer(&self, address: &Address) -> Result<Address> {
        let is_whole = address.length() >= Address::any(libc::AF_INET).length();
        self.checked(&if is_whole { address.seen_from(self.family) } else { *address })
    }
}

impl Locked<'_> {
    pub(super) fn connect_datagram(&mut self, address: &Address) -> Result<()> {
        // The kernel checks the address, binds the port and filters what comes by UDP.
        self.descriptor()?.connect(address)?;
        let peer = (address.family() != libc::AF_UNSPEC)
            .then(|| self.descriptor()?.peer_address())
            .transpose()?;
        if let Role::Datagram(datagram) = &mut self.role {
            datagram.connected_to = peer.map(Address::unmapped);
            datagram.network.forget_local_port();
        }
        Ok(())
    }

    /// Lends out the network with what it needs of the socket, and queues what arrives meanwhile.
    fn with_network<R>(
        &mut self,
        act: impl FnOnce(&mut Network, &mut network::Context<'_>) -> R,
    ) -> Option<R> {
        let (socket, state) = (self.socket, &mut **self);
        let (Role::Datagram(datagram), Some(udp)) = (&mut state.role, &state.fd) else {
            return None;
        };
        let Datagram { network, queue, queued_bytes, connected_to, .. } = datagram;
        let limit = state.options.sizes.receive_bytes as usize;
        let mut arrive = |arrival: Arrival<'_>| match arrival {
            Arrival::Error(error) => state.error = Some(error),
            Arrival::Datagram(from, _)
                if connected_to.is_some_and(|it| it.socket_addr() != from.socket_addr()) => {}
            Arrival::Datagram(from, payload) => {
                let mut bytes = Vec::new();
                if *queued_bytes < limit
                    && queue.try_reserve(1).is_ok()
                    && bytes.try_reserve_exact(payload.len()).is_ok()
                {
                    bytes.extend_from_slice(payload);
                    *queued_bytes += payload.len() + OVERHEAD;
                    queue.push_back((from, bytes));
                    state.news |= IN;
                }
            }
        };
        Some(act(network, &mut network::Context { socket, udp, arrive: &mut arrive }))
    }

    pub(super) fn refresh_datagram(&mut self) {
        self.with_network(Network::poll);
    }

    pub(super) fn on_datagram_source(&mut self, source: u16) {
        self.with_network(|network, context| network.on_readable(context, source));
    }
}
