//! The functions that `libibverbs.so.1` exports, since rdma-core 28 or earlier.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

use abi::verbs::*;
use abi::{Errno, Result};

#[link(name = "libibverbs.so.1", kind = "dylib", modifiers = "+verbatim")]
unsafe extern "C" {
    pub fn ibv_get_sysfs_path() -> *const c_char;
    pub fn ibv_fork_init() -> c_int;
    pub fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    pub fn ibv_free_device_list(list: *mut *mut ibv_device);
    pub fn ibv_get_device_guid(device: *mut ibv_device) -> u64;
    pub fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    pub fn ibv_query_device(context: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int;
    pub fn ibv_query_port(context: *mut ibv_context, port: u8, attr: *mut ibv_port_attr) -> c_int;
    pub fn ibv_query_gid(
        context: *mut ibv_context,
        port: u8,
        index: c_int,
        gid: *mut ibv_gid,
    ) -> c_int;
    pub fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    pub fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    pub fn ibv_create_cq(
        context: *mut ibv_context,
        entries: c_int,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        vector: c_int,
    ) -> *mut ibv_cq;
    pub fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel,
        cq: *mut *mut ibv_cq,
        cq_context: *mut *mut c_void,
    ) -> c_int;
    pub fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint);
    pub fn ibv_reg_mr(
        pd: *mut ibv_pd,
        address: *mut c_void,
        length: usize,
        access: c_int,
    ) -> *mut ibv_mr;
    pub fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah;
    pub fn ibv_create_srq(pd: *mut ibv_pd, attr: *mut ibv_srq_init_attr) -> *mut ibv_srq;
    pub fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp;
    pub fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int;
    pub fn ibv_attach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    pub fn ibv_detach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    pub fn ibv_close_device(context: *mut ibv_context) -> c_int;
    pub fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    pub fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    pub fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    pub fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    pub fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
    pub fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
    pub fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    pub fn ibv_copy_qp_attr_from_kern(to: *mut ibv_qp_attr, from: *const ib_uverbs_qp_attr);
    pub fn ibv_copy_ah_attr_from_kern(to: *mut ibv_ah_attr, from: *const ib_uverbs_ah_attr);
}

/// Converts a verb's status, which is an errno value, or in some providers negative.
#[inline]
pub fn status(code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(Errno::last()),
        _ => Err(Errno(code.saturating_abs())),
    }
}

/// The table before an extended context, if it reaches back to `offset`.
///
/// # Safety
/// The context is open.
pub unsafe fn extension(context: *mut ibv_context, offset: usize) -> Option<*const verbs_context> {
    let table = context.wrapping_byte_sub(offset_of!(verbs_context, context));
    let table = table.cast::<verbs_context>().cast_const();
    // SAFETY: by the caller, and every extended context is preceded by its size.
    let reaches = unsafe {
        (*context).abi_compat.addr() == usize::MAX
            && (*table).sz >= size_of::<verbs_context>() - offset
    };
    reaches.then_some(table)
}

/// Reads an operation from an open context's extended table, as C's inline verbs do.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {
        $crate::bindings::extension($context, std::mem::offset_of!(verbs_context, $op))
            .and_then(|table| (*table).$op)
            .ok_or(Errno::EOPNOTSUPP)
    };
}
pub(crate) use extended_op;
