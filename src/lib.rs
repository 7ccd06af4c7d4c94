//! A drop-in replacement for rdma-core's `librdmacm.so.1`.
//!
//! Each module imports only from those listed after it; `docs/design.md` says why.

#[allow(unsafe_code)]
mod ffi;

mod select;

mod descriptors;

#[allow(unsafe_code)]
mod cma;

#[allow(unsafe_code)]
mod exposed;

mod cm;

mod resolve;

#[allow(unsafe_code)]
mod verbs;

#[allow(unsafe_code)]
mod memory;
