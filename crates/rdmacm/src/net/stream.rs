use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::handle::Handle;
use super::options::{self, Options};
use crate::address;
use crate::internal::socket::Blocking;

/// A stream of bytes over RDMA, as [`std::net::TcpStream`] is over TCP.
///
/// Dropping it ends the stream, and waits until what was written has reached the peer's host. That
/// needs nothing of the peer's program, so it normally takes one round trip. After 5 seconds, or at
/// once if the stream is non-blocking, delivery goes on in the background. As in TCP, dropping a
/// stream with unread bytes resets the peer.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::net::{Shutdown, Stream};
/// use std::io::{Read, Write};
///
/// let mut stream = Stream::connect("192.0.2.1:7471")?;
/// stream.write_all(b"a question")?;
/// stream.shutdown(Shutdown::Write)?;
/// let mut answer = String::new();
/// stream.read_to_string(&mut answer)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Stream(Handle);

impl Stream {
    /// Connects to the first of the addresses that works, or gives the last one's error.
    ///
    /// [`Builder`](super::Builder) has more options.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use rdmacm::net::Stream;
    ///
    /// let by_address = Stream::connect("192.0.2.1:7471")?;
    /// let by_name = Stream::connect(("storage.example", 7471))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        Self::connect_with(&Options::default(), addr)
    }

    /// Connects to one address, and fails with [`TimedOut`](io::ErrorKind::TimedOut) after `timeout`.
    ///
    /// A zero time-out is [`InvalidInput`](io::ErrorKind::InvalidInput).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use rdmacm::net::{SocketAddr, Stream};
    /// use std::time::Duration;
    ///
    /// let address = SocketAddr::from(([192, 0, 2, 1], 7471));
    /// let stream = Stream::connect_timeout(&address, Duration::from_secs(2))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn connect_timeout(addr: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        Self::connect_timeout_with(&Options::default(), *addr, timeout)
    }

    pub(super) fn connect_with(options: &Options, addr: impl ToSocketAddrs) -> io::Result<Self> {
        address::try_each(addr, |peer| Self::connect_to(options, peer, Blocking::AsConfigured))
    }

    pub(super) fn connect_timeout_with(
        options: &Options,
        peer: SocketAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(options::zero_timeout());
        }
        let deadline = Instant::now().checked_add(timeout);
        Self::connect_to(options, peer, deadline.map_or(Blocking::AsConfigured, Blocking::Until))
    }

    fn connect_to(options: &Options, peer: SocketAddr, blocking: Blocking) -> io::Result<Self> {
        let handle = options.client(peer)?;
        handle.connect(peer, blocking)?;
        Ok(Self(handle))
    }

    /// Returns the address of the other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.0.peer_addr()
    }

    /// Returns the address of this end.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Ends reading, writing or both, for every clone. Calls that wait to do so return at once.
    ///
    /// After [`Shutdown::Write`] the peer reads all that was written, and then the end.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.0.shutdown(how)
    }

    /// Returns another handle to the same stream, which closes when the last one is dropped.
    ///
    /// The handles share their bytes, options and blocking mode.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use std::{io, thread};
    ///
    /// let mut writer = rdmacm::net::Stream::connect("192.0.2.1:7471")?;
    /// let mut reader = writer.try_clone()?;
    /// thread::spawn(move || io::copy(&mut reader, &mut io::stdout()));
    /// io::copy(&mut io::stdin(), &mut writer)?;
    /// # Ok::<(), io::Error>(())
    /// ```
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Makes a read fail with [`WouldBlock`](io::ErrorKind::WouldBlock) after it has waited so long.
    ///
    /// `None` waits for ever. Zero is [`InvalidInput`](io::ErrorKind::InvalidInput).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # let stream = rdmacm::net::Stream::connect("192.0.2.1:7471")?;
    /// stream.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_read_timeout(&self, dur: Option<Duration>) -> io::Result<()> {
        options::set_timeout(&self.0, options::READ_TIMEOUT, dur)
    }

    /// Does for writes what [`set_read_timeout`](Self::set_read_timeout) does for reads.
    ///
    /// A write that has taken some bytes by then returns their count.
    pub fn set_write_timeout(&self, dur: Option<Duration>) -> io::Result<()> {
        options::set_timeout(&self.0, options::WRITE_TIMEOUT, dur)
    }

    /// Returns the time-out for reads, rounded up to the kernel's tick.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        options::timeout(&self.0, options::READ_TIMEOUT)
    }

    /// Returns the time-out for writes, rounded up to the kernel's tick.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        options::timeout(&self.0, options::WRITE_TIMEOUT)
    }

    /// Reads, but leaves the bytes for the next read.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # let stream = rdmacm::net::Stream::connect("192.0.2.1:7471")?;
    /// let mut first = [0];
    /// let is_tls = stream.peek(&mut first)? == 1 && first == [0x16];
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buf, libc::MSG_PEEK)
    }

    /// Stores `TCP_NODELAY`, which has no effect: a write is never held for an acknowledgement.
    ///
    /// Only a write that follows four unfinished ones is merged with later ones, for a few
    /// milliseconds at most. A read or a [`flush`](Write::flush) sends it at once.
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.0.set_flag(options::NODELAY, nodelay)
    }

    /// Returns what [`set_nodelay`](Self::set_nodelay) stored.
    pub fn nodelay(&self) -> io::Result<bool> {
        self.0.flag(options::NODELAY)
    }

    /// Stores `TCP_QUICKACK`, which has no effect.
    pub fn set_quickack(&self, quickack: bool) -> io::Result<()> {
        self.0.set_flag(options::QUICKACK, quickack)
    }

    /// Returns what [`set_quickack`](Self::set_quickack) stored.
    pub fn quickack(&self) -> io::Result<bool> {
        self.0.flag(options::QUICKACK)
    }

    /// Stores `IP_TTL`, which has no effect on RDMA traffic.
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.0.set_option(options::TTL, ttl)
    }

    /// Returns what [`set_ttl`](Self::set_ttl) stored, or the system's default.
    pub fn ttl(&self) -> io::Result<u32> {
        self.0.option(options::TTL)
    }

    /// Sets how long a drop waits for delivery, in whole seconds. Zero makes it reset the peer.
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        options::set_linger(&self.0, linger)
    }

    /// Returns what [`set_linger`](Self::set_linger) set.
    pub fn linger(&self) -> io::Result<Option<Duration>> {
        options::linger(&self.0)
    }

    /// Returns the size that [`Builder::recv_buffer_size`](super::Builder::recv_buffer_size) chose.
    pub fn recv_buffer_size(&self) -> io::Result<u32> {
        self.0.option(options::RECEIVE_BUFFER)
    }

    /// Returns the size that [`Builder::send_buffer_size`](super::Builder::send_buffer_size) chose.
    pub fn send_buffer_size(&self) -> io::Result<u32> {
        self.0.option(options::SEND_BUFFER)
    }

    /// Returns what [`Builder::type_of_service`](super::Builder::type_of_service) set, or zero.
    pub fn type_of_service(&self) -> io::Result<u8> {
        options::type_of_service(&self.0)
    }

    /// Returns and clears the error that no call has reported yet.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.0.take_error()
    }

    /// Makes reads and writes fail with [`WouldBlock`](io::ErrorKind::WouldBlock) where they would
    /// wait, or makes them wait again.
    ///
    /// No descriptor tells when to try again. To wait for many streams, use the `tokio` feature.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.set_nonblocking(nonblocking)?;
        self.0.set_closes_in_background(nonblocking);
        Ok(())
    }

    pub(crate) fn from_handle(handle: Handle) -> Self {
        Self(handle)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Read for &Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buf, 0)
    }

    fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.0.receive_vectored(bufs, 0)
    }
}

impl Write for &Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.0.send(buf, 0)
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored(bufs, 0)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Read for Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }

    fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        (&*self).read_vectored(bufs)
    }
}

impl Write for Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(bufs)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.debug("Stream", out)
    }
}
