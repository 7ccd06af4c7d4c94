//! Requests for a send queue.

use proto::stream::wire::Extent;

use crate::address_handle::AddressHandle;
use crate::memory::Local;

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// A write, with immediate data if any.
    Memory(Extent, Option<u32>),
    /// A read from there into the data.
    Read(Extent),
    /// The next receive of the connected QP.
    Queue,
    /// The QP with this number.
    Datagram(&'a AddressHandle, u32),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub data: Option<Local<'a>>,
    pub to: Destination<'a>,
}
