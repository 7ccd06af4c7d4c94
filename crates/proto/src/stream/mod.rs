//! The stream protocol as a machine of counters. It never touches the bytes themselves.
//!
//! A byte is accepted only when the peer has offered or promised room for it. So whatever was
//! accepted can be delivered without any help from the peer's program.

mod allowance;
mod flight;
mod inbound;
mod machine;
mod outbound;
mod place;
#[cfg(test)]
mod tests;
pub mod wire;

pub use flight::{Flight, Receipt};
pub use inbound::Inbound;
pub use machine::{Machine, Payload, Work};
pub use outbound::Outbound;
pub use place::{Area, Place, Span, Transfer};

/// The most that either buffer can hold: a message's length has 29 bits.
pub const MAX_RING: u32 = 1 << 28;
