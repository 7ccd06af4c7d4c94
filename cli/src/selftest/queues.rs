//! Messages on the QP that the library makes for an id.

use std::ptr::{self, null_mut};
use std::time::{Duration, Instant};
use std::{slice, thread};

use abi::cma::rdma_cm_id;
use abi::verbs::*;
use anyhow::{Context, Result, ensure};
use zerocopy::FromZeros;

use super::api::{ibv_create_ah, ibv_reg_mr, rdma_create_qp};
use super::outcome::begin_step;

/// The most that a message has. It is many packets at any MTU.
pub const MESSAGE: usize = 16 * 1024;
/// A datagram arrives behind room for its routing header.
const GRH: usize = 40;

/// Where datagrams go.
#[derive(Clone, Copy)]
pub struct Target {
    pub ah_attr: ibv_ah_attr,
    pub qp_num: u32,
    pub qkey: u32,
}

/// It sends from the first half of its memory, and has a receive posted for the second.
pub struct Queues {
    qp: *mut ibv_qp,
    memory: *mut ibv_mr,
    is_datagram: bool,
}

// SAFETY of the blocks below: the QP outlives the last call, and the memory is never freed.
impl Queues {
    /// # Safety
    /// The id is alive, and is destroyed only after the last call.
    pub unsafe fn new(id: *mut rdma_cm_id) -> Result<Self> {
        let cap = ibv_qp_cap {
            max_send_wr: 2,
            max_recv_wr: 2,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let bytes = vec![0; 2 * MESSAGE].leak();
        let queues = unsafe {
            let qp_type = (*id).qp_type;
            rdma_create_qp(
                id,
                null_mut(),
                &mut ibv_qp_init_attr { cap, qp_type, ..FromZeros::new_zeroed() },
            )?;
            let memory =
                ibv_reg_mr((*id).pd, bytes.as_mut_ptr(), bytes.len(), IBV_ACCESS_LOCAL_WRITE)?;
            Self { qp: (*id).qp, memory, is_datagram: qp_type == IBV_QPT_UD }
        };
        let mut piece = queues.piece(MESSAGE, MESSAGE);
        let mut work = ibv_recv_wr { sg_list: &mut piece, num_sge: 1, ..FromZeros::new_zeroed() };
        let post = queues.operations().post_recv.context("the provider cannot receive")?;
        let code = unsafe { post(queues.qp, &mut work, &mut null_mut()) };
        ensure!(code == 0, "ibv_post_recv: error {code}");
        Ok(queues)
    }

    fn operations(&self) -> &ibv_context_ops {
        unsafe { &(*(*self.qp).context).ops }
    }

    fn at(&self, offset: usize) -> *mut u8 {
        unsafe { (*self.memory).addr.cast::<u8>().add(offset) }
    }

    fn piece(&self, offset: usize, length: usize) -> ibv_sge {
        ibv_sge {
            addr: self.at(offset) as u64,
            length: length as u32,
            lkey: unsafe { (*self.memory).lkey },
        }
    }

    /// Waits for its completion. A datagram needs a `target`.
    pub fn send(&self, data: &[u8], target: Option<Target>) -> Result<()> {
        ensure!(data.len() <= MESSAGE, "a message is too long");
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), self.at(0), data.len()) };
        let mut piece = self.piece(0, data.len());
        let mut work = ibv_send_wr {
            sg_list: &mut piece,
            num_sge: 1,
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED,
            ..FromZeros::new_zeroed()
        };
        if let Some(Target { mut ah_attr, qp_num, qkey }) = target {
            let ah = unsafe { ibv_create_ah((*self.qp).pd, &mut ah_attr) }?;
            work.wr.ud = ibv_send_wr_ud { ah, remote_qpn: qp_num, remote_qkey: qkey };
        }
        let post = self.operations().post_send.context("the provider cannot send")?;
        let code = unsafe { post(self.qp, &mut work, &mut null_mut()) };
        ensure!(code == 0, "ibv_post_send: error {code}");
        self.complete("a send", unsafe { (*self.qp).send_cq }, Duration::MAX).map(drop)
    }

    /// Whether the message has come within the time. It is an error if it is not `expected`.
    pub fn receives(&self, expected: &[u8], limit: Duration) -> Result<bool> {
        let Some(length) = self.complete("a receive", unsafe { (*self.qp).recv_cq }, limit)? else {
            return Ok(false);
        };
        let bytes = unsafe { slice::from_raw_parts(self.at(MESSAGE), length.min(MESSAGE)) };
        ensure!(
            bytes.get(if self.is_datagram { GRH } else { 0 }..) == Some(expected),
            "a message arrived changed"
        );
        Ok(true)
    }

    /// Returns the completion's length.
    fn complete(&self, what: &str, cq: *mut ibv_cq, limit: Duration) -> Result<Option<usize>> {
        begin_step(format_args!("waiting for the completion of {what}"));
        let poll = self.operations().poll_cq.context("the provider cannot poll")?;
        let (start, mut completion) = (Instant::now(), ibv_wc::new_zeroed());
        while start.elapsed() < limit {
            let count = unsafe { poll(cq, 1, &mut completion) };
            ensure!(count >= 0, "ibv_poll_cq failed");
            if count > 0 {
                let ibv_wc { status, vendor_err, byte_len, .. } = completion;
                ensure!(
                    status == IBV_WC_SUCCESS,
                    "{what} failed with status {status}, vendor error {vendor_err:#x}"
                );
                return Ok(Some(byte_len as usize));
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }
}
