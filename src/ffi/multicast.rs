//! Multicast.

use std::ffi::{c_int, c_void};

use libc::sockaddr;

use super::on_id;
use crate::cma::multicast;
use abi::Errno;
use abi::cma::*;
use os::net::read_address;

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_join_multicast(
    id: *mut rdma_cm_id,
    addr: *mut sockaddr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: by the API's contract.
    let group = unsafe { read_address(addr) };
    on_id("rdma_join_multicast", id, |id| {
        multicast::join(id, &group?, false, context.expose_provenance())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_join_multicast_ex(
    id: *mut rdma_cm_id,
    mc_join_attr: *mut rdma_cm_join_mc_attr_ex,
    context: *mut c_void,
) -> c_int {
    const COMPLETE: u32 = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    on_id("rdma_join_multicast_ex", id, |id| {
        // SAFETY: by the API's contract.
        let attr = unsafe { mc_join_attr.as_ref() }.ok_or(Errno::EINVAL)?;
        let send_only = match (attr.comp_mask, attr.join_flags) {
            (RDMA_CM_JOIN_MC_ATTR_RESERVED.., _) => return Err(Errno::EOPNOTSUPP.into()),
            (COMPLETE, RDMA_MC_JOIN_FLAG_FULLMEMBER) => false,
            (COMPLETE, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER) => true,
            _ => return Err(Errno::EINVAL.into()),
        };
        // SAFETY: the mask says that the address is set.
        multicast::join(
            id,
            &unsafe { read_address(attr.addr) }?,
            send_only,
            context.expose_provenance(),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_leave_multicast(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_leave_multicast", id, |id| multicast::leave(id, &unsafe { read_address(addr) }?))
}
