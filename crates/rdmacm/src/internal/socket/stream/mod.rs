//! A stream's connection, and the client's attempt to make one.

mod attempt;
mod connection;
mod host;
mod iomaps;
mod keep_alive;
mod listeners;
mod meter;
mod opening;
mod pace;
mod reason;
mod sizing;
mod status;
mod transfer;
mod transport;

pub use attempt::Attempt;
pub use connection::{Connection, Streams};
pub use iomaps::Mapping;
pub use listeners::{Listen, ReadTicket};
pub use reason::Reason;
pub use transport::Transport;
