//! `librspreload.so`: moves a program's busy TCP connections to RDMA, and back when it must.
//! `docs/preload.md` is its manual, and `docs/design.md` explains the protocol.
//!
//! A program's thread never allocates here, and blocks signals while it holds a lock. So a signal
//! handler may make any of these calls. The worker does whatever is slow.

// Each module imports only from those in the groups after its own.
#[allow(unsafe_code)]
mod exports;

mod lifecycle;
mod sockets;

mod descriptors;

mod polling;
mod set_wait;
mod transfer;

mod access;

mod peers;
mod policy;
mod returning;

mod worker;

mod sleep;

mod connection;

mod listing;
mod session;
mod set;

mod claims;
mod completions;
mod holders;
mod journal;
mod link;
mod restrictions;
mod usage;
mod wakers;

mod direct;
mod hidden;

mod settings;

mod reason;
mod table;

mod vfork;

#[allow(unsafe_code)]
mod sys;
