//! What the C API of the connection manager adds to the core: the structs that programs see, the
//! tables that find them by address, acknowledgements, synchronous ids, and the queues of an id.

mod acks;
pub mod channel;
pub mod device_lists;
pub mod endpoint;
pub mod event_table;
pub mod events;
pub mod id;
pub mod lifecycle;
pub mod multicast;
pub mod queues;
pub mod step;
pub mod synchronous;
mod used;
