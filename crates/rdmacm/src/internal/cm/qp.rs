//! Moving a QP through its states, with the attributes that the kernel negotiated.

use std::ffi::c_int;

use abi::ucma::ucma_abi_ece;
use abi::verbs::*;
use abi::{Errno, Result};
use zerocopy::FromZeros;

use super::kernel::KernelId;
use super::queue_pair::QueuePair;
use super::route::Route;

/// Mask bits for Ethernet addresses, which some kernels also set on InfiniBand.
const ETHERNET_ONLY: c_int = 0b111 << 21;

/// The arguments of one `ibv_modify_qp`.
#[derive(Clone, Copy)]
pub struct Transition {
    pub attr: ibv_qp_attr,
    pub mask: c_int,
}

impl Transition {
    pub(super) fn bare(qp_state: ibv_qp_state, also: c_int) -> Self {
        let attr = ibv_qp_attr { qp_state, ..FromZeros::new_zeroed() };
        Self { attr, mask: IBV_QP_STATE | also }
    }

    pub(super) fn new(
        state: ibv_qp_state,
        mut reply: ib_uverbs_qp_attr,
        route: &mut Route,
    ) -> Self {
        let mask = reply.qp_attr_mask.cast_signed();
        if mask & IBV_QP_AV != 0
            && let Some((class, level)) = route.reply_class_and_level()
        {
            reply.ah_attr.grh.traffic_class = class;
            reply.ah_attr.sl = level.unwrap_or(reply.ah_attr.sl);
        }
        if mask & IBV_QP_AV != 0 {
            let path = route.qp_path_mut();
            path.peer_qp = reply.dest_qp_num;
            path.gid_index = (reply.ah_attr.is_global != 0).then_some(reply.ah_attr.grh.sgid_index);
            path.mtu_bytes = proto::path::mtu_bytes(reply.path_mtu);
        }
        let retries = route.retries();
        for (bit, chosen, attribute) in [
            (IBV_QP_TIMEOUT, retries.ack_timeout, &mut reply.timeout),
            (IBV_QP_RETRY_CNT, retries.count, &mut reply.retry_cnt),
            (IBV_QP_RNR_RETRY, retries.rnr_count, &mut reply.rnr_retry),
        ] {
            *attribute = chosen.filter(|_| mask & bit != 0).unwrap_or(*attribute);
        }
        let mut transition = Self { mask, ..Self::bare(state, 0) };
        verbs::unmarshal_qp_attr(&mut transition.attr, &reply);
        transition
    }

    pub(super) fn apply(&self, qp: &dyn QueuePair) -> Result<()> {
        qp.modify(&self.attr, self.mask)
    }
}

/// The three steps that connect a QP.
struct Steps {
    init: Transition,
    rtr: Transition,
    rts: Transition,
}

impl Steps {
    /// The handshake has changed only the access flags and the P_Key index since INIT, and both can
    /// ride on the step to RTR. A driver that refuses them there gets two steps.
    fn apply(&self, qp: &dyn QueuePair, may_merge: bool) -> Result<()> {
        let mut merged = self.rtr;
        merged.mask |= self.init.mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX);
        merged.attr.qp_access_flags = self.init.attr.qp_access_flags;
        merged.attr.pkey_index = self.init.attr.pkey_index;
        if !may_merge || merged.apply(qp).is_err() {
            self.init.apply(qp)?;
            self.rtr.apply(qp)?;
        }
        self.rts.apply(qp)
    }
}

/// What an id remembers of its QP, and the options of enhanced connection establishment (ECE).
#[derive(Default)]
pub(super) struct QpSetup {
    local_ece: ucma_abi_ece,
    remote_ece: ucma_abi_ece,
    /// The number of the QP that we moved to INIT on this id's port.
    initialised: Option<u32>,
}

impl QpSetup {
    pub fn request_ece(&self) -> ucma_abi_ece {
        self.local_ece
    }

    /// A reply names the requester's vendor, with the options that our side settled on.
    pub fn reply_ece(&self) -> ucma_abi_ece {
        ucma_abi_ece { vendor_id: self.remote_ece.vendor_id, ..self.local_ece }
    }

    pub fn set_local_ece(&mut self, ece: ibv_ece) {
        self.local_ece = ucma_abi_ece { vendor_id: ece.vendor_id, attr_mod: ece.options };
    }

    pub fn remote_ece(&self) -> ibv_ece {
        let ucma_abi_ece { vendor_id, attr_mod } = self.remote_ece;
        ibv_ece { vendor_id, options: attr_mod, comp_mask: 0 }
    }

    pub fn set_remote_ece(&mut self, ece: ucma_abi_ece) {
        self.remote_ece = ece;
    }

    /// Brings a new QP to INIT, or a datagram QP all the way to RTS.
    pub fn initialise(
        &mut self,
        qp: &dyn QueuePair,
        kernel: KernelId,
        route: &mut Route,
        is_datagram: bool,
    ) -> Result<()> {
        let own = qp.ece()?;
        let requested = Some(self.remote_ece).filter(|ece| ece.vendor_id != 0);
        if let Some(requested) = requested {
            // Another vendor's options mean nothing to this device.
            let options = if requested.vendor_id == own.vendor_id { requested.attr_mod } else { 0 };
            qp.set_ece(ibv_ece { options, ..own })?;
        }

        Transition::new(IBV_QPS_INIT, kernel.qp_attr(IBV_QPS_INIT)?, route).apply(qp)?;
        if is_datagram {
            Transition::bare(IBV_QPS_RTR, 0).apply(qp)?;
            Transition::bare(IBV_QPS_RTS, IBV_QP_SQ_PSN).apply(qp)?;
        }

        let options = if requested.is_some() { qp.ece()?.options } else { own.options };
        self.set_local_ece(ibv_ece { options, ..own });
        self.initialised = Some(qp.number());
        Ok(())
    }

    pub fn forget_qp(&mut self) {
        self.initialised = None;
    }

    /// Gives the client's QP the options that the server agreed to; none, if it knows no ECE.
    pub fn adopt_reply_ece(&mut self, qp: &dyn QueuePair, reply: ucma_abi_ece) -> Result<()> {
        let vendor_id = self.local_ece.vendor_id;
        let options = match reply.vendor_id {
            0 => 0,
            echoed if echoed == vendor_id => reply.attr_mod,
            _ => return Err(Errno::EINVAL),
        };
        self.remote_ece.vendor_id = reply.vendor_id;
        qp.set_ece(ibv_ece { vendor_id, options, comp_mask: 0 })
    }

    /// Brings the QP to RTS. `depths` are the initiator's and the responder's.
    pub fn make_ready(
        &self,
        qp: &dyn QueuePair,
        kernel: KernelId,
        route: &mut Route,
        depths: Option<(u8, u8)>,
    ) -> Result<()> {
        let [init, rtr, rts] = kernel.qp_attrs([IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        let mut steps = Steps {
            init: Transition::new(IBV_QPS_INIT, init, route),
            rtr: Transition::new(IBV_QPS_RTR, rtr, route),
            rts: Transition::new(IBV_QPS_RTS, rts, route),
        };
        if route.is_on_infiniband() {
            steps.rtr.mask &= !ETHERNET_ONLY;
        }
        if let Some((initiator, responder)) = depths {
            steps.rts.attr.max_rd_atomic = initiator;
            steps.rtr.attr.max_dest_rd_atomic = responder;
        }
        let is_as_we_left_it =
            self.initialised == Some(qp.number()) && qp.state() == Some(IBV_QPS_INIT);
        steps.apply(qp, route.has_ib_transport() && is_as_we_left_it)
    }
}

/// Completes the QP's outstanding work with errors, after a connection has failed.
pub(super) fn flush(qp: Option<&dyn QueuePair>) {
    if let Some(qp) = qp {
        let _ = Transition::bare(IBV_QPS_ERR, 0).apply(qp);
    }
}

/// Readies the QP for a disconnect. iWARP closes gracefully, by draining.
pub(super) fn stop(qp: Option<&dyn QueuePair>, route: &Route) -> Result<()> {
    let state = match route.device().map(|device| device.transport()) {
        Some(IBV_TRANSPORT_IB) => IBV_QPS_ERR,
        Some(IBV_TRANSPORT_IWARP) => IBV_QPS_SQD,
        _ => return Err(Errno::EINVAL),
    };
    if let Some(qp) = qp {
        Transition::bare(state, 0).apply(qp)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    #[derive(Default)]
    struct Recorder {
        refuses_flags_at_rtr: bool,
        states: RefCell<Vec<ibv_qp_state>>,
        access_flags: Cell<u32>,
        ece_options: Cell<u32>,
    }

    impl QueuePair for Recorder {
        fn number(&self) -> u32 {
            17
        }

        fn has_srq(&self) -> bool {
            false
        }

        fn modify(&self, attr: &ibv_qp_attr, mask: c_int) -> Result<()> {
            if mask & IBV_QP_ACCESS_FLAGS != 0 {
                if self.refuses_flags_at_rtr && attr.qp_state == IBV_QPS_RTR {
                    return Err(Errno::EINVAL);
                }
                self.access_flags.set(attr.qp_access_flags);
            }
            self.states.borrow_mut().push(attr.qp_state);
            Ok(())
        }

        fn set_ece(&self, ece: ibv_ece) -> Result<()> {
            self.ece_options.set(ece.options);
            Ok(())
        }
    }

    fn connect(qp: Recorder, may_merge: bool) -> Vec<ibv_qp_state> {
        let mut init = Transition::bare(IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS);
        init.attr.qp_access_flags = 6;
        let [rtr, rts] = [IBV_QPS_RTR, IBV_QPS_RTS].map(|state| Transition::bare(state, 0));
        Steps { init, rtr, rts }.apply(&qp, may_merge).unwrap();
        assert_eq!(qp.access_flags.get(), 6);
        qp.states.take()
    }

    #[test]
    fn the_access_flags_arrive_in_one_step_or_in_two() {
        let all = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS];
        assert_eq!(connect(Recorder::default(), true), all[1..]);
        assert_eq!(connect(Recorder::default(), false), all);
        assert_eq!(
            connect(Recorder { refuses_flags_at_rtr: true, ..Default::default() }, true),
            all
        );
    }

    #[test]
    fn a_reply_gives_its_options_only_if_it_names_our_vendor() {
        let options = |vendor_id| {
            let (mut setup, qp) = (QpSetup::default(), Recorder::default());
            setup.set_local_ece(ibv_ece { vendor_id: 0x15b3, options: 7, comp_mask: 0 });
            setup.adopt_reply_ece(&qp, ucma_abi_ece { vendor_id, attr_mod: 5 })?;
            Ok(qp.ece_options.get())
        };
        assert_eq!([0x15b3, 0, 0x8086].map(options), [Ok(5), Ok(0), Err(Errno::EINVAL)]);
    }
}
