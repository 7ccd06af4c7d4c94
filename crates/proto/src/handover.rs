//! What the preload may ask of the library beyond the public API. The two are always built together.

use std::ffi::c_int;

/// A `SOL_RDMA` option for a listener, whose value is ignored: it gives up its port, but finishes
/// the handshakes that it has answered. Once all of those are accepted, `raccept` is `EINVAL`.
pub const LEAVE_PORT: c_int = 0x7273_0001;

/// A `SOL_RDMA` option for the process, given on descriptor -1. With 0, the library leaves its
/// streams alone at exit. With 1 it ends them now, as it would have then.
pub const END_STREAMS: c_int = 0x7273_0002;

/// A `SOL_RDMA` option to read: how many bytes wait, as for `FIONREAD`. A peek would not do, since
/// one that finds nothing takes the pending error.
pub const UNREAD: c_int = 0x7273_0003;
