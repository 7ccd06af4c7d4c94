//! Kernel sockets, name lookup and the host's addresses.

mod address;
mod lookup;
mod socket;

pub use address::{for_each_interface, read_address};
pub use lookup::{NameError, NameKind, look_up};
pub use socket::{Socket, source_for};
