//! A datagram socket's QP on one local address.

use std::os::fd::RawFd;

use abi::cma::RDMA_PS_UDP;
use abi::verbs::*;
use abi::{Errno, Result};
use proto::address::Address;
use proto::datagram::BUFFER;
use verbs::{AddressHandle, Batch, CompletionQueue, Destination, Outcome, QpKind, Region, Request};
use zerocopy::FromZeros;

use crate::internal::socket::link::{IdQp, create_region, max_queue_depth};
use crate::internal::socket::options::Sizes;
use crate::internal::socket::reactor::{Handle, SharedId, SocketId};

/// The adapter puts a routing header, or room for one, before each datagram.
const ROUTING_HEADER: usize = 40;
const SLOT: usize = ROUTING_HEADER + BUFFER;
const MAX_SENDS: u32 = 63;

/// The members are dropped in this order, the QP first.
pub struct Endpoint {
    qp: IdQp,
    cq: CompletionQueue,
    /// The receive slots, then the send slots. A completion's id is its slot.
    slots: Region,
    id: SocketId,
    is_software: bool,
    receives: u64,
    sends: u64,
    posted: u64,
    finished: u64,
}

impl Endpoint {
    /// It makes several control verbs, as does dropping it.
    pub fn new(owner: Handle, address: &Address, sizes: Sizes) -> Result<Self> {
        if address.ip().is_some_and(|ip| ip.is_loopback()) {
            return Err(Errno::ENODEV);
        }
        let id = owner.create_id(RDMA_PS_UDP)?;
        id.bind(address)?;
        let device =
            id.device().filter(|it| it.transport() == IBV_TRANSPORT_IB).ok_or(Errno::ENODEV)?;
        let deepest = max_queue_depth(&device);
        // As many as the receive buffer would hold if they were half full.
        let receives = (sizes.receive_bytes / (BUFFER as u32 / 2))
            .min(sizes.receive_queue.unwrap_or(Sizes::USUAL_QUEUE))
            .min(deepest);
        let sends = (sizes.send_bytes / BUFFER as u32)
            .min(sizes.send_queue.unwrap_or(MAX_SENDS))
            .min(deepest);
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_inline_data: sizes.inline,
            ..FromZeros::new_zeroed()
        };
        let pd = device.pd()?;
        let slots = create_region(&id, &pd, (receives + sends) as usize * SLOT, 0)?;
        let cq = CompletionQueue::new(device.context(), receives + sends)?;
        let mut endpoint = Self {
            qp: IdQp::new(&id, &pd, &cq, QpKind::Datagram, cap)?,
            cq,
            slots,
            id,
            is_software: device.is_software(),
            receives: receives.into(),
            sends: sends.into(),
            posted: 0,
            finished: 0,
        };
        endpoint.post_receives(0..endpoint.receives)?;
        endpoint.cq.arm()?;
        Ok(endpoint)
    }

    pub fn qp_number(&self) -> u32 {
        self.qp.as_ref().number()
    }

    /// The completion channel.
    pub fn channel(&self) -> RawFd {
        self.cq.fd()
    }

    pub fn has_id(&self, id: &SharedId) -> bool {
        self.id.is(id)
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

    pub fn send(&mut self, packet: &[u8], to: &AddressHandle, qp: u32) -> Result<()> {
        let slot = self.receives + self.posted % self.sends;
        self.slots.write(slot as usize * SLOT, packet);
        let data = Some(self.slots.local(slot as usize * SLOT, packet.len()));
        self.qp.post(Some(slot), [Request { data, to: Destination::Datagram(to, qp) }])?;
        self.posted += 1;
        Ok(())
    }

    /// Reads the completion channel, which was readable, and asks for the next event.
    pub fn rearm(&mut self) -> Result<()> {
        self.cq.take_event()?;
        self.cq.arm()
    }

    /// Takes in the completions, and shows `deliver` each packet.
    pub fn poll(&mut self, mut deliver: impl FnMut(&[u8])) -> Result<()> {
        let mut batch = Batch::default();
        for _ in 0..self.cq.polls_to_empty() {
            self.cq.poll(&mut batch)?;
            if batch.is_empty() {
                break;
            }
            for completion in batch.iter() {
                match completion.outcome {
                    Outcome::Failed(_) => return Err(Errno::EIO),
                    Outcome::Received { length, .. } if completion.id < self.receives => {
                        self.receive(completion.id, length as usize, &mut deliver)?
                    }
                    _ => self.finished += 1,
                }
            }
        }
        Ok(())
    }

    fn receive(&self, slot: u64, length: usize, deliver: impl FnOnce(&[u8])) -> Result<()> {
        let mut buffer = [0; BUFFER];
        let packet = buffer.get_mut(..length.saturating_sub(ROUTING_HEADER)).ok_or(Errno::EIO)?;
        self.slots.read(slot as usize * SLOT + ROUTING_HEADER, packet);
        self.post_receives([slot].into_iter())?;
        deliver(packet);
        Ok(())
    }
}
