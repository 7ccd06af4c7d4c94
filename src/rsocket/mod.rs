//! Sockets over RDMA. On the wire they are upstream's; in behaviour, the kernel's.
//!
//! Locks are taken in this order: a listener, a socket, a repoll set, then a backlog and the tables
//! of the registry and the service. No control verb is called under a connected socket's lock.

mod config;
mod datagram;
pub mod exit;
mod options;
mod queues;
pub mod readiness;
pub mod registry;
mod service;
pub mod socket;
mod stream;
mod turn;
mod wait;
