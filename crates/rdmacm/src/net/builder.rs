use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::listener::Listener;
use super::options::Options;
use super::stream::Stream;

/// Makes listeners and streams with options that must be set before a connection exists.
///
/// A listener passes its options on to the streams that it accepts.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::net::Builder;
///
/// let builder = Builder::new().recv_buffer_size(4 << 20).type_of_service(26 << 2);
/// let listener = builder.bind("192.0.2.1:7471")?;
/// let stream = builder.connect("192.0.2.2:7471")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder(Options);

impl Builder {
    /// Starts with the options of [`Listener::bind`] and [`Stream::connect`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many bytes the peer can send before this end reads.
    ///
    /// The size is brought within 4 KiB to 16 MiB. The default is 128 KiB, or the number in
    /// `/etc/rdma/rsocket/mem_default`. As much as is in use is locked, within `ulimit -l`.
    pub fn recv_buffer_size(mut self, bytes: u32) -> Self {
        self.0.recv_buffer_size = Some(bytes);
        self
    }

    /// Sets how many written bytes can be on their way to the peer.
    ///
    /// The size is brought within 4 KiB to 16 MiB. The default is 128 KiB, or the number in
    /// `/etc/rdma/rsocket/wmem_default`. As much as is in use is locked, within `ulimit -l`.
    pub fn send_buffer_size(mut self, bytes: u32) -> Self {
        self.0.send_buffer_size = Some(bytes);
        self
    }

    /// Sets the type of service, or IPv6 traffic class. On RoCE its upper six bits are the DSCP.
    pub fn type_of_service(mut self, tos: u8) -> Self {
        self.0.type_of_service = Some(tos);
        self
    }

    /// Probes an idle peer at this interval, in whole seconds and at least one.
    ///
    /// The stream fails with [`TimedOut`](io::ErrorKind::TimedOut) when a probe has had no answer
    /// for three intervals. By default there are no probes.
    pub fn keepalive(mut self, interval: Duration) -> Self {
        self.0.keepalive = Some(interval);
        self
    }

    /// Sets how many connections a listener completes ahead of [`Listener::accept`].
    ///
    /// Each holds its buffers. The default is 128, and the most is 4096.
    pub fn backlog(mut self, connections: u32) -> Self {
        self.0.backlog = Some(connections);
        self
    }

    /// Sets the address that a stream connects from, and so its device. Port 0 means any port.
    pub fn local_addr(mut self, address: SocketAddr) -> Self {
        self.0.local_addr = Some(address);
        self
    }

    /// Does what [`Listener::bind`] does, with these options.
    pub fn bind<A: ToSocketAddrs>(&self, addr: A) -> io::Result<Listener> {
        Listener::bind_with(&self.0, addr)
    }

    /// Does what [`Stream::connect`] does, with these options.
    pub fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<Stream> {
        Stream::connect_with(&self.0, addr)
    }

    /// Does what [`Stream::connect_timeout`] does, with these options.
    pub fn connect_timeout(&self, addr: &SocketAddr, timeout: Duration) -> io::Result<Stream> {
        Stream::connect_timeout_with(&self.0, *addr, timeout)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn options(&self) -> Options {
        self.0
    }
}
