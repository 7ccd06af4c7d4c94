//! Address lookup. Programs free and replace parts of a result, so each part is its own `malloc`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{bytes, export, on_id, required};
use crate::cma::synchronous;
use abi::address::sockaddr_storage;
use abi::cma::{rdma_addrinfo, rdma_cm_id};
use abi::sa::{ibv_path_data, ibv_path_record};
use abi::{Errno, Result};
use os::{cancel, heap};
use proto::address::Address;
use rdmacm::internal::cm::addrinfo::Query;
use rdmacm::internal::resolve::{AddrInfo, LookupError};

/// # Safety
/// The entry's address pointers are null or have the lengths that it gives.
unsafe fn read_addresses(info: &rdma_addrinfo) -> Result<AddrInfo> {
    let address = |pointer: *mut libc::sockaddr, length: libc::socklen_t| {
        let length =
            Some(length as usize).filter(|&length| length <= size_of::<sockaddr_storage>());
        // SAFETY: by the caller.
        let bytes = length
            .and_then(|length| unsafe { bytes(pointer.cast(), length) })
            .ok_or(Errno::EINVAL)?;
        (!bytes.is_empty()).then(|| Address::from_bytes(bytes)).transpose()
    };
    Ok(AddrInfo {
        flags: info.ai_flags,
        family: info.ai_family,
        qp_type: info.ai_qp_type,
        port_space: info.ai_port_space,
        source: address(info.ai_src_addr, info.ai_src_len)?,
        destination: address(info.ai_dst_addr, info.ai_dst_len)?,
        ..AddrInfo::default()
    })
}

/// A result that the program hands back.
///
/// # Safety
/// The entry's pointers are null or have the lengths that it gives.
pub(super) unsafe fn read_info(info: &rdma_addrinfo) -> Result<AddrInfo> {
    // SAFETY: by the caller.
    let (addresses, route, connect_data) = unsafe {
        (
            read_addresses(info)?,
            bytes(info.ai_route, info.ai_route_len),
            bytes(info.ai_connect, info.ai_connect_len),
        )
    };
    let route = route.filter(|route| route.len().is_multiple_of(size_of::<ibv_path_data>()));
    let route = route.ok_or(Errno::EINVAL)?.chunks(size_of::<ibv_path_data>());
    let connect_data =
        connect_data.filter(|data| data.len() <= u8::MAX.into()).ok_or(Errno::EINVAL)?;
    Ok(AddrInfo {
        route: heap::collect(route.flat_map(ibv_path_data::read_from_bytes))?,
        connect_data: heap::collect(connect_data.iter().copied())?,
        ..addresses
    })
}

/// A hinted route is one path, with or without its flags; anything else is ignored.
///
/// # Safety
/// As for [`read_info`].
unsafe fn read_hints(hints: &rdma_addrinfo) -> Result<AddrInfo> {
    // SAFETY: by the caller.
    let (addresses, route) =
        unsafe { (read_addresses(hints)?, bytes(hints.ai_route, hints.ai_route_len)) };
    let route = route.unwrap_or_default();
    let bare = ibv_path_record::read_from_bytes(route)
        .map(|path| ibv_path_data { path, ..FromZeros::new_zeroed() });
    Ok(AddrInfo {
        route: heap::collect(bare.ok().or(ibv_path_data::read_from_bytes(route).ok()))?,
        ..addresses
    })
}

/// # Safety
/// The arguments are null or valid during the call.
unsafe fn with_query<R, E: From<Errno>>(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    ask: impl FnOnce(Query<'_>) -> std::result::Result<R, E>,
) -> std::result::Result<R, E> {
    // SAFETY: by the caller.
    let ([node, service], hints) = unsafe {
        let names = [node, service].map(|name| (!name.is_null()).then(|| CStr::from_ptr(name)));
        (names, hints.as_ref().map(|hints| read_hints(hints)).transpose()?)
    };
    cancel::owning(hints, |hints| ask(Query { node, service, hints: hints.as_ref() }))
}

/// Null for no bytes.
fn duplicate(bytes: &[u8]) -> Result<*mut c_void> {
    if bytes.is_empty() {
        return Ok(ptr::null_mut());
    }
    // SAFETY: the block is as long as the bytes.
    unsafe {
        let block = ptr::NonNull::new(libc::malloc(bytes.len())).ok_or(Errno::ENOMEM)?.as_ptr();
        Ok(libc::memcpy(block, bytes.as_ptr().cast(), bytes.len()))
    }
}

fn write_list(entries: &[AddrInfo]) -> Result<*mut rdma_addrinfo> {
    let mut list = ptr::null_mut();
    let prepend = |from: &AddrInfo| {
        // SAFETY: a zeroed entry is valid, and can be freed at every step below.
        let to =
            unsafe { libc::calloc(1, size_of::<rdma_addrinfo>()).cast::<rdma_addrinfo>().as_mut() };
        let to = to.ok_or(Errno::ENOMEM)?;
        let [source, destination] =
            [&from.source, &from.destination].map(|it| it.as_ref().map_or(&[][..], Address::bytes));
        let route = from.route.as_bytes();
        to.ai_next = std::mem::replace(&mut list, &raw mut *to);
        to.ai_flags = from.flags;
        to.ai_family = from.family;
        to.ai_qp_type = from.qp_type;
        to.ai_port_space = from.port_space;
        (to.ai_src_addr, to.ai_src_len) = (duplicate(source)?.cast(), source.len() as _);
        (to.ai_dst_addr, to.ai_dst_len) = (duplicate(destination)?.cast(), destination.len() as _);
        (to.ai_route, to.ai_route_len) = (duplicate(route)?, route.len());
        (to.ai_connect, to.ai_connect_len) =
            (duplicate(&from.connect_data)?, from.connect_data.len());
        Ok(())
    };
    let written = entries.iter().rev().try_for_each(prepend);
    // SAFETY: the list is ours until it is returned.
    written.map(|()| list).inspect_err(|_| unsafe { free_list(list) })
}

/// # Safety
/// Every entry and part is from `malloc`, and is not used again.
unsafe fn free_list(mut list: *mut rdma_addrinfo) {
    // SAFETY: by the caller.
    unsafe {
        while let Some(entry) = list.as_ref() {
            let addresses = [entry.ai_src_addr, entry.ai_dst_addr].map(<*mut _>::cast);
            let names = [entry.ai_src_canonname, entry.ai_dst_canonname].map(<*mut _>::cast);
            for part in [addresses, names, [entry.ai_route, entry.ai_connect]].into_iter().flatten()
            {
                libc::free(part);
            }
            libc::free(std::mem::replace(&mut list, entry.ai_next).cast());
        }
    }
}

/// Fails with -1 and errno, or with the code that `getaddrinfo` gave.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    res: *mut *mut rdma_addrinfo,
) -> c_int {
    let mut failure = -1;
    let look_up = |query: Query<'_>| {
        query.run().map_err(|error| {
            if let LookupError::Name(code) = error {
                failure = code.0;
            }
            error.errno()
        })
    };
    let found = export(false, || {
        // SAFETY: by the API's contract.
        unsafe { required(res)?.set(write_list(&with_query(node, service, hints, look_up)?)?) };
        Ok(true)
    });
    if found { 0 } else { failure }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(res: *mut rdma_addrinfo) {
    // SAFETY: by the API's contract.
    unsafe { free_list(res) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_resolve_addrinfo(
    id: *mut rdma_cm_id,
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
) -> c_int {
    // SAFETY: by the API's contract.
    on_id("rdma_resolve_addrinfo", id, |id| unsafe {
        with_query(node, service, hints, |query| synchronous::resolve_addrinfo(id, query))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_query_addrinfo(
    id: *mut rdma_cm_id,
    info: *mut *mut rdma_addrinfo,
) -> c_int {
    on_id("rdma_query_addrinfo", id, |id| {
        // SAFETY: by the API's contract.
        let info = unsafe { required(info) }?;
        info.set(id.lock().core_without_channel()?.take_lookup(|found| write_list(found))?);
        Ok(())
    })
}
