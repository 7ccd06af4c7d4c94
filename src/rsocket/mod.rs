//! Sockets over RDMA. On the wire they are upstream's; in behaviour, the kernel's.
//!
//! Locks are taken in this order: a listener, a socket, a repoll set, then the tables of the
//! registry and the service.

mod config;
mod datagram;
mod options;
pub mod readiness;
pub mod registry;
mod service;
pub mod socket;
mod stream;
mod wait;
