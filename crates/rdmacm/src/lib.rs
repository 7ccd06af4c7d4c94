//! RDMA connections for Rust programs. It needs only the system's libibverbs.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod address;
pub mod cm;
mod error;
#[doc(hidden)]
pub mod internal;
pub mod net;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use error::{Error, ErrorExt};
