//! Making a socket's QP and registered memory.

use std::ffi::c_int;
use std::ops::Deref;

use abi::Errno;
use abi::verbs::ibv_qp_cap;
use verbs::{CompletionQueue, Pd, Qp, QpKind, Region};

use crate::internal::cm::{Device, explain};
use crate::internal::diagnose::{Failure, Problem, Queue, Result};
use crate::internal::socket::reactor::SharedId;

/// The QP of an id, which is destroyed with this value.
pub struct IdQp {
    qp: Qp,
    id: SharedId,
}

impl IdQp {
    /// Its work completes in `cq`. It may take less inline than `cap` asks for.
    pub fn new(
        id: &SharedId,
        pd: &Pd,
        cq: &CompletionQueue,
        kind: QpKind,
        cap: ibv_qp_cap,
    ) -> Result<Self> {
        let device = id.device().ok_or(Errno::ENODEV)?;
        let qp = device.create_qp(pd, cq, kind, cap).and_then(|qp| id.attach_qp(&qp).map(|()| qp));
        let qp = qp.map_err(|error| {
            let depth = cap.max_send_wr.max(cap.max_recv_wr);
            explain::logged(id, Failure::new(error, device.queue_problem(Queue::Qp, depth)))
        })?;
        Ok(Self { qp, id: id.clone() })
    }
}

impl Deref for IdQp {
    type Target = Qp;

    #[inline]
    fn deref(&self) -> &Qp {
        &self.qp
    }
}

impl Drop for IdQp {
    fn drop(&mut self) {
        self.id.detach_qp();
    }
}

/// For each of a QP's two queues, which share a CQ.
pub fn max_queue_depth(device: &Device) -> u32 {
    device.limits().max_qp_wr.min(device.limits().max_cqe / 2).cast_unsigned()
}

/// As [`Region::new`], with a shortage explained.
pub fn create_region(
    id: &SharedId,
    pd: &Pd,
    length: usize,
    remote_access: c_int,
) -> Result<Region> {
    Region::new(pd, length, remote_access).map_err(|error| match error {
        // The kernel says EPERM when the limit is zero.
        Errno::ENOMEM | Errno::EPERM => out_of_memory(id, "register a socket buffer", length),
        _ => error.into(),
    })
}

/// Logs that `action` could not pin so many bytes.
pub fn out_of_memory(id: &SharedId, action: &'static str, bytes: usize) -> Failure {
    explain::logged(id, Failure::new(Errno::ENOMEM, Problem::PinMemory { action, bytes }))
}
