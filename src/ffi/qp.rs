//! QPs and SRQs.

use std::ffi::c_int;

use super::{on_id, required};
use crate::memory::Handle;
use abi::cma::rdma_cm_id;
use abi::verbs::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: by the API's contract.
    let (pd, attr) = unsafe { (Handle::new(pd), required(qp_init_attr)) };
    on_id("rdma_create_qp", id, |id| id.create_qp(pd, attr?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    qp_init_attr: *mut ibv_qp_init_attr_ex,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_qp_ex", id, |id| id.create_qp_ex(unsafe { required(qp_init_attr) }?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    on_id("rdma_destroy_qp", id, |id| {
        id.destroy_qp();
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
        mask?.set(id.init_qp_attr(attr?)?);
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
    let (pd, attr) = unsafe { (Handle::new(pd), required(attr)) };
    on_id("rdma_create_srq", id, |id| id.create_srq(pd, attr?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attr: *mut ibv_srq_init_attr_ex,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_create_srq_ex", id, |id| id.create_srq_ex(unsafe { required(attr) }?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    on_id("rdma_destroy_srq", id, |id| {
        id.destroy_srq();
        Ok(())
    });
}
