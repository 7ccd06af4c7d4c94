//! The connection manager: devices, channels, ids, events, QPs, multicast and endpoints.

pub mod addrinfo;
pub mod channel;
pub mod connection;
pub mod device;
pub mod endpoint;
pub mod event;
pub mod explain;
mod fail_over;
pub mod id;
mod kernel;
pub mod mailbox;
mod multicast;
mod options;
mod policy;
mod qp;
mod request;
mod route;
mod service_level;
mod synchronous;
mod transition;
