//! Moving a TCP connection's bytes to an RDMA link, and back. `docs/design.md` has the diagram.
//!
//! [`Migration`] decides what goes on TCP and when. [`Flow`] paces the link while it carries data.

mod flow;
mod machine;
#[cfg(test)]
mod model;
pub mod stall;
#[cfg(test)]
mod tests;
pub mod wire;

pub use flow::{Flow, MAX_MESSAGES, Post};
pub use machine::{
    Cause, Checkpoint, Effects, Evidence, Facts, Migration, Phase, Role, Route, Wish, Write,
};

/// How many bytes an end keeps for its peer's program. It is the size of each ring.
pub const WINDOW: u64 = 128 * 1024;
