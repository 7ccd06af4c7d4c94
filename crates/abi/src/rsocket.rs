//! The socket options of `<rdma/rsocket.h>`.

use std::ffi::c_int;

pub const SOL_RDMA: c_int = 0x10000;

pub const RDMA_SQSIZE: c_int = 0;
pub const RDMA_RQSIZE: c_int = 1;
pub const RDMA_INLINE: c_int = 2;
pub const RDMA_IOMAPSIZE: c_int = 3;
pub const RDMA_ROUTE: c_int = 4;
