//! A listening socket, and the requests that come to it.

mod queue;
mod request;

pub use queue::{Listener, Step};
pub use request::{IP_HEADER, Request};
