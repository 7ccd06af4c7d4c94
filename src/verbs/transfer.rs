//! The data path: posting work, and learning that it is complete.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;

use zerocopy::FromZeros;

use super::bindings::*;
use super::{Local, created, status};
use crate::memory::{Cookie, Handle, Owned, Resource};
use abi::cma::RDMA_UDP_QKEY;
use abi::verbs::*;
use abi::{Errno, Result};
use os::fd;
use os::fork::PerProcess;
use os::sync::Mutex;
use proto::stream::wire::Extent;

const BATCH: usize = 16;

/// A CQ with a non-blocking channel of its own.
pub struct Completions {
    cq: Owned<ibv_cq>,
    channel: Channel,
    /// How many completions the CQ can be holding.
    capacity: usize,
    /// An event will come, or waits in the channel.
    armed: bool,
}

struct Channel(Handle<ibv_comp_channel>);

impl Channel {
    fn fd(&self) -> RawFd {
        self.0.view().fd().get()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let fd = self.fd();
        // SAFETY: the channel is ours alone. A removed device cannot destroy its CQ, and so
        // leaves it open.
        unsafe {
            if ibv_comp_channel::destroy(self.0.as_ptr()).is_err() {
                libc::close(fd);
            }
        }
    }
}

pub type Batch = [MaybeUninit<ibv_wc>; BATCH];

impl Completions {
    pub const EMPTY_BATCH: Batch = [MaybeUninit::uninit(); BATCH];

    pub fn new(context: Handle<ibv_context>, entries: u32) -> Result<Self> {
        let channel = Channel(context.create_comp_channel()?.release());
        fd::set_nonblocking(channel.fd())?;
        Ok(Self {
            cq: context.create_cq(entries, Cookie::default(), channel.0)?,
            channel,
            capacity: entries as usize,
            armed: false,
        })
    }

    /// So many polls take all that was there before the first, however fast more comes.
    pub fn polls_to_empty(&self) -> usize {
        self.capacity / BATCH + 1
    }

    pub fn cq(&self) -> Handle<ibv_cq> {
        self.cq.handle()
    }

    pub fn fd(&self) -> RawFd {
        self.channel.fd()
    }

    /// Takes some of the completions; none if there are none.
    #[inline]
    pub fn poll<'a>(&self, batch: &'a mut Batch) -> Result<&'a [ibv_wc]> {
        let cq = self.cq().as_ptr();
        // SAFETY: the operation is the CQ's context's, and it fills as many as it returns.
        unsafe {
            let poll = (*(*cq).context).ops.poll_cq.ok_or(Errno::EOPNOTSUPP)?;
            let count = usize::try_from(poll(cq, BATCH as c_int, batch.as_mut_ptr().cast()))
                .map_err(|_| Errno::EIO)?;
            Ok(std::slice::from_raw_parts(batch.as_ptr().cast(), count.min(BATCH)))
        }
    }

    /// Asks for an event at the next completion. Poll afterwards, for those that came before.
    pub fn arm(&mut self) -> Result<()> {
        if !self.armed {
            let cq = self.cq().as_ptr();
            // SAFETY: the operation is the CQ's context's.
            status(unsafe { (*(*cq).context).ops.req_notify_cq.ok_or(Errno::EOPNOTSUPP)?(cq, 0) })?;
            self.armed = true;
        }
        Ok(())
    }

    /// Takes the event from the channel, unless another thread was quicker.
    pub fn take_event(&mut self) -> Result<()> {
        let (mut cq, mut cookie) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and its only CQ is ours.
        match status(unsafe { ibv_get_cq_event(self.channel.0.as_ptr(), &mut cq, &mut cookie) }) {
            Err(Errno::EAGAIN) => return Ok(()),
            result => result?,
        }
        // SAFETY: as above.
        unsafe { ibv_ack_cq_events(cq, 1) };
        self.armed = false;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Destination {
    /// A write, with immediate data if any.
    Memory(Extent, Option<u32>),
    /// A read from there into the data.
    Read(Extent),
    /// The next receive of the connected QP.
    Queue,
    Datagram(Handle<ibv_ah>, u32),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub data: Option<Local<'a>>,
    pub to: Destination,
}

impl Handle<ibv_qp> {
    /// Posts the requests with one doorbell. The last has a completion if there is an `id`.
    /// So does any that fails.
    #[inline]
    pub fn post<const N: usize>(
        self,
        id: Option<u64>,
        inline_limit: u32,
        requests: [Request<'_>; N],
    ) -> Result<()> {
        let mut pieces = requests.map(|request| request.data.map(|data| data.0));
        let mut list = [ibv_send_wr::new_zeroed(); N];
        let mut next = ptr::null_mut::<ibv_send_wr>();
        for ((wr, request), piece) in list.iter_mut().zip(requests).zip(&mut pieces).rev() {
            (wr.wr_id, wr.next) = (id.unwrap_or(0), next);
            wr.send_flags = if next.is_null() && id.is_some() { IBV_SEND_SIGNALED } else { 0 };
            if let Some(piece) = piece {
                wr.send_flags |= if piece.length <= inline_limit { IBV_SEND_INLINE } else { 0 };
                (wr.sg_list, wr.num_sge) = (piece, 1);
            }
            wr.opcode = IBV_WR_SEND;
            match request.to {
                Destination::Memory(target, immediate) => {
                    wr.opcode = if immediate.is_some() {
                        IBV_WR_RDMA_WRITE_WITH_IMM
                    } else {
                        IBV_WR_RDMA_WRITE
                    };
                    wr.imm_data = immediate.unwrap_or(0).to_be();
                    wr.wr.rdma = ibv_send_wr_rdma { remote_addr: target.address, rkey: target.key };
                }
                Destination::Read(target) => {
                    wr.opcode = IBV_WR_RDMA_READ;
                    wr.send_flags &= !IBV_SEND_INLINE;
                    wr.wr.rdma = ibv_send_wr_rdma { remote_addr: target.address, rkey: target.key };
                }
                Destination::Datagram(ah, remote_qpn) => {
                    wr.wr.ud =
                        ibv_send_wr_ud { ah: ah.as_ptr(), remote_qpn, remote_qkey: RDMA_UDP_QKEY };
                }
                Destination::Queue => {}
            }
            next = wr;
        }
        let (qp, mut refused) = (self.as_ptr(), ptr::null_mut());
        // SAFETY: the operation is the QP's context's, and each piece lies within a region.
        status(unsafe {
            (*(*qp).context).ops.post_send.ok_or(Errno::EOPNOTSUPP)?(qp, next, &mut refused)
        })
    }

    /// Posts a receive for each id, into its buffer if it has one.
    pub fn post_receives<'a>(
        self,
        mut receives: impl Iterator<Item = (u64, Option<Local<'a>>)>,
    ) -> Result<()> {
        let mut list = [MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit(); BATCH];
        loop {
            // Receives are alike, so it does not matter that each batch is linked backwards.
            let mut next = ptr::null_mut();
            for (place, (wr_id, buffer)) in list.iter_mut().zip(&mut receives) {
                let wr = ibv_recv_wr {
                    wr_id,
                    next,
                    sg_list: ptr::null_mut(),
                    num_sge: buffer.is_some().into(),
                };
                let (wr, piece) =
                    place.write((wr, buffer.map_or_else(FromZeros::new_zeroed, |it| it.0)));
                wr.sg_list = piece;
                next = wr;
            }
            if next.is_null() {
                return Ok(());
            }
            let (qp, mut refused) = (self.as_ptr(), ptr::null_mut());
            // SAFETY: the operation is the QP's context's, and the adapter checks each key.
            status(unsafe {
                (*(*qp).context).ops.post_recv.ok_or(Errno::EOPNOTSUPP)?(qp, next, &mut refused)
            })?;
        }
    }
}

impl Handle<ibv_pd> {
    pub fn create_ah(self, mut attr: ibv_ah_attr) -> Result<Owned<ibv_ah>> {
        // Some RoCE providers find the neighbour through libnl's global caches, and libnl aborts
        // the process if two threads do so at once.
        static NEIGHBOUR_LOOKUP: PerProcess<Mutex<()>> = PerProcess::new();
        let _alone = NEIGHBOUR_LOOKUP.lock()?;
        // SAFETY: the domain is alive.
        unsafe { created(|| ibv_create_ah(self.as_ptr(), &mut attr)) }
    }
}
