use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::ToSocketAddrs;

use super::listener::Listener;
use super::stream::Stream;
use crate::net;

/// The async form of [`net::Builder`], which describes each option.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::tokio::Builder;
///
/// # async fn open() -> std::io::Result<()> {
/// let builder = Builder::new().recv_buffer_size(4 << 20).type_of_service(26 << 2);
/// let listener = builder.bind("192.0.2.1:7471").await?;
/// let stream = builder.connect("192.0.2.2:7471").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder(net::Builder);

impl Builder {
    /// Starts with the options of [`Listener::bind`] and [`Stream::connect`].
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`net::Builder::recv_buffer_size`].
    pub fn recv_buffer_size(self, bytes: u32) -> Self {
        Self(self.0.recv_buffer_size(bytes))
    }

    /// See [`net::Builder::send_buffer_size`].
    pub fn send_buffer_size(self, bytes: u32) -> Self {
        Self(self.0.send_buffer_size(bytes))
    }

    /// See [`net::Builder::type_of_service`].
    pub fn type_of_service(self, tos: u8) -> Self {
        Self(self.0.type_of_service(tos))
    }

    /// See [`net::Builder::keepalive`].
    pub fn keepalive(self, interval: Duration) -> Self {
        Self(self.0.keepalive(interval))
    }

    /// See [`net::Builder::backlog`].
    pub fn backlog(self, connections: u32) -> Self {
        Self(self.0.backlog(connections))
    }

    /// See [`net::Builder::local_addr`].
    pub fn local_addr(self, address: SocketAddr) -> Self {
        Self(self.0.local_addr(address))
    }

    /// Does what [`Listener::bind`] does, with these options.
    pub async fn bind<A: ToSocketAddrs>(&self, addr: A) -> io::Result<Listener> {
        Listener::bind_with(self.0.options(), addr).await
    }

    /// Does what [`Stream::connect`] does, with these options.
    pub async fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<Stream> {
        Stream::connect_with(self.0.options(), addr).await
    }
}

impl From<net::Builder> for Builder {
    fn from(builder: net::Builder) -> Self {
        Self(builder)
    }
}
