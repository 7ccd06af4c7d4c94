//! Blocking streams over RDMA, with the interface of [`std::net`].
//!
//! A program that uses [`std::net::TcpListener`] and [`std::net::TcpStream`] moves to RDMA by
//! importing them from here. On the wire they are rsockets, so the peer can also be a C program on
//! this library or on rdma-core's. It cannot be a TCP socket.
//!
//! ```no_run
//! use rdmacm::net::TcpStream; // was: std::net::TcpStream
//! use std::io::{Read, Write};
//!
//! let mut stream = TcpStream::connect("192.0.2.1:7471")?;
//! stream.write_all(b"hello")?;
//! let mut answer = [0; 5];
//! stream.read_exact(&mut answer)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! # Differences from TCP
//!
//! - An address must belong to an interface that has an RDMA device. Loopback has none.
//! - There is no `AsFd` or `AsRawFd`, because no descriptor stands for a stream. [`Builder`] sets
//!   the options that would need one.
//! - The process delivers what it has written, where TCP leaves that to the kernel. So dropping a
//!   stream waits for delivery, and so does the end of the process. An abort or a fatal signal
//!   can lose bytes, and the peer then sees [`ConnectionReset`](std::io::ErrorKind::ConnectionReset).
//! - After `fork`, the child's calls on its parent's sockets fail with `EBADF`, and dropping them
//!   does no harm.

mod builder;
mod exit;
mod handle;
mod listener;
mod options;
mod stream;

pub use builder::Builder;
pub use listener::{Incoming, Listener};
pub use stream::Stream;
#[cfg(feature = "tokio")]
pub(crate) use {handle::Handle, options::Options};

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};

/// [`Listener`], under the name that it has in [`std::net`].
pub type TcpListener = Listener;

/// [`Stream`], under the name that it has in [`std::net`].
pub type TcpStream = Stream;
