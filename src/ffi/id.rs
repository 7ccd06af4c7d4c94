//! Ids and endpoints, their options, addresses and routes.

use std::ffi::{c_int, c_void};

use abi::Errno;
use abi::address::sockaddr_storage;
use abi::cma::*;
use abi::verbs::{ibv_pd, ibv_qp_init_attr};
use libc::sockaddr;
use os::cancel;
use os::net::read_address;
use proto::address::Address;
use rdmacm::internal::cm::{explain, usual_qp_type};

use super::addrinfo::read_info;
use super::{bytes, on_id, required, status};
use crate::cma::id::CmId;
use crate::cma::{endpoint, lifecycle, synchronous};
use crate::exposed::{Exposed, member};

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    id: *mut *mut rdma_cm_id,
    context: *mut c_void,
    ps: rdma_port_space,
) -> c_int {
    // SAFETY: by the API's contract.
    status(|| unsafe {
        let id = required(id)?;
        id.set(
            CmId::create(channel, context, ps, usual_qp_type(ps))
                .map_err(explain::logged_alone)?
                .public()
                .as_ptr(),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    on_id("rdma_destroy_id", id, lifecycle::destroy)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_migrate_id(
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_migrate_id", id, |id| unsafe { lifecycle::migrate(id, channel) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_ep(
    id: *mut *mut rdma_cm_id,
    res: *mut rdma_addrinfo,
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: by the API's contract.
    status(|| unsafe {
        let info = read_info(res.as_ref().ok_or(Errno::EINVAL)?)?;
        let (id, attr) = (required(id)?, Exposed::from_ptr(qp_init_attr));
        let created = cancel::owning(info, |info| endpoint::create(info, pd, attr));
        id.set(created.map_err(explain::logged_alone)?.public().as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    on_id("rdma_destroy_ep", id, endpoint::destroy);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: c_int,
    optname: c_int,
    optval: *mut c_void,
    optlen: usize,
) -> c_int {
    on_id("rdma_set_option", id, |id| {
        i32::try_from(optlen).map_err(|_| Errno::EINVAL)?;
        // SAFETY: by the API's contract.
        synchronous::set_option(
            id,
            level,
            optname,
            unsafe { bytes(optval, optlen) }.ok_or(Errno::EFAULT)?,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_bind_addr", id, |id| id.lock().core()?.bind(&unsafe { read_address(addr) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    src_addr: *mut sockaddr,
    dst_addr: *mut sockaddr,
    timeout_ms: c_int,
) -> c_int {
    // SAFETY: by the API's contract.
    let (source, destination) =
        unsafe { ((!src_addr.is_null()).then(|| read_address(src_addr)), read_address(dst_addr)) };
    on_id("rdma_resolve_addr", id, |id| {
        synchronous::resolve_addr(
            id,
            source.transpose()?.as_ref(),
            &destination?,
            timeout_ms.cast_unsigned(),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_resolve_route(id: *mut rdma_cm_id, timeout_ms: c_int) -> c_int {
    on_id("rdma_resolve_route", id, |id| {
        synchronous::resolve_route(id, &[], timeout_ms.cast_unsigned())
    })
}

/// In network order.
fn port(address: &Exposed<sockaddr_storage>) -> u16 {
    Address::from_storage(&address.get()).map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: by the API's contract.
    unsafe { required(id) }.map_or(0, |id| port(member!(id, route.addr.src_storage)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: by the API's contract.
    unsafe { required(id) }.map_or(0, |id| port(member!(id, route.addr.dst_storage)))
}
