//! The QP, SRQ and CQs that the library makes for an id, and that the program then owns.
//!
//! In each unsafe function, the domain and whatever the attributes name are null or alive.

use std::ptr;

use abi::Errno;
use abi::verbs::*;
use rdmacm::internal::cm::Device;
use rdmacm::internal::diagnose::{Explain, Problem, Queue, Result};
use verbs::QpRef;
use verbs::raw::{self, Owned, Resource};

use super::id::CmId;
use crate::exposed::{Exposed, member};

/// A CQ and its channel, which are destroyed unless they are given to the id.
struct NewCq {
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
}

impl NewCq {
    /// One for a queue of `entries`, unless it needs none or `existing` serves.
    fn unless(
        existing: Option<*mut ibv_cq>,
        id: &CmId,
        device: &Device,
        entries: u32,
    ) -> Result<Option<Self>> {
        if existing.is_some() || entries == 0 {
            return Ok(None);
        }
        let context = member!(id.public(), verbs).pointer().ok_or(Errno::EINVAL)?;
        // SAFETY: the id's context is open, and the channel is dropped after the CQ.
        let new = unsafe {
            raw::create_comp_channel(context).and_then(|channel| {
                let cq_context = id.public().as_ptr().cast();
                let cq = raw::create_cq(context, entries, cq_context, channel.as_ptr())?;
                Ok(Self { cq, channel })
            })
        };
        new.map(Some).explain(|| device.queue_problem(Queue::Cq, entries))
    }

    fn as_ptr(new: &Option<Self>) -> *mut ibv_cq {
        new.as_ref().map_or(ptr::null_mut(), |new| new.cq.as_ptr())
    }

    fn keep(
        new: Option<Self>,
        cq: &Exposed<*mut ibv_cq>,
        channel: &Exposed<*mut ibv_comp_channel>,
    ) {
        if let Some(new) = new {
            cq.set(new.cq.into_raw());
            channel.set(new.channel.into_raw());
        }
    }
}

/// Fills an optional member of an attribute struct, unless the program has.
fn default_to<T>(
    comp_mask: &Exposed<u32>,
    bit: u32,
    member: &Exposed<*mut T>,
    default: impl FnOnce() -> Result<*mut T>,
) -> Result<()> {
    if comp_mask.get() & bit == 0 || member.get().is_null() {
        member.set(default()?);
        comp_mask.set(comp_mask.get() | bit);
    }
    Ok(())
}

/// Empties a member of the id whose object the API tells us to destroy.
fn take<T: Resource>(member: &Exposed<*mut T>) -> Option<Owned<T>> {
    // SAFETY: the call that we are in gives the object up.
    unsafe { Owned::from_raw(member.take()) }
}

/// Runs `create` on extended attributes that begin with `plain`, and writes those back. Their tail
/// padding covers the mask of the extended ones, so they are written first.
fn extended<Plain: Copy, Extended: zerocopy::FromZeros>(
    plain: &Exposed<Plain>,
    create: impl FnOnce(&Exposed<Extended>) -> Result<()>,
) -> Result<()> {
    const { assert!(size_of::<Plain>() <= size_of::<Extended>()) };
    let whole = Exposed::<Extended>::zeroed();
    // SAFETY: in both pairs of structs that we use, the extended one begins with the plain one.
    let start = unsafe { whole.member(<*mut Extended>::cast::<Plain>) };
    start.set(plain.get());
    create(&whole)?;
    plain.set(start.get());
    Ok(())
}

pub unsafe fn create_qp(
    id: &CmId,
    pd: *mut ibv_pd,
    attr: &Exposed<ibv_qp_init_attr>,
) -> Result<()> {
    extended(attr, |attr: &Exposed<ibv_qp_init_attr_ex>| {
        member!(attr, comp_mask).set(IBV_QP_INIT_ATTR_PD);
        member!(attr, pd).set(pd);
        // SAFETY: by the caller.
        unsafe { create_qp_ex(id, attr) }
    })
}

/// Makes whatever `attr` leaves out, and writes it there. A failure leaves nothing behind.
pub unsafe fn create_qp_ex(id: &CmId, attr: &Exposed<ibv_qp_init_attr_ex>) -> Result<()> {
    let (mut locked, public) = (id.lock(), id.public());
    let device = locked.core_without_channel()?.route().device().cloned();
    let bound = member!(public, verbs).pointer().zip(device).ok_or(Errno::EINVAL);
    let (context, device) = bound.explain(|| Problem::TooEarly("create a QP"))?;
    let (given_send, given_recv) = (member!(attr, send_cq).get(), member!(attr, recv_cq).get());
    let choose = |given: *mut ibv_cq, ours: Option<*mut ibv_cq>| match ours {
        _ if given.is_null() => Ok(ours),
        Some(ours) if ours != given => Err(Errno::EINVAL),
        _ => Ok(Some(given)),
    };
    let send = choose(given_send, member!(public, send_cq).pointer())?;
    let recv = choose(given_recv, member!(public, recv_cq).pointer())?;
    if !member!(public, qp).get().is_null() {
        return Err(Errno::EINVAL.into());
    }
    let (mask, pd) = (member!(attr, comp_mask), member!(attr, pd));
    default_to(mask, IBV_QP_INIT_ATTR_PD, pd, || Ok(member!(public, pd).get()))?;
    // SAFETY: the domain is alive.
    if pd.pointer().is_some_and(|pd| unsafe { (*pd).context } != context) {
        return Err(Errno::EINVAL.into());
    }
    if member!(public, qp_type).get() == IBV_QPT_XRC_RECV {
        default_to(mask, IBV_QP_INIT_ATTR_XRCD, member!(attr, xrcd), || Ok(device.xrcd()?))?;
    }

    let cap = member!(attr, cap).get();
    let new_recv = NewCq::unless(recv, id, &device, cap.max_recv_wr)?;
    let new_send = NewCq::unless(send, id, &device, cap.max_send_wr)?;
    member!(attr, send_cq).set(send.unwrap_or(NewCq::as_ptr(&new_send)));
    member!(attr, recv_cq).set(recv.unwrap_or(NewCq::as_ptr(&new_recv)));
    if member!(attr, srq).get().is_null() {
        member!(attr, srq).set(member!(public, srq).get());
    }

    // SAFETY: by the caller, and the QP is dropped before the new CQs.
    let created = unsafe { raw::create_qp(context, attr.as_ptr()) }
        .explain(|| device.queue_problem(Queue::Qp, cap.max_send_wr.max(cap.max_recv_wr)))
        .and_then(|qp| {
            // SAFETY: the QP is ours.
            locked.core()?.initialise_qp(&unsafe { QpRef::from_raw(qp.as_ptr().cast()) })?;
            Ok(qp)
        });
    if created.is_err() {
        member!(attr, send_cq).set(given_send);
        member!(attr, recv_cq).set(given_recv);
    }
    let qp = created?;
    NewCq::keep(new_send, member!(public, send_cq), member!(public, send_cq_channel));
    NewCq::keep(new_recv, member!(public, recv_cq), member!(public, recv_cq_channel));
    // SAFETY: the QP is ours.
    member!(public, pd).set(unsafe { (*qp.as_ptr()).pd });
    member!(public, qp).set(qp.into_raw());
    Ok(())
}

pub fn destroy_qp(id: &CmId) {
    let (mut locked, public) = (id.lock(), id.public());
    let borrowed = locked.qp();
    let Some(borrowed) = borrowed.get() else { return };
    if let Ok(core) = locked.core_without_channel() {
        core.release_qp(borrowed);
    }
    let qp = take(member!(public, qp));
    // Destroying waits until the program has acknowledged the QP's own events.
    drop(locked);
    drop(qp);
    // An XRC SRQ completes into the id's receive CQ.
    if member!(public, qp_type).get() != IBV_QPT_XRC_RECV || member!(public, srq).get().is_null() {
        destroy_cqs(id);
    }
}

/// It is of the kind that the id's QP type needs.
pub unsafe fn create_srq(
    id: &CmId,
    pd: *mut ibv_pd,
    attr: &Exposed<ibv_srq_init_attr>,
) -> Result<()> {
    let is_xrc = member!(id.public(), qp_type).get() == IBV_QPT_XRC_RECV;
    extended(attr, |attr: &Exposed<ibv_srq_init_attr_ex>| {
        member!(attr, comp_mask).set(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD);
        member!(attr, srq_type).set(if is_xrc { IBV_SRQT_XRC } else { IBV_SRQT_BASIC });
        member!(attr, pd).set(pd);
        // SAFETY: by the caller.
        unsafe { create_srq_ex(id, attr) }
    })
}

pub unsafe fn create_srq_ex(id: &CmId, attr: &Exposed<ibv_srq_init_attr_ex>) -> Result<()> {
    let (mut locked, public, mask) = (id.lock(), id.public(), member!(attr, comp_mask));
    let device = locked.core_without_channel()?.route().device();
    let (context, device) = member!(public, verbs).pointer().zip(device).ok_or(Errno::EINVAL)?;
    if mask.get() & IBV_SRQ_INIT_ATTR_TYPE == 0 {
        return Err(Errno::EINVAL.into());
    }
    default_to(mask, IBV_SRQ_INIT_ATTR_PD, member!(attr, pd), || Ok(member!(public, pd).get()))?;
    let (entries, mut new_cq) = (member!(attr, attr.max_wr).get(), None);
    if member!(attr, srq_type).get() == IBV_SRQT_XRC {
        default_to(mask, IBV_SRQ_INIT_ATTR_XRCD, member!(attr, xrcd), || Ok(device.xrcd()?))?;
        default_to(mask, IBV_SRQ_INIT_ATTR_CQ, member!(attr, cq), || {
            let existing = member!(public, recv_cq).pointer();
            new_cq = NewCq::unless(existing, id, device, entries)?;
            Ok(existing.or(new_cq.as_ref().map(|new| new.cq.as_ptr())).ok_or(Errno::EINVAL)?)
        })?;
    }

    // SAFETY: by the caller.
    let created = unsafe { raw::create_srq(context, attr.as_ptr()) };
    if created.is_err() && new_cq.is_some() {
        member!(attr, cq).set(ptr::null_mut());
    }
    let srq = created.explain(|| device.queue_problem(Queue::Srq, entries))?;
    NewCq::keep(new_cq, member!(public, recv_cq), member!(public, recv_cq_channel));
    if member!(public, pd).get().is_null() {
        member!(public, pd).set(member!(attr, pd).get());
    }
    member!(public, srq).set(srq.into_raw());
    Ok(())
}

pub fn destroy_srq(id: &CmId) {
    let had_srq = take(member!(id.public(), srq)).is_some();
    if had_srq && member!(id.public(), qp).get().is_null() {
        destroy_cqs(id);
    }
}

fn destroy_cqs(id: &CmId) {
    let public = id.public();
    destroy_both(member!(public, recv_cq), member!(public, send_cq));
    destroy_both(member!(public, recv_cq_channel), member!(public, send_cq_channel));
}

/// Programs also put their own CQs in the id, often the same one for both directions.
fn destroy_both<T: Resource>(first: &Exposed<*mut T>, second: &Exposed<*mut T>) {
    if first.get() == second.get() {
        second.set(ptr::null_mut());
    }
    drop([take(first), take(second)]);
}
