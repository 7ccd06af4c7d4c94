//! A datagram socket as the program sees it.

use std::ffi::c_int;

use abi::{Errno, Result};
use os::buffers::ReceiveBuffers;
use proto::address::Address;

use super::network::{Context, Network, Sent};
use super::receive_queue::ReceiveQueue;
use crate::internal::socket::reactor::SharedId;
use crate::internal::socket::readiness::Events;

/// The result of a receive.
#[derive(Default)]
pub struct Received {
    pub count: usize,
    pub from: Option<Address>,
    pub truncated: bool,
}

#[derive(Default)]
pub struct Datagram {
    network: Network,
    queue: ReceiveQueue,
    is_read_shut: bool,
    is_write_shut: bool,
}

impl Datagram {
    pub fn network(&mut self) -> &mut Network {
        &mut self.network
    }

    pub fn has_endpoints(&self) -> bool {
        self.network.has_endpoints()
    }

    pub fn peer(&self) -> Option<Address> {
        self.queue.peer()
    }

    pub fn is_read_shut(&self) -> bool {
        self.is_read_shut
    }

    pub fn take_error(&mut self) -> Option<Errno> {
        self.queue.take_error()
    }

    pub fn take_new_arrival(&mut self) -> bool {
        self.queue.take_new_arrival()
    }

    pub fn events(&self) -> Events {
        Events::IN.when(self.queue.front().is_some())
            | (Events::OUT | Events::WRITE_BAND).when(self.network.has_room())
            | (Events::IN | Events::READ_HANGUP).when(self.is_read_shut)
            | Events::HANGUP.when(self.is_read_shut && self.is_write_shut)
            | Events::ERROR.when(self.queue.has_error())
    }

    /// The kernel checks the address, binds the port and filters what comes by UDP.
    pub fn connect(&mut self, context: &Context<'_>, address: &Address) -> Result<()> {
        context.udp.connect(address)?;
        let has_peer = address.family() != libc::AF_UNSPEC;
        let peer = has_peer.then(|| context.udp.peer_address()).transpose()?;
        self.queue.set_peer(peer.map(Address::unmapped));
        self.network.forget_local_port();
        Ok(())
    }

    /// As in UDP, it takes effect even where it fails.
    pub fn shutdown(&mut self, read: bool, write: bool) -> Result<()> {
        self.is_read_shut |= read;
        self.is_write_shut |= write;
        if self.peer().is_some() { Ok(()) } else { Err(Errno::ENOTCONN) }
    }

    /// EAGAIN while there is no room.
    pub fn send(&mut self, context: &Context<'_>, to: &Address, payload: &[u8]) -> Result<Sent> {
        if self.is_write_shut {
            return Err(Errno::EPIPE);
        }
        match self.take_error() {
            Some(error) => Err(error),
            None => self.network.send(context, to, payload),
        }
    }

    /// `None` if nothing is queued.
    pub fn receive(
        &mut self,
        room: &mut ReceiveBuffers<'_>,
        flags: c_int,
        family: c_int,
    ) -> Result<Option<Received>> {
        if let Some(error) = self.take_error() {
            return Err(error);
        }
        let Some((from, payload)) = self.queue.front() else { return Ok(None) };
        room.check()?;
        let (copied, length) = (room.write(payload), payload.len());
        let from = Some(from.seen_from(family));
        if flags & libc::MSG_PEEK == 0 {
            self.queue.pop();
        }
        let count = if flags & libc::MSG_TRUNC == 0 { copied } else { length };
        Ok(Some(Received { count, from, truncated: copied < length }))
    }

    /// Takes in what the QPs have received and sent.
    pub fn poll(&mut self, context: &Context<'_>) {
        self.network.poll(context, &mut self.queue);
    }

    pub fn read_udp(&mut self, context: &Context<'_>) {
        self.network.read_udp(context, &mut self.queue);
    }

    /// For the reactor, which knows the descriptor by `index`.
    pub fn on_readable(&mut self, context: &Context<'_>, index: u16) {
        self.network.on_readable(context, &mut self.queue, index);
    }

    /// What its QP has received is kept.
    pub fn on_device_removal(&mut self, context: &Context<'_>, id: &SharedId) {
        self.poll(context);
        self.network.lose_device(context, id);
    }
}
