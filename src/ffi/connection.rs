//! Listening, connecting and disconnecting.

use std::ffi::{c_int, c_uint, c_void};

use super::{bytes, on_id, required};
use crate::cm::connection::Offer;
use abi::cma::*;
use abi::verbs::ibv_ece;
use proto::reject;

/// Private data with a length but no pointer counts as none.
///
/// # Safety
/// `param` is null or valid for `'a`, as is its private data.
unsafe fn offer<'a>(param: *const rdma_conn_param) -> Option<Offer<'a>> {
    // SAFETY: by the caller.
    unsafe {
        let param = *param.as_ref()?;
        let private_data = bytes(param.private_data, param.private_data_len.into());
        Some(Offer { param, private_data: private_data.unwrap_or_default() })
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    on_id("rdma_listen", id, |id| id.listen(backlog))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_request(listen: *mut rdma_cm_id, id: *mut *mut rdma_cm_id) -> c_int {
    on_id("rdma_get_request", listen, |listener| {
        // SAFETY: by the API's contract.
        unsafe { required(id) }?.set(listener.get_request()?.public.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_connect(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_connect", id, |id| id.connect(unsafe { offer(conn_param) }.as_ref()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_accept", id, |id| id.accept(unsafe { offer(conn_param) }.as_ref()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(
    id: *mut rdma_cm_id,
    private_data: *const c_void,
    private_data_len: u8,
) -> c_int {
    // SAFETY: by the API's contract.
    let data = unsafe { bytes(private_data, private_data_len.into()) };
    on_id("rdma_reject", id, |id| id.reject(0, data.unwrap_or_default()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject_ece(
    id: *mut rdma_cm_id,
    private_data: *const c_void,
    private_data_len: u8,
) -> c_int {
    // SAFETY: by the API's contract.
    let data = unsafe { bytes(private_data, private_data_len.into()) };
    on_id("rdma_reject_ece", id, |id| id.reject(reject::VENDOR_OPTION, data.unwrap_or_default()))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    on_id("rdma_establish", id, |id| id.establish())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: c_uint) -> c_int {
    on_id("rdma_notify", id, |id| id.notify(event))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    on_id("rdma_disconnect", id, |id| id.disconnect())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_set_local_ece", id, |id| id.set_local_ece(unsafe { required(ece) }?.get()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    on_id("rdma_get_remote_ece", id, |id| {
        // SAFETY: by the API's contract.
        unsafe { required(ece) }?.set(id.remote_ece()?);
        Ok(())
    })
}
