//! Making queues on objects that a C program keeps alive.
//!
//! In each function, every pointer and whatever the attributes name is alive, belongs to one
//! device, and outlives the result.

#![expect(clippy::missing_safety_doc, reason = "the module states the one contract")]

use std::ffi::{c_int, c_void};

use abi::verbs::*;
use abi::{Errno, Result};

use crate::bindings::*;
pub use crate::owned::{Owned, Resource};

pub unsafe fn create_comp_channel(context: *mut ibv_context) -> Result<Owned<ibv_comp_channel>> {
    // SAFETY: by the caller.
    unsafe { Owned::create(|| ibv_create_comp_channel(context)) }
}

pub unsafe fn create_cq(
    context: *mut ibv_context,
    entries: u32,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
) -> Result<Owned<ibv_cq>> {
    let entries = c_int::try_from(entries).map_err(|_| Errno::EINVAL)?;
    // SAFETY: by the caller.
    unsafe { Owned::create(|| ibv_create_cq(context, entries, cq_context, channel, 0)) }
}

/// Providers without the extended verb can still make a plain SRQ.
pub unsafe fn create_srq(
    context: *mut ibv_context,
    attr: *mut ibv_srq_init_attr_ex,
) -> Result<Owned<ibv_srq>> {
    const PLAIN: u32 = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
    // SAFETY: by the caller, and the extended attributes begin with the plain ones.
    unsafe {
        if (*attr).comp_mask != PLAIN || (*attr).srq_type != IBV_SRQT_BASIC {
            let create = extended_op!(context, create_srq_ex)?;
            return Owned::create(|| create(context, attr));
        }
        let pd = Some((*attr).pd).filter(|pd| !pd.is_null()).ok_or(Errno::EINVAL)?;
        Owned::create(|| ibv_create_srq(pd, attr.cast()))
    }
}

/// Providers without the extended verb can still make a plain QP.
pub unsafe fn create_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> Result<Owned<ibv_qp>> {
    // SAFETY: by the caller, and the extended attributes begin with the plain ones.
    unsafe {
        if (*attr).comp_mask != IBV_QP_INIT_ATTR_PD {
            let create = extended_op!(context, create_qp_ex)?;
            return Owned::create(|| create(context, attr));
        }
        let pd = Some((*attr).pd).filter(|pd| !pd.is_null()).ok_or(Errno::EINVAL)?;
        Owned::create(|| ibv_create_qp(pd, attr.cast()))
    }
}
