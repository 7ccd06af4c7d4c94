//! A drop-in replacement for rdma-core's `librdmacm.so.1`, over the crate `rdmacm`.
//!
//! Each module imports only from those listed after it.

#[allow(unsafe_code)]
mod ffi;

mod select;

mod descriptors;

#[allow(unsafe_code)]
mod cma;

#[allow(unsafe_code)]
mod exposed;
