//! A datagram socket's QP on one local address.

use std::net::IpAddr;

use zerocopy::FromZeros;

use crate::memory::Handle;
use crate::rsocket::options::Sizes;
use crate::rsocket::queues::{Qp, create_region};
use crate::rsocket::service::SocketId;
use crate::rsocket::socket::Socket;
use crate::verbs::{Completions, Destination, Region, Request};
use abi::cma::RDMA_PS_UDP;
use abi::verbs::*;
use abi::{Errno, Result};
use proto::address::Address;
use proto::datagram::BUFFER;

/// The adapter puts a routing header, or room for one, before each datagram.
const ROUTING_HEADER: usize = 40;
const SLOT: usize = ROUTING_HEADER + BUFFER;
const MAX_SENDS: u32 = 63;

/// The members are dropped in this order, the QP first.
pub struct Endpoint {
    qp: Qp,
    pub completions: Completions,
    /// The receive slots, then the send slots. A completion's id is its slot.
    slots: Region,
    pub id: SocketId,
    is_software: bool,
    receives: u64,
    sends: u64,
    posted: u64,
    finished: u64,
}

impl Endpoint {
    /// It makes several control verbs, as does dropping it.
    pub fn new(socket: &Socket, address: &Address, sizes: Sizes) -> Result<Self> {
        if address.ip().is_some_and(|ip: IpAddr| ip.is_loopback()) {
            return Err(Errno::ENODEV);
        }
        let id = socket.service.create_id(socket.token, RDMA_PS_UDP)?;
        id.bind(address)?;
        let device =
            id.device().filter(|it| it.transport() == IBV_TRANSPORT_IB).ok_or(Errno::ENODEV)?;
        let deepest = device.limits.max_qp_wr.min(device.limits.max_cqe / 2).cast_unsigned();
        // As many as the receive buffer would hold if they were half full.
        let receives =
            (sizes.receive_bytes / (BUFFER as u32 / 2)).min(sizes.receive_queue).min(deepest);
        let sends = (sizes.send_bytes / BUFFER as u32)
            .min(sizes.send_queue.unwrap_or(MAX_SENDS))
            .min(deepest);
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_inline_data: sizes.inline,
            ..FromZeros::new_zeroed()
        };
        let slots = create_region(&id, device.pd()?, (receives + sends) as usize * SLOT, 0)?;
        let completions = Completions::new(device.context(), receives + sends)?;
        let mut endpoint = Self {
            qp: Qp::new(&id.share(), None, &completions, cap)?,
            completions,
            slots,
            id,
            is_software: device.is_software(),
            receives: receives.into(),
            sends: sends.into(),
            posted: 0,
            finished: 0,
        };
        endpoint.post_receives(0..endpoint.receives)?;
        endpoint.completions.arm()?;
        Ok(endpoint)
    }

    pub fn qp_number(&self) -> u32 {
        self.qp.number()
    }

    pub fn takes_this_threads_posts(&self) -> bool {
        !self.is_software || !self.id.leaves_posts_to_workers()
    }

    fn post_receives(&self, slots: impl Iterator<Item = u64>) -> Result<()> {
        self.qp.post_receives(
            slots.map(|slot| (slot, Some(self.slots.local(slot as usize * SLOT, SLOT)))),
        )
    }

    pub fn is_idle(&self) -> bool {
        self.posted == self.finished
    }

    pub fn has_room(&self) -> bool {
        self.posted - self.finished < self.sends
    }

    pub fn send(&mut self, packet: &[u8], to: Handle<ibv_ah>, qp: u32) -> Result<()> {
        let slot = self.receives + self.posted % self.sends;
        self.slots.write(slot as usize * SLOT, packet);
        let data = Some(self.slots.local(slot as usize * SLOT, packet.len()));
        self.qp.post(Some(slot), [Request { data, to: Destination::Datagram(to, qp) }])?;
        self.posted += 1;
        Ok(())
    }

    /// Takes in one batch of completions, and shows `deliver` each packet. False if there were none.
    pub fn poll(&mut self, mut deliver: impl FnMut(&[u8])) -> Result<bool> {
        let mut batch = Completions::EMPTY_BATCH;
        let completions = self.completions.poll(&mut batch)?;
        for completion in completions {
            if completion.status != IBV_WC_SUCCESS {
                return Err(Errno::EIO);
            } else if completion.wr_id >= self.receives {
                self.finished += 1;
                continue;
            }
            let mut packet = [0; BUFFER];
            let length = (completion.byte_len as usize).saturating_sub(ROUTING_HEADER);
            let packet = packet.get_mut(..length).unwrap_or_default();
            self.slots.read(completion.wr_id as usize * SLOT + ROUTING_HEADER, packet);
            self.post_receives([completion.wr_id].into_iter())?;
            deliver(packet);
        }
        Ok(!completions.is_empty())
    }
}
