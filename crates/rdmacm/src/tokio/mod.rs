//! Async streams over RDMA, with the interface of [`tokio::net`].
//!
//! This module needs the feature `tokio`. A program moves to RDMA by importing `TcpListener` and
//! `TcpStream` from here. They have the [differences from TCP](crate::net#differences-from-tcp)
//! that the blocking types have, except that a drop never waits.
//!
//! ```no_run
//! use rdmacm::tokio::TcpListener; // was: tokio::net::TcpListener
//!
//! #[tokio::main]
//! async fn main() -> std::io::Result<()> {
//!     let listener = TcpListener::bind("0.0.0.0:7471").await?;
//!     loop {
//!         let (mut stream, _) = listener.accept().await?;
//!         tokio::spawn(async move {
//!             let (mut reader, mut writer) = stream.split();
//!             tokio::io::copy(&mut reader, &mut writer).await
//!         });
//!     }
//! }
//! ```
//!
//! Nothing here blocks the runtime. Name lookup, and opening and binding a socket, run on tokio's
//! blocking pool. The library's own threads make and destroy queues. A busy stream's completions
//! go straight to tokio's poller.
//!
//! # Panics
//!
//! As with tokio's own sockets, making a listener or a stream panics outside a runtime that has
//! I/O enabled.

mod builder;
mod listener;
mod source;
mod stream;
pub mod tcp;
mod waiters;

pub use builder::Builder;
pub use listener::Listener;
pub use stream::Stream;

#[doc(no_inline)]
pub use tokio::net::{ToSocketAddrs, lookup_host};

/// [`Listener`], under the name that it has in [`tokio::net`].
pub type TcpListener = Listener;

/// [`Stream`], under the name that it has in [`tokio::net`].
pub type TcpStream = Stream;
