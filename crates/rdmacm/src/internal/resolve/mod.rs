//! From names and hints to addresses and routes. Nothing here touches a device.

mod addr_info;
pub mod daemon;
mod lookup;
mod query_socket;

pub use addr_info::AddrInfo;
pub use lookup::{LookupError, look_up};
