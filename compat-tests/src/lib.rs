//! Machines with a real kernel RDMA stack, and processes on them that run on a chosen librdmacm.
//!
//! A [`Machine`] has one or two [`Node`]s, each served by an agent that starts [`Command`]s.
//! The agent is the calling program itself, so `main` must begin with [`serve_if_agent`].

pub mod adapter;
mod agent;
mod arch;
pub mod build;
mod conda;
mod expected_skips;
mod guest;
mod host;
mod kind;
mod library;
mod machine;
mod node;
pub mod paths;
mod process;
pub mod programs;
mod protocol;
mod skip;

pub use agent::serve_if_agent;
pub use arch::ARCH;
pub use conda::{from_conda, upstream65};
pub use expected_skips::ExpectedSkips;
pub use guest::fetch_kernel;
pub use kind::Kind;
pub use library::Library;
pub use machine::Machine;
pub use node::{Handle, Node};
pub use process::Process;
pub use protocol::{Command, Status};
pub use skip::Skip;
