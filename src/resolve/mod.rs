//! From names and hints to addresses and routes. Nothing here touches a device.

pub mod daemon;
mod lookup;
mod question;

pub use lookup::{LookupError, look_up};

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
