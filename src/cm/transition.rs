//! Moving a QP through its states, with the attributes that the kernel negotiated.

use std::ffi::c_int;

use zerocopy::FromZeros;

use super::id::{Id, Locked};
use crate::memory::{Exposed, Handle};
use crate::verbs::unmarshal_qp_attr;
use abi::ucma::ucma_abi_ece;
use abi::verbs::*;
use abi::{Errno, Result};

/// Mask bits for Ethernet addresses, which some kernels also set on InfiniBand.
const ETHERNET_ONLY: c_int = 0b111 << 21;

#[derive(Clone, Copy)]
struct Transition {
    attr: ibv_qp_attr,
    mask: c_int,
}

impl Transition {
    fn bare(qp_state: ibv_qp_state, also: c_int) -> Self {
        Self {
            attr: ibv_qp_attr { qp_state, ..FromZeros::new_zeroed() },
            mask: IBV_QP_STATE | also,
        }
    }

    fn apply(self, qp: Handle<ibv_qp>) -> Result<()> {
        qp.modify(self.attr, self.mask)
    }
}

impl Id {
    /// Fills `attr` for the state that it names, and returns the mask.
    pub fn init_qp_attr(&self, attr: &Exposed<ibv_qp_attr>) -> Result<c_int> {
        let locked = self.lock();
        Ok(locked.unmarshal(attr, locked.kernel()?.qp_attr(attr.state().get())?))
    }
}

impl Locked<'_> {
    fn unmarshal(&self, attr: &Exposed<ibv_qp_attr>, mut reply: ib_uverbs_qp_attr) -> c_int {
        let mask = reply.qp_attr_mask.cast_signed();
        if let Some(class) = self.reply_class.filter(|_| mask & IBV_QP_AV != 0) {
            reply.ah_attr.grh.traffic_class = class;
            reply.ah_attr.sl = self.reply_level(class).unwrap_or(reply.ah_attr.sl);
        }
        unmarshal_qp_attr(attr, &reply);
        mask
    }

    fn transition(&self, state: ibv_qp_state, reply: ib_uverbs_qp_attr) -> Transition {
        let attr = Exposed::<ibv_qp_attr>::zeroed();
        attr.state().set(state);
        let mask = self.unmarshal(&attr, reply);
        Transition { attr: attr.get(), mask }
    }

    /// Brings a new QP to INIT, or a datagram QP all the way to RTS.
    pub fn initialise_qp(&mut self, qp: Handle<ibv_qp>) -> Result<()> {
        let own = qp.ece()?;
        let requested = Some(self.remote_ece).filter(|ece| ece.vendor_id != 0);
        if let Some(requested) = requested {
            // Another vendor's options mean nothing to this device.
            let options = if requested.vendor_id == own.vendor_id { requested.attr_mod } else { 0 };
            qp.set_ece(ibv_ece { options, ..own })?;
        }

        self.transition(IBV_QPS_INIT, self.kernel()?.qp_attr(IBV_QPS_INIT)?).apply(qp)?;
        if self.id.is_datagram() {
            Transition::bare(IBV_QPS_RTR, 0).apply(qp)?;
            Transition::bare(IBV_QPS_RTS, IBV_QP_SQ_PSN).apply(qp)?;
        }

        let attr_mod = if requested.is_some() { qp.ece()?.options } else { own.options };
        self.local_ece = ucma_abi_ece { vendor_id: own.vendor_id, attr_mod };
        self.initialised_qp = Some(qp);
        Ok(())
    }

    /// Gives the client's QP the options that the server agreed to; none, if it knows no ECE.
    pub fn adopt_reply_ece(&mut self, reply: ucma_abi_ece) -> Result<()> {
        let vendor_id = self.local_ece.vendor_id;
        let options = match reply.vendor_id {
            0 => 0,
            echoed if echoed == vendor_id => reply.attr_mod,
            _ => return Err(Errno::EINVAL),
        };
        self.remote_ece.vendor_id = reply.vendor_id;
        let qp = self.id.public.qp().get();
        qp.map_or(Ok(()), |qp| qp.set_ece(ibv_ece { vendor_id, options, comp_mask: 0 }))
    }

    /// Brings the id's QP, if it has one, to RTS. `depths` are the initiator's and the responder's.
    pub fn make_qp_ready(&self, depths: Option<(u8, u8)>) -> Result<()> {
        let Some(qp) = self.id.public.qp().get() else { return Ok(()) };
        let [init, rtr, rts] = self.kernel()?.qp_attrs([IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        let init = self.transition(IBV_QPS_INIT, init);
        let mut rtr = self.transition(IBV_QPS_RTR, rtr);
        let mut rts = self.transition(IBV_QPS_RTS, rts);
        if self.link_layer() == Some(IBV_LINK_LAYER_INFINIBAND) {
            rtr.mask &= !ETHERNET_ONLY;
        }
        if let Some((initiator, responder)) = depths {
            (rts.attr.max_rd_atomic, rtr.attr.max_dest_rd_atomic) = (initiator, responder);
        }

        // The handshake has changed only the access flags and the P_Key index since INIT, and
        // both can ride on the step to RTR. A driver that refuses them there gets two steps.
        let mut merged = rtr;
        merged.mask |= init.mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX);
        merged.attr.qp_access_flags = init.attr.qp_access_flags;
        merged.attr.pkey_index = init.attr.pkey_index;
        let can_merge = self.bound_device()?.transport() == IBV_TRANSPORT_IB
            && self.initialised_qp == Some(qp)
            && qp.view().state().get() == IBV_QPS_INIT;
        if !can_merge || merged.apply(qp).is_err() {
            init.apply(qp)?;
            rtr.apply(qp)?;
        }
        rts.apply(qp)
    }

    /// Completes the QP's outstanding work with errors, after a connection has failed.
    pub fn flush_qp(&self) {
        if let Some(qp) = self.id.public.qp().get() {
            let _ = Transition::bare(IBV_QPS_ERR, 0).apply(qp);
        }
    }

    /// Readies the QP for a disconnect. iWARP closes gracefully, by draining.
    pub fn stop_qp(&self) -> Result<()> {
        let state = match self.id.public.verbs().get().and_then(|context| context.transport()) {
            Some(IBV_TRANSPORT_IB) => IBV_QPS_ERR,
            Some(IBV_TRANSPORT_IWARP) => IBV_QPS_SQD,
            _ => return Err(Errno::EINVAL),
        };
        self.id.public.qp().get().map_or(Ok(()), |qp| Transition::bare(state, 0).apply(qp))
    }
}
