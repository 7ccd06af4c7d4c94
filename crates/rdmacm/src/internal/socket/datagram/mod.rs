//! Datagram sockets.
//!
//! A kernel UDP socket owns the port, and carries a peer's datagrams until the two ends know each
//! other's QPs, or for good if either has no device on that route.

mod endpoint;
mod network;
mod path;
mod receive_queue;
mod state;

pub use endpoint::Endpoint;
pub use network::{Context, Network, Route, Sent, UDP_INDEX};
pub use path::Path;
pub use state::{Datagram, Received};
