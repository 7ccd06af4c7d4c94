//! A QP of our own, and posting work to it.

use std::mem::MaybeUninit;
use std::ptr;

use abi::cma::RDMA_UDP_QKEY;
use abi::verbs::*;
use abi::{Errno, Result};
use os::heap::Shared;
use proto::stream::wire::Extent;
use zerocopy::FromZeros;

use crate::bindings::{ibv_create_qp, status};
use crate::context::Pd;
use crate::cq::{CompletionQueue, CqObjects};
use crate::memory::Local;
use crate::owned::Owned;
use crate::qp_ref::QpRef;
use crate::work::{Destination, Request};

/// So many receives are posted with one call.
const RECEIVE_BATCH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum QpKind {
    Reliable,
    Datagram,
}

/// It is destroyed with its last clone.
#[derive(Clone)]
pub struct Qp(Shared<Objects>);

/// The members are dropped in this order.
struct Objects {
    qp: Owned<ibv_qp>,
    _cq: Shared<CqObjects>,
    pd: Pd,
    kind: QpKind,
    inline_limit: u32,
}

impl Qp {
    /// Both queues complete in `cq`, and each request has one piece at most.
    pub fn new(pd: &Pd, cq: &CompletionQueue, kind: QpKind, cap: ibv_qp_cap) -> Result<Self> {
        let raw_cq = cq.objects().as_ptr_for(pd.context())?;
        let mut attr = ibv_qp_init_attr {
            send_cq: raw_cq,
            recv_cq: raw_cq,
            cap: ibv_qp_cap { max_send_sge: 1, max_recv_sge: 1, ..cap },
            qp_type: if kind == QpKind::Datagram { IBV_QPT_UD } else { IBV_QPT_RC },
            ..FromZeros::new_zeroed()
        };
        // SAFETY: the domain and the CQ are one device's, and are dropped after the QP.
        let qp = unsafe { Owned::create(|| ibv_create_qp(pd.as_ptr(), &mut attr)) }?;
        let inline_limit = attr.cap.max_inline_data;
        Shared::new(Objects { qp, _cq: cq.objects().clone(), pd: pd.clone(), kind, inline_limit })
            .map(Self)
    }

    pub fn as_ref(&self) -> QpRef<'_> {
        // SAFETY: the borrow keeps the QP alive.
        unsafe { QpRef::from_raw(self.0.qp.as_ptr().cast()) }
    }

    /// Posts the requests with one doorbell. The last has a completion if there is an `id`.
    /// So does any that fails.
    #[inline]
    pub fn post<const N: usize>(&self, id: Option<u64>, requests: [Request<'_>; N]) -> Result<()> {
        const { assert!(N > 0) };
        let mut pieces = requests.map(|request| request.data.map(Local::sge));
        let mut list = [ibv_send_wr::new_zeroed(); N];
        let mut next = ptr::null_mut::<ibv_send_wr>();
        for ((wr, request), piece) in list.iter_mut().zip(requests).zip(&mut pieces).rev() {
            wr.wr_id = id.unwrap_or(0);
            wr.next = next;
            wr.send_flags = if next.is_null() && id.is_some() { IBV_SEND_SIGNALED } else { 0 };
            if let Some(piece) = piece {
                if piece.length <= self.0.inline_limit {
                    wr.send_flags |= IBV_SEND_INLINE;
                }
                wr.sg_list = piece;
                wr.num_sge = 1;
            }
            self.address(wr, request.to)?;
            next = wr;
        }
        let (qp, mut refused) = (self.0.qp.as_ptr(), ptr::null_mut());
        // SAFETY: the operation is the QP's context's, and each piece lies within a region.
        status(unsafe {
            (*(*qp).context).ops.post_send.ok_or(Errno::EOPNOTSUPP)?(qp, next, &mut refused)
        })
    }

    /// A datagram QP follows the address handle in every request, so each must have one.
    #[inline]
    fn address(&self, wr: &mut ibv_send_wr, to: Destination<'_>) -> Result<()> {
        let remote = |at: Extent| ibv_send_wr_rdma { remote_addr: at.address, rkey: at.key };
        wr.opcode = IBV_WR_SEND;
        match (self.0.kind, to) {
            (QpKind::Reliable, Destination::Queue) => {}
            (QpKind::Reliable, Destination::Memory(target, immediate)) => {
                wr.opcode = immediate.map_or(IBV_WR_RDMA_WRITE, |_| IBV_WR_RDMA_WRITE_WITH_IMM);
                wr.imm_data = immediate.unwrap_or(0).to_be();
                wr.wr.rdma = remote(target);
            }
            (QpKind::Reliable, Destination::Read(target)) => {
                wr.opcode = IBV_WR_RDMA_READ;
                wr.send_flags &= !IBV_SEND_INLINE;
                wr.wr.rdma = remote(target);
            }
            (QpKind::Datagram, Destination::Datagram(handle, remote_qpn)) => {
                let ah = handle.as_ptr_for(self.0.pd.context())?;
                wr.wr.ud = ibv_send_wr_ud { ah, remote_qpn, remote_qkey: RDMA_UDP_QKEY };
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    /// Posts a receive for each id, into its buffer if it has one.
    pub fn post_receives<'a>(
        &self,
        receives: impl Iterator<Item = (u64, Option<Local<'a>>)>,
    ) -> Result<()> {
        let mut receives = receives.fuse();
        let mut list = [MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit(); RECEIVE_BATCH];
        loop {
            // Receives are alike, so it does not matter that each batch is linked backwards.
            let mut next = ptr::null_mut();
            for (place, (wr_id, buffer)) in list.iter_mut().zip(&mut receives) {
                let num_sge = buffer.is_some().into();
                let wr = ibv_recv_wr { wr_id, next, sg_list: ptr::null_mut(), num_sge };
                let (wr, piece) =
                    place.write((wr, buffer.map_or_else(FromZeros::new_zeroed, Local::sge)));
                wr.sg_list = piece;
                next = wr;
            }
            if next.is_null() {
                return Ok(());
            }
            let (qp, mut refused) = (self.0.qp.as_ptr(), ptr::null_mut());
            // SAFETY: the operation is the QP's context's, and the adapter checks each key.
            status(unsafe {
                (*(*qp).context).ops.post_recv.ok_or(Errno::EOPNOTSUPP)?(qp, next, &mut refused)
            })?;
        }
    }
}
