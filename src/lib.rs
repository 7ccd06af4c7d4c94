//! A drop-in replacement for rdma-core's `librdmacm.so.1`.
