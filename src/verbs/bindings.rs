//! The functions that `libibverbs.so.1` exports, and which of them destroys each object.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::destroyed;
use crate::memory::Resource;
use abi::Result;
use abi::verbs::*;

#[link(name = "libibverbs.so.1", kind = "dylib", modifiers = "+verbatim")]
unsafe extern "C" {
    pub fn ibv_get_sysfs_path() -> *const c_char;
    pub fn ibv_fork_init() -> c_int;
    pub fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    pub fn ibv_free_device_list(list: *mut *mut ibv_device);
    pub fn ibv_get_device_guid(device: *mut ibv_device) -> u64;
    pub fn ibv_get_device_index(device: *mut ibv_device) -> c_int;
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
    pub fn ibv_query_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
    pub fn ibv_set_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
    pub fn ibv_attach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    pub fn ibv_detach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    pub fn ibv_copy_qp_attr_from_kern(to: *mut ibv_qp_attr, from: *const ib_uverbs_qp_attr);
    pub fn ibv_copy_ah_attr_from_kern(to: *mut ibv_ah_attr, from: *const ib_uverbs_ah_attr);
}

/// Declares functions that an older libibverbs lacks. Each is looked up when it is asked for.
macro_rules! optional {
    ($($name:ident: $function:ty,)+) => {$(
        pub fn $name() -> Option<$function> {
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            // SAFETY: the symbol is null, or a function of this type.
            unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name)) }
        }
    )+};
}

optional! {
    _ibv_query_gid_ex:
        unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int,
    ibv_is_fork_initialized: unsafe extern "C" fn() -> c_uint,
}

macro_rules! destructors {
    ($($object:ty => $destroy:ident,)+) => {$(
        unsafe extern "C" {
            pub fn $destroy(object: *mut $object) -> c_int;
        }

        impl Resource for $object {
            unsafe fn destroy(object: *mut Self) -> Result<()> {
                // SAFETY: by the caller.
                destroyed(stringify!($destroy), || unsafe { $destroy(object) })
            }
        }
    )+};
}

destructors! {
    ibv_context => ibv_close_device,
    ibv_pd => ibv_dealloc_pd,
    ibv_comp_channel => ibv_destroy_comp_channel,
    ibv_cq => ibv_destroy_cq,
    ibv_mr => ibv_dereg_mr,
    ibv_ah => ibv_destroy_ah,
    ibv_srq => ibv_destroy_srq,
    ibv_qp => ibv_destroy_qp,
}
