//! The Rust form of `struct rdma_addrinfo`.

use std::ffi::c_int;

use abi::sa::ibv_path_data;
use proto::address::Address;

/// One `rdma_addrinfo`, as a hint or as a result.
#[derive(Default)]
pub struct AddrInfo {
    pub flags: c_int,
    pub family: c_int,
    pub qp_type: c_int,
    pub port_space: c_int,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub route: Vec<ibv_path_data>,
    /// Goes before the program's own private data in the connection request.
    pub connect_data: Vec<u8>,
}
