//! The connection manager, for programs that do their own verbs.
//!
//! It finds the device and the route, moves your QP through its states, and exchanges private data.
//! Each state of a connection is a type, and there are no events to acknowledge:
//!
//! | | Without a QP | With one, in INIT | Connected |
//! |---|---|---|---|
//! | Client | [`resolve`] gives an [`Outgoing`] | [`Outgoing::with_qp`] | [`Outgoing::connect`] gives a [`Connection`] |
//! | Server | [`Listener::next_request`] gives an [`Incoming`] | [`Incoming::with_qp`] | [`Incoming::accept`] gives one too |
//!
//! The QP is a reliable connected one from any crate: see [`QueuePair`]. With the feature `tokio`,
//! each call that waits has a twin whose name ends in `_async`.
//!
//! ```no_run
//! use rdmacm::cm::{self, Params, Port, QueuePair};
//!
//! fn greet<Q: QueuePair>(make_qp: impl FnOnce(&Port) -> Q) -> std::io::Result<()> {
//!     let outgoing = cm::resolve("192.0.2.1:7471")?;
//!     let qp = make_qp(outgoing.port());
//!     let outgoing = outgoing.with_qp(qp)?;
//!     // Post the first receives here, on `outgoing.qp()`.
//!     let connection = outgoing.connect(Params::new().private_data(b"hello"))?;
//!     println!("the server said {:?}", connection.private_data());
//!     Ok(())
//! }
//! ```

mod builder;
mod connection;
mod endpoint;
mod incoming;
mod listener;
mod options;
mod outgoing;
mod params;
mod port;
mod qp;

#[cfg(feature = "tokio")]
pub use builder::resolve_async;
pub use builder::{Builder, resolve};
pub use connection::Connection;
pub use incoming::Incoming;
pub use listener::Listener;
pub use outgoing::Outgoing;
pub use params::Params;
pub use port::Port;
pub use qp::{NoQp, QpState, QueuePair, Transition};
pub use verbs::QpRef;
