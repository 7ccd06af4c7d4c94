use std::iter::FusedIterator;
use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use super::handle::Handle;
use super::options::{self, Options};
use super::stream::Stream;
use crate::address;
use crate::internal::socket::Blocking;

/// Listens for streams over RDMA, as [`std::net::TcpListener`] does over TCP.
///
/// Dropping it frees the port, and resets the clients that it has not accepted.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::net::Listener;
/// use std::io::Write;
///
/// let listener = Listener::bind("0.0.0.0:7471")?;
/// for stream in listener.incoming() {
///     stream?.write_all(b"hello over RDMA\n")?;
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Listener(Handle);

impl Listener {
    /// Listens on the first of the addresses that works, or gives the last one's error.
    ///
    /// An unspecified address listens on every RDMA device. With port 0 the system chooses a port,
    /// which [`local_addr`](Self::local_addr) tells. As in std, `SO_REUSEADDR` is set and the
    /// backlog is 128. [`Builder`](super::Builder) has more options.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// let listener = rdmacm::net::Listener::bind("192.0.2.1:0")?;
    /// println!("listening on {}", listener.local_addr()?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        Self::bind_with(&Options::default(), addr)
    }

    pub(super) fn bind_with(options: &Options, addr: impl ToSocketAddrs) -> io::Result<Self> {
        address::try_each(addr, |address| options.listen(address)).map(Self)
    }

    /// Returns the address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Returns another handle to the same listener, which closes when the last one is dropped.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Waits for a client, and returns its stream and its address.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # let listener = rdmacm::net::Listener::bind("0.0.0.0:7471")?;
    /// let (stream, peer) = listener.accept()?;
    /// println!("{peer} has connected");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let (handle, peer) = self.0.accept(Blocking::AsConfigured)?;
        Ok((Stream::from_handle(handle), peer))
    }

    /// Returns an endless iterator that calls [`accept`](Self::accept) for each item.
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming(self)
    }

    /// Stores `IP_TTL`, which has no effect on RDMA traffic.
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.0.set_option(options::TTL, ttl)
    }

    /// Returns what [`set_ttl`](Self::set_ttl) stored, or the system's default.
    pub fn ttl(&self) -> io::Result<u32> {
        self.0.option(options::TTL)
    }

    /// Always fails, as std's does.
    #[deprecated = "this option can only be set before the socket is bound"]
    pub fn set_only_v6(&self, only_v6: bool) -> io::Result<()> {
        self.0.set_flag(options::V6_ONLY, only_v6)
    }

    /// Returns `IPV6_V6ONLY`.
    #[deprecated = "this option can only be set before the socket is bound"]
    pub fn only_v6(&self) -> io::Result<bool> {
        self.0.flag(options::V6_ONLY)
    }

    /// Returns and clears the error that no call has reported yet.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.0.take_error()
    }

    /// Makes [`accept`](Self::accept) fail with [`WouldBlock`](io::ErrorKind::WouldBlock) where it
    /// would wait, or makes it wait again. Accepted streams are blocking either way.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # let listener = rdmacm::net::Listener::bind("0.0.0.0:7471")?;
    /// listener.set_nonblocking(true)?;
    /// match listener.accept() {
    ///     Ok((stream, peer)) => println!("{peer} has connected"),
    ///     Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => println!("nobody yet"),
    ///     Err(error) => return Err(error),
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.set_nonblocking(nonblocking)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn from_handle(handle: Handle) -> Self {
        Self(handle)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.debug("Listener", out)
    }
}

/// The streams that a listener accepts. See [`Listener::incoming`].
#[derive(Debug)]
#[must_use = "an iterator accepts nothing until it is used"]
pub struct Incoming<'a>(&'a Listener);

impl Iterator for Incoming<'_> {
    type Item = io::Result<Stream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}
