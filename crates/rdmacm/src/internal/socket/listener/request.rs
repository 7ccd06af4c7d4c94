//! A client's request that has not been answered.

use std::ffi::c_int;

use abi::address::AF_IB;
use os::log::warning;
use proto::stream::wire::Hello;

use crate::internal::socket::reactor::SocketId;

/// Between InfiniBand addresses, the handshake follows room for the header of IP ones.
pub const IP_HEADER: usize = 36;

/// Dropping it rejects the client, which can be slow.
pub struct Request {
    id: SocketId,
    hello: Hello,
}

impl Request {
    /// Gives the id back if the client is no rsocket.
    pub fn parse(id: SocketId, family: c_int, private_data: &[u8]) -> Result<Self, SocketId> {
        let skipped = if family == AF_IB { IP_HEADER } else { 0 };
        match Hello::parse(private_data.get(skipped..).unwrap_or(&[])) {
            Ok(hello) => Ok(Self { id, hello }),
            Err(violation) => {
                warning!("{}: a request was rejected: {}", *id, violation.0);
                Err(id)
            }
        }
    }

    pub fn id(&self) -> &SocketId {
        &self.id
    }

    pub fn into_parts(self) -> (SocketId, Hello) {
        (self.id, self.hello)
    }
}
