//! Listening, connecting and disconnecting.

use std::ffi::{c_int, c_uint, c_void};

use abi::Errno;
use abi::cma::*;
use abi::verbs::ibv_ece;
use proto::reject;
use rdmacm::internal::cm::Offer;

use super::{bytes, on_id, required};
use crate::cma::id::{CmId, Locked};
use crate::cma::{endpoint, synchronous};

/// For the calls that go with a QP that the program moves by itself.
fn lock_without_qp(id: &CmId) -> abi::Result<Locked<'_>> {
    Some(id.lock()).filter(|locked| locked.qp().get().is_none()).ok_or(Errno::EINVAL)
}

/// Private data with a length but no pointer counts as none.
///
/// # Safety
/// `param` is null or valid for `'a`, as is its private data.
unsafe fn offer<'a>(param: *const rdma_conn_param) -> Option<Offer<'a>> {
    // SAFETY: by the caller.
    unsafe {
        let param = param.as_ref()?;
        let private_data = bytes(param.private_data, param.private_data_len.into());
        Some(Offer {
            private_data: private_data.unwrap_or_default(),
            initiator_depth: param.initiator_depth,
            responder_resources: param.responder_resources,
            flow_control: param.flow_control,
            retry_count: param.retry_count,
            rnr_retry_count: param.rnr_retry_count,
            qp_number: param.qp_num,
            srq: param.srq,
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    on_id("rdma_listen", id, |id| id.lock().core()?.listen(backlog))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_request(listen: *mut rdma_cm_id, id: *mut *mut rdma_cm_id) -> c_int {
    on_id("rdma_get_request", listen, |listener| {
        // SAFETY: by the API's contract.
        unsafe { required(id) }?.set(endpoint::get_request(listener)?.public().as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_connect(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_connect", id, |id| synchronous::connect(id, unsafe { offer(conn_param) }.as_ref()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_accept", id, |id| synchronous::accept(id, unsafe { offer(conn_param) }.as_ref()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(
    id: *mut rdma_cm_id,
    private_data: *const c_void,
    private_data_len: u8,
) -> c_int {
    // SAFETY: by the API's contract.
    let data = unsafe { bytes(private_data, private_data_len.into()) };
    on_id("rdma_reject", id, |id| id.lock().core()?.reject(0, data.unwrap_or_default()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject_ece(
    id: *mut rdma_cm_id,
    private_data: *const c_void,
    private_data_len: u8,
) -> c_int {
    // SAFETY: by the API's contract.
    let data = unsafe { bytes(private_data, private_data_len.into()) };
    on_id("rdma_reject_ece", id, |id| {
        id.lock().core()?.reject(reject::VENDOR_OPTION, data.unwrap_or_default())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    on_id("rdma_establish", id, |id| Ok(lock_without_qp(id)?.core()?.establish()?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: c_uint) -> c_int {
    on_id("rdma_notify", id, |id| Ok(id.lock().core()?.notify(event)?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    on_id("rdma_disconnect", id, synchronous::disconnect)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    on_id("rdma_set_local_ece", id, |id| {
        // SAFETY: by the API's contract.
        let ece = unsafe { required(ece) }?.get();
        if ece.vendor_id == 0 || ece.comp_mask != 0 {
            return Err(Errno::EINVAL.into());
        }
        lock_without_qp(id)?.core_without_channel()?.set_local_ece(ece);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    on_id("rdma_get_remote_ece", id, |id| {
        // SAFETY: by the API's contract.
        unsafe { required(ece) }?.set(lock_without_qp(id)?.core_without_channel()?.remote_ece());
        Ok(())
    })
}
