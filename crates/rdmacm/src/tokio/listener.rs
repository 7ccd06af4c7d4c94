use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::net::ToSocketAddrs;

use super::source::{self, Event, Source};
use super::stream::Stream;
use crate::internal::socket::Blocking;
use crate::net::{self, Options};

/// Listens for streams over RDMA, as [`tokio::net::TcpListener`] does over TCP.
///
/// Dropping it resets the clients that it has not accepted, and frees the port in the background.
/// This process can bind the port again at once, and others a moment later.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::tokio::Listener;
/// use tokio::io::AsyncWriteExt;
///
/// # async fn serve() -> std::io::Result<()> {
/// let listener = Listener::bind("0.0.0.0:7471").await?;
/// loop {
///     let (mut stream, _) = listener.accept().await?;
///     tokio::spawn(async move { stream.write_all(b"hello over RDMA\n").await });
/// }
/// # }
/// ```
pub struct Listener {
    /// Before `inner`, so that it is dropped while the socket is open.
    source: Source,
    inner: net::Listener,
}

impl Listener {
    /// Listens on the first of the addresses that works, as [`net::Listener::bind`] does.
    ///
    /// [`Builder`](super::Builder) has more options.
    pub async fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        Self::bind_with(Options::default(), addr).await
    }

    pub(super) async fn bind_with(options: Options, addr: impl ToSocketAddrs) -> io::Result<Self> {
        let listen = |address| Source::open(move || options.listen(address));
        source::try_each(addr, listen).await.map(Self::new)
    }

    fn new(source: Source) -> Self {
        Self { inner: net::Listener::from_handle(source.handle().clone()), source }
    }

    /// Waits for a client, and returns its stream and its address.
    ///
    /// Several tasks can wait at once.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it completes, no client has been accepted.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn serve(listener: rdmacm::tokio::Listener) -> std::io::Result<()> {
    /// let (stream, peer) = listener.accept().await?;
    /// println!("{peer} has connected");
    /// # Ok(()) }
    /// ```
    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        self.source.io(Event::Read, || self.try_accept()).await
    }

    /// Polls for a client. Only the last task to call this is woken.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, SocketAddr)>> {
        self.source.poll_io(cx, Event::Read, || self.try_accept())
    }

    fn try_accept(&self) -> io::Result<(Stream, SocketAddr)> {
        let (handle, peer) = self.source.handle().accept(Blocking::No)?;
        let runtime = tokio::runtime::Handle::try_current();
        let runtime = runtime.unwrap_or_else(|_| self.source.runtime().clone());
        Ok((Stream::new(Source::new(handle, runtime)), peer))
    }

    /// Makes a blocking listener async, whatever its mode.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn serve() -> std::io::Result<()> {
    /// let listener = rdmacm::net::Listener::bind("0.0.0.0:7471")?;
    /// let listener = rdmacm::tokio::Listener::from_std(listener)?;
    /// # Ok(()) }
    /// ```
    pub fn from_std(listener: net::Listener) -> io::Result<Self> {
        Ok(Self::new(Source::new(listener.handle().try_clone()?, source::current_runtime())))
    }

    /// Returns it as a [`net::Listener`], in non-blocking mode.
    pub fn into_std(self) -> io::Result<net::Listener> {
        self.inner.set_nonblocking(true)?;
        drop(self.source);
        self.inner.handle().set_closes_in_background(false);
        Ok(self.inner)
    }

    /// Returns the address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    /// Returns what [`set_ttl`](Self::set_ttl) stored, or the system's default.
    pub fn ttl(&self) -> io::Result<u32> {
        self.inner.ttl()
    }

    /// Stores `IP_TTL`, which has no effect on RDMA traffic.
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.inner.set_ttl(ttl)
    }

    /// Returns and clears the error that no call has reported yet.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.inner.take_error()
    }
}

impl TryFrom<net::Listener> for Listener {
    type Error = io::Error;

    fn try_from(listener: net::Listener) -> io::Result<Self> {
        Self::from_std(listener)
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}
