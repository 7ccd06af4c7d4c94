//! The system's libibverbs, bound directly.
//!
//! Each object keeps its parents alive, so they can be dropped in any order. [`raw`] is for the
//! objects that a C program owns.

#![allow(unsafe_code)]

mod address_handle;
mod bindings;
mod channel;
mod context;
mod cq;
mod device;
pub mod fork;
mod memory;
mod optional;
mod owned;
mod qp;
mod qp_ref;
pub mod raw;
pub mod siw;
mod work;

pub use address_handle::AddressHandle;
pub use channel::CompletionChannel;
pub use context::{Context, Pd, Xrcd};
pub use cq::{Batch, Completion, CompletionQueue, Outcome};
pub use device::{Device, DeviceList, Name};
pub use memory::{Local, Mr, ProgramMemory, Region};
pub use qp::{Qp, QpKind};
pub use qp_ref::{QpRef, unmarshal_ah_attr, unmarshal_qp_attr};
pub use work::{Destination, Request};
