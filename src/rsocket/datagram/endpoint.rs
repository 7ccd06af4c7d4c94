//! A datagram socket's QP on one local address.

use std::net::IpAddr;

use zerocopy::FromZeros;

use crate::abi::cma::RDMA_PS_UDP;
use crate::abi::verbs::*;
use crate::abi::{Errno, Result};
use crate::cm::id::{Id, Tentative};
use crate::proto::address::Address;
use crate::proto::datagram::BUFFER;
use crate::rsocket::options::Sizes;
use crate::rsocket::socket::Socket;
use crate::rsocket::stream::{create_qp, create_region};
use crate::sys::memory::{Handle, Owned};
use crate::verbs::{Completions, Destination, Region, Request};

/// The adapter puts a routing header, or room for one, before each datagram.
const ROUTING_HEADER: usize = 40;
const SLOT: usize = ROUTING_HEADER + BUFFER;
const MAX_SENDS: u32 = 63;

/// The members are dropped in this order, the QP first.
pub struct Endpoint {
    id: Tentative,
    pub completions: Completions,
    /// The receive slots, then the send slots. A completion's id is its slot.
    slots: Region,
    receives: u64,
    sends: u64,
    posted: u64,
    finished: u64,
    inline_limit: u32,
    port: ibv_port_attr,
    gid_index: u8,
}

impl Endpoint {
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
        let port = device.context().query_port(id.public.port_num().get())?;
        let mut endpoint = Self {
            slots: create_region(&id, device.pd()?, (receives + sends) as usize * SLOT, false)?,
            completions: Completions::new(device.context(), receives + sends)?,
            gid_index: gid_index(&id, device.context(), port.gid_tbl_len)?,
            id,
            receives: receives.into(),
            sends: sends.into(),
            posted: 0,
            finished: 0,
            inline_limit: 0,
            port,
        };
        let cap = ibv_qp_cap {
            max_send_wr: sends,
            max_recv_wr: receives,
            max_inline_data: sizes.inline,
            ..FromZeros::new_zeroed()
        };
        endpoint.inline_limit = create_qp(&endpoint.id, None, &endpoint.completions, cap)?;
        endpoint.post_receives(0..endpoint.receives)?;
        endpoint.completions.arm()?;
        Ok(endpoint)
    }

    fn qp(&self) -> Result<Handle<ibv_qp>> {
        self.id.public.qp().get().ok_or(Errno::ENODEV)
    }

    pub fn qp_number(&self) -> u32 {
        self.qp().map_or(0, |qp| qp.view().number().get())
    }

    fn post_receives(&self, slots: impl Iterator<Item = u64>) -> Result<()> {
        self.qp()?.post_receives(
            slots.map(|slot| (slot, Some(self.slots.local(slot as usize * SLOT, SLOT)))),
        )
    }

    /// The handle by which to reach the peer that `resolved` has a route to, and the path's MTU.
    pub fn address_handle(&self, resolved: &Id) -> Result<(Owned<ibv_ah>, usize)> {
        let path = resolved.primary_path().ok_or(Errno::EHOSTUNREACH)?;
        let is_ethernet = self.port.link_layer == IBV_LINK_LAYER_ETHERNET;
        let attr = ibv_ah_attr {
            grh: ibv_global_route {
                dgid: path.dgid,
                flow_label: u32::from_be(path.flow_label),
                sgid_index: self.gid_index,
                hop_limit: path.hop_limit.max(1),
                traffic_class: path.traffic_class,
            },
            // RoCE has no other address than the routing header.
            is_global: (is_ethernet || path.hop_limit > 1).into(),
            dlid: if is_ethernet { 0 } else { u16::from_be(path.dlid) },
            sl: path.sl,
            src_path_bits: (u16::from_be(path.slid) & ((1 << (self.port.lmc & 7)) - 1)) as u8,
            static_rate: path.rate,
            port_num: self.id.public.port_num().get(),
        };
        let handle = self.id.public.pd().get().ok_or(Errno::ENODEV)?.create_ah(attr)?;
        Ok((handle, 128 << u32::from(path.mtu).min(self.port.active_mtu).min(5)))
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
        self.qp()?.post(
            Some(slot),
            self.inline_limit,
            [Request { data, to: Destination::Datagram(to, qp) }],
        )?;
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

/// Where the id's own GID is in its port's table. A RoCE v2 entry follows its v1 twin.
fn gid_index(id: &Id, context: Handle<ibv_context>, table_length: i32) -> Result<u8> {
    let (port, gid) = (id.public.port_num().get(), id.public.sgid().get());
    let holds_it = |index: &u8| {
        i32::from(*index) < table_length && context.query_gid(port, (*index).into()) == Ok(gid)
    };
    let first = (0..u8::MAX).find(holds_it).ok_or(Errno::EADDRNOTAVAIL)?;
    Ok(Some(first + 1).filter(holds_it).unwrap_or(first))
}
