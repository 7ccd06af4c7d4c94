//! Waking a thread that is blocked on a completion channel, without the peer or the network.
//!
//! Only a completion ends that sleep. So a QP is made for the purpose, and one receive is flushed.

use abi::Result;
use abi::verbs::*;
use verbs::{CompletionChannel, CompletionQueue, Pd, Qp, QpKind};
use zerocopy::FromZeros;

/// Not that of the connection's own CQ.
const TOKEN: usize = 1;

/// Dropping it takes the event back, so keep it until the sleeper has left.
pub struct LocalEvent {
    _qp: Qp,
}

impl LocalEvent {
    /// It makes several control verbs, as does dropping it.
    pub fn raise(channel: CompletionChannel, pd: &Pd, port_num: u8) -> Result<Self> {
        let mut cq = CompletionQueue::on(channel, 2, TOKEN)?;
        let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, ..FromZeros::new_zeroed() };
        let qp = Qp::new(pd, &cq, QpKind::Reliable, cap)?;
        let state = |qp_state| ibv_qp_attr { qp_state, port_num, ..FromZeros::new_zeroed() };
        let with_port = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        qp.as_ref().modify(state(IBV_QPS_INIT), with_port)?;
        qp.post_receives([(0, None)].into_iter())?;
        cq.arm()?;
        qp.as_ref().modify(state(IBV_QPS_ERR), IBV_QP_STATE)?;
        Ok(Self { _qp: qp })
    }
}
