//! What a diagnosis may ask about this machine.

use std::ffi::CStr;

use os::log::Text;
use proto::address::Address;

pub trait Host {
    /// Shows `visit` each IP address, with the name of its interface.
    fn addresses(&self, visit: &mut dyn FnMut(Text<'_>, &Address));

    /// Whether this local address has an RDMA device.
    fn has_device(&self, address: &Address) -> bool;

    /// The local address from which the routing table reaches `peer`.
    fn source_for(&self, peer: &Address) -> Option<Address>;

    /// Whether a file matches a pattern of the shell's kind.
    fn has_file(&self, pattern: &CStr) -> bool;

    /// In bytes.
    fn locked_memory_limit(&self) -> Option<u64>;
}
