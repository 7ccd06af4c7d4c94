//! The QP, SRQ and CQs that the library makes for an id.

use super::explain::{self, Queue};
use super::id::{Id, Locked};
use crate::memory::{Cookie, Exposed, Handle, Owned, Slot};
use abi::verbs::*;
use abi::{Errno, Result};

/// A CQ and its channel, which are destroyed unless they are given to the id.
struct NewCq {
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
}

impl NewCq {
    /// One for a queue of `entries`, unless it needs none or `existing` serves.
    fn unless(existing: Option<Handle<ibv_cq>>, id: &Id, entries: u32) -> Result<Option<Self>> {
        if existing.is_some() || entries == 0 {
            return Ok(None);
        }
        let context = id.public.verbs().get().ok_or(Errno::EINVAL)?;
        let cookie = Cookie::new(id.public.as_ptr().cast());
        let new = context.create_comp_channel().and_then(|channel| {
            Ok(Self { cq: context.create_cq(entries, cookie, channel.handle())?, channel })
        });
        new.map(Some).inspect_err(|&error| explain::uncreated(id, Queue::Cq, entries, error))
    }

    fn handle(new: &Option<Self>) -> Option<Handle<ibv_cq>> {
        new.as_ref().map(|new| new.cq.handle())
    }

    fn keep(new: Option<Self>, cq: &Slot<ibv_cq>, channel: &Slot<ibv_comp_channel>) {
        if let Some(new) = new {
            cq.put(new.cq);
            channel.put(new.channel);
        }
    }
}

/// Fills an optional member of an attribute struct, unless the program has.
fn default_to<T>(
    comp_mask: &Exposed<u32>,
    bit: u32,
    member: &Slot<T>,
    default: impl FnOnce() -> Result<Option<Handle<T>>>,
) -> Result<()> {
    if comp_mask.get() & bit == 0 || member.get().is_none() {
        member.set(default()?);
        comp_mask.set(comp_mask.get() | bit);
    }
    Ok(())
}

impl Id {
    /// `rdma_create_qp`: as [`Self::create_qp_ex`], with the attributes written back.
    pub fn create_qp(
        &self,
        pd: Option<Handle<ibv_pd>>,
        attr: &Exposed<ibv_qp_init_attr>,
    ) -> Result<()> {
        self.create_plain_qp(pd, attr, true)
    }

    /// Likewise, for a caller that may try again with less, and explains a refusal itself.
    pub fn try_create_qp(
        &self,
        pd: Option<Handle<ibv_pd>>,
        attr: &Exposed<ibv_qp_init_attr>,
    ) -> Result<()> {
        self.create_plain_qp(pd, attr, false)
    }

    fn create_plain_qp(
        &self,
        pd: Option<Handle<ibv_pd>>,
        attr: &Exposed<ibv_qp_init_attr>,
        explains: bool,
    ) -> Result<()> {
        let extended = Exposed::<ibv_qp_init_attr_ex>::zeroed();
        extended.plain().set(attr.get());
        extended.comp_mask().set(IBV_QP_INIT_ATTR_PD);
        extended.pd().set(pd);
        self.make_qp(&extended, explains).inspect(|()| attr.set(extended.plain().get()))
    }

    /// Makes whatever `attr` leaves out, and writes it there. A failure leaves nothing behind.
    pub fn create_qp_ex(&self, attr: &Exposed<ibv_qp_init_attr_ex>) -> Result<()> {
        self.make_qp(attr, true)
    }

    fn make_qp(&self, attr: &Exposed<ibv_qp_init_attr_ex>, explains: bool) -> Result<()> {
        let (mut locked, public) = (self.lock(), &self.public);
        let context = public.verbs().get().ok_or(Errno::EINVAL);
        let context = context.inspect_err(|_| explain::too_early(self, "create a QP"))?;
        let conflict = |ours: &Slot<ibv_cq>, given: &Slot<ibv_cq>| {
            ours.get().zip(given.get()).is_some_and(|(ours, given)| ours != given)
        };
        if public.qp().get().is_some()
            || conflict(public.send_cq(), attr.send_cq())
            || conflict(public.recv_cq(), attr.recv_cq())
        {
            return Err(Errno::EINVAL);
        }
        default_to(attr.comp_mask(), IBV_QP_INIT_ATTR_PD, attr.pd(), || Ok(public.pd().get()))?;
        if attr.pd().get().is_some_and(|pd| pd.view().context().get() != Some(context)) {
            return Err(Errno::EINVAL);
        }
        if public.qp_type().get() == IBV_QPT_XRC_RECV {
            default_to(attr.comp_mask(), IBV_QP_INIT_ATTR_XRCD, attr.xrcd(), || locked.xrcd())?;
        }

        let (given_send, given_recv, cap) =
            (attr.send_cq().get(), attr.recv_cq().get(), attr.cap().get());
        let (send, recv) =
            (given_send.or(public.send_cq().get()), given_recv.or(public.recv_cq().get()));
        let new_recv = NewCq::unless(recv, self, cap.max_recv_wr)?;
        let new_send = NewCq::unless(send, self, cap.max_send_wr)?;
        attr.send_cq().set(send.or(NewCq::handle(&new_send)));
        attr.recv_cq().set(recv.or(NewCq::handle(&new_recv)));
        attr.srq().set(attr.srq().get().or(public.srq().get()));

        let qp = context
            .create_qp(attr)
            .inspect_err(|&error| {
                if explains {
                    explain::uncreated_qp(self, cap, error);
                }
            })
            .and_then(|qp| locked.initialise_qp(qp.handle()).map(|()| qp))
            .inspect_err(|_| {
                attr.send_cq().set(given_send);
                attr.recv_cq().set(given_recv);
            })?;
        NewCq::keep(new_send, public.send_cq(), public.send_cq_channel());
        NewCq::keep(new_recv, public.recv_cq(), public.recv_cq_channel());
        public.pd().set(qp.handle().view().pd().get());
        public.qp().put(qp);
        Ok(())
    }

    pub fn destroy_qp(&self) {
        let mut locked = self.lock();
        locked.detach_groups();
        locked.initialised_qp = None;
        let Some(qp) = self.public.qp().take() else { return };
        // Destroying waits until the program has acknowledged the QP's own events.
        drop(locked);
        drop(qp);
        // An XRC SRQ completes into the id's receive CQ.
        if self.public.qp_type().get() != IBV_QPT_XRC_RECV || self.public.srq().get().is_none() {
            self.destroy_cqs();
        }
    }

    /// `rdma_create_srq`: as [`Self::create_srq_ex`], of the kind that the id's QP type needs.
    pub fn create_srq(
        &self,
        pd: Option<Handle<ibv_pd>>,
        attr: &Exposed<ibv_srq_init_attr>,
    ) -> Result<()> {
        let is_xrc = self.public.qp_type().get() == IBV_QPT_XRC_RECV;
        let extended = Exposed::<ibv_srq_init_attr_ex>::zeroed();
        extended.plain().set(attr.get());
        extended.comp_mask().set(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD);
        extended.srq_type().set(if is_xrc { IBV_SRQT_XRC } else { IBV_SRQT_BASIC });
        extended.pd().set(pd);
        self.create_srq_ex(&extended).inspect(|()| attr.set(extended.plain().get()))
    }

    pub fn create_srq_ex(&self, attr: &Exposed<ibv_srq_init_attr_ex>) -> Result<()> {
        let (locked, public, mask) = (self.lock(), &self.public, attr.comp_mask());
        let context = public.verbs().get().ok_or(Errno::EINVAL)?;
        if mask.get() & IBV_SRQ_INIT_ATTR_TYPE == 0 {
            return Err(Errno::EINVAL);
        }
        default_to(mask, IBV_SRQ_INIT_ATTR_PD, attr.pd(), || Ok(public.pd().get()))?;
        let (entries, mut new_cq) = (attr.max_wr().get(), None);
        if attr.srq_type().get() == IBV_SRQT_XRC {
            default_to(mask, IBV_SRQ_INIT_ATTR_XRCD, attr.xrcd(), || locked.xrcd())?;
            default_to(mask, IBV_SRQ_INIT_ATTR_CQ, attr.cq(), || {
                new_cq = NewCq::unless(public.recv_cq().get(), self, entries)?;
                public.recv_cq().get().or(NewCq::handle(&new_cq)).map(Some).ok_or(Errno::EINVAL)
            })?;
        }

        let srq = context.create_srq(attr).inspect_err(|&error| {
            explain::uncreated(self, Queue::Srq, entries, error);
            if new_cq.is_some() {
                attr.cq().set(None);
            }
        })?;
        NewCq::keep(new_cq, public.recv_cq(), public.recv_cq_channel());
        public.pd().set(public.pd().get().or(attr.pd().get()));
        public.srq().put(srq);
        Ok(())
    }

    pub fn destroy_srq(&self) {
        if self.public.srq().take().is_some() && self.public.qp().get().is_none() {
            self.destroy_cqs();
        }
    }

    /// Programs also put their own CQs in the id, often the same one for both directions.
    fn destroy_cqs(&self) {
        let public = &self.public;
        if public.send_cq().get() == public.recv_cq().get() {
            public.send_cq().set(None);
        }
        if public.send_cq_channel().get() == public.recv_cq_channel().get() {
            public.send_cq_channel().set(None);
        }
        drop([public.recv_cq().take(), public.send_cq().take()]);
        drop([public.recv_cq_channel().take(), public.send_cq_channel().take()]);
    }
}

impl Locked<'_> {
    fn xrcd(&self) -> Result<Option<Handle<ibv_xrcd>>> {
        self.bound_device()?.xrcd().map(Some)
    }
}
