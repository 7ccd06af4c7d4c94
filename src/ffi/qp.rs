//! QPs and SRQs.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use super::{on_id, required};
use crate::cma::queues;
use crate::exposed::member;
use abi::cma::rdma_cm_id;
use abi::verbs::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_qp", id, |id| unsafe { queues::create_qp(id, pd, required(qp_init_attr)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    qp_init_attr: *mut ibv_qp_init_attr_ex,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_qp_ex", id, |id| unsafe {
        queues::create_qp_ex(id, required(qp_init_attr)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    on_id("rdma_destroy_qp", id, |id| {
        queues::destroy_qp(id);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    qp_attr: *mut ibv_qp_attr,
    qp_attr_mask: *mut c_int,
) -> c_int {
    // SAFETY: by the API's contract.
    let (attr, mask) = unsafe { (required(qp_attr), required(qp_attr_mask)) };
    on_id("rdma_init_qp_attr", id, |id| {
        let (attr, mask) = (attr?, mask?);
        let transition = id.lock().core()?.transition(member!(attr, qp_state).get())?;
        // A program that was built on older headers has no room for the rate limit.
        let length = offset_of!(ibv_qp_attr, alt_timeout) + 1;
        // SAFETY: both structs reach that far.
        unsafe {
            ptr::copy((&raw const transition.attr).cast::<u8>(), attr.as_ptr().cast(), length)
        };
        mask.set(transition.mask);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attr: *mut ibv_srq_init_attr,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_srq", id, |id| unsafe { queues::create_srq(id, pd, required(attr)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attr: *mut ibv_srq_init_attr_ex,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_srq_ex", id, |id| unsafe { queues::create_srq_ex(id, required(attr)?) })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    on_id("rdma_destroy_srq", id, |id| {
        queues::destroy_srq(id);
        Ok(())
    });
}
