//! A drop-in replacement for rdma-core's `librdmacm.so.1`.

#[allow(unused_imports)]
mod abi;
