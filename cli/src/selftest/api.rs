//! The C functions of the library beside the command, and of the libibverbs that it loads.
//!
//! Each call is a step of the check, and its failure an error that names it.

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;

use abi::address::sockaddr_storage;
use abi::cma::*;
use abi::verbs::*;
use anyhow::{Context, Result};
use libc::socklen_t;
use libloading::Library;
use proto::address::Address;

use super::outcome::begin_step;
use crate::files;

/// What a function returns.
trait Returned: Sized {
    fn is_failure(&self) -> bool;
}

impl Returned for () {
    fn is_failure(&self) -> bool {
        false
    }
}

impl Returned for c_int {
    fn is_failure(&self) -> bool {
        *self < 0
    }
}

impl Returned for isize {
    fn is_failure(&self) -> bool {
        *self < 0
    }
}

impl<T> Returned for *mut T {
    fn is_failure(&self) -> bool {
        self.is_null()
    }
}

fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    let file = files::librdmacm()?;
    // SAFETY: it is our library. The loader's message has a path, which the report must not.
    let library = unsafe { Library::new(file) }.inspect_err(|error| eprintln!("{error}"));
    let library = library.ok().context("the library does not load")?;
    Ok(LIBRARY.get_or_init(|| library))
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        pub unsafe fn $name($($argument: $kind),*) -> Result<$result> {
            const NAME: &str = stringify!($name);
            // SAFETY: the function of this name has this type, and the caller keeps its contract.
            let result = unsafe {
                let function = library()?.get::<unsafe extern "C" fn($($kind),*) -> $result>(NAME.as_bytes());
                let function = function.ok().with_context(|| format!("{NAME} is missing"))?;
                begin_step(NAME);
                function($($argument),*)
            };
            if result.is_failure() { Err(io::Error::last_os_error()).context(NAME) } else { Ok(result) }
        }
    )*};
}

type Id = *mut rdma_cm_id;
type Name = *const sockaddr_storage;

functions! {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_create_id(channel: *mut rdma_event_channel, id: *mut Id, context: *mut c_void, space: rdma_port_space) -> c_int;
    rdma_destroy_id(id: Id) -> c_int;
    rdma_bind_addr(id: Id, address: Name) -> c_int;
    rdma_listen(id: Id, backlog: c_int) -> c_int;
    rdma_resolve_addr(id: Id, source: Name, destination: Name, timeout_ms: c_int) -> c_int;
    rdma_resolve_route(id: Id, timeout_ms: c_int) -> c_int;
    rdma_create_qp(id: Id, pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> c_int;
    rdma_destroy_qp(id: Id) -> ();
    rdma_connect(id: Id, param: *mut rdma_conn_param) -> c_int;
    rdma_accept(id: Id, param: *mut rdma_conn_param) -> c_int;
    rdma_reject(id: Id, data: *const u8, length: u8) -> c_int;
    rdma_disconnect(id: Id) -> c_int;
    rdma_join_multicast(id: Id, group: Name, context: *mut c_void) -> c_int;
    rdma_leave_multicast(id: Id, group: Name) -> c_int;
    rdma_get_cm_event(channel: *mut rdma_event_channel, event: *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
    rdma_event_str(event: rdma_cm_event_type) -> *mut c_char;

    rsocket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    rbind(fd: c_int, address: Name, size: socklen_t) -> c_int;
    rlisten(fd: c_int, backlog: c_int) -> c_int;
    rgetsockname(fd: c_int, address: *mut sockaddr_storage, size: *mut socklen_t) -> c_int;
    rconnect(fd: c_int, address: Name, size: socklen_t) -> c_int;
    raccept(fd: c_int, address: *mut sockaddr_storage, size: *mut socklen_t) -> c_int;
    rsend(fd: c_int, data: *const u8, size: usize, flags: c_int) -> isize;
    rrecv(fd: c_int, data: *mut u8, size: usize, flags: c_int) -> isize;
    rclose(fd: c_int) -> c_int;

    ibv_reg_mr(pd: *mut ibv_pd, address: *mut u8, length: usize, access: c_int) -> *mut ibv_mr;
    ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah;
}

pub fn name_of(address: SocketAddr) -> sockaddr_storage {
    Address::from(address).storage()
}
