pub mod split;

use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BufMut;
use libc::{MSG_DONTWAIT, MSG_PEEK};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf, Ready};
use tokio::net::ToSocketAddrs;
use tokio::task;

use super::source::{self, Event, Source};
use crate::net::{self, Handle, Options};
use split::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, WriteHalf};

/// Room for bytes that arrive between counting the unread ones and reading them.
const LEAST_ROOM: usize = 1024;
/// How much `try_read_buf` copies at a time.
const CHUNK: usize = 8192;

/// A stream of bytes over RDMA, as [`tokio::net::TcpStream`] is over TCP.
///
/// Reads and writes are cancel-safe: one that has not completed has moved no bytes.
///
/// Dropping it never waits. What was written is delivered in the background, even after the runtime
/// has gone, and the end of the process waits for that. As in TCP, dropping a stream with unread
/// bytes resets the peer.
///
/// # Examples
///
/// ```no_run
/// use rdmacm::tokio::Stream;
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// # async fn ask() -> std::io::Result<()> {
/// let mut stream = Stream::connect("192.0.2.1:7471").await?;
/// stream.write_all(b"a question").await?;
/// stream.shutdown().await?;
/// let mut answer = String::new();
/// stream.read_to_string(&mut answer).await?;
/// # Ok(()) }
/// ```
pub struct Stream {
    /// Before `inner`, so that it is dropped while the socket is open.
    source: Source,
    inner: net::Stream,
}

impl Stream {
    /// Connects to the first of the addresses that works, or gives the last one's error.
    ///
    /// Dropping the future gives the attempt up. [`Builder`](super::Builder) has more options.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use rdmacm::tokio::Stream;
    /// use tokio::time::{Duration, timeout};
    ///
    /// # async fn open() -> std::io::Result<()> {
    /// let stream = timeout(Duration::from_secs(2), Stream::connect("192.0.2.1:7471")).await??;
    /// # Ok(()) }
    /// ```
    pub async fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        Self::connect_with(Options::default(), addr).await
    }

    pub(super) async fn connect_with(
        options: Options,
        addr: impl ToSocketAddrs,
    ) -> io::Result<Self> {
        source::try_each(addr, |peer| Self::connect_to(options, peer)).await
    }

    async fn connect_to(options: Options, peer: SocketAddr) -> io::Result<Self> {
        let source = Source::open(move || {
            let handle = options.client(peer)?;
            match handle.try_connect(peer) {
                Ok(Err(error)) => Err(handle.explain(error)),
                _ => Ok(handle),
            }
        });
        let source = source.await?;
        match source.io(Event::Write, || source.handle().try_connect(peer)).await? {
            Ok(()) => Ok(Self::new(source)),
            Err(error) => Err(task::spawn_blocking(move || source.handle().explain(error)).await?),
        }
    }

    pub(super) fn new(source: Source) -> Self {
        Self { inner: net::Stream::from_handle(source.handle().clone()), source }
    }

    fn handle(&self) -> &Handle {
        self.source.handle()
    }

    /// Makes a blocking stream async, whatever its mode.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn convert(stream: rdmacm::net::Stream) -> std::io::Result<()> {
    /// let stream = rdmacm::tokio::Stream::from_std(stream)?;
    /// # Ok(()) }
    /// ```
    pub fn from_std(stream: net::Stream) -> io::Result<Self> {
        Ok(Self::new(Source::new(stream.handle().try_clone()?, source::current_runtime())))
    }

    /// Returns it as a [`net::Stream`], in non-blocking mode.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # fn convert(stream: rdmacm::tokio::Stream) -> std::io::Result<()> {
    /// let stream = stream.into_std()?;
    /// stream.set_nonblocking(false)?;
    /// # Ok(()) }
    /// ```
    pub fn into_std(self) -> io::Result<net::Stream> {
        self.inner.set_nonblocking(true)?;
        Ok(self.inner)
    }

    /// Returns the address of this end.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    /// Returns the address of the other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.inner.peer_addr()
    }

    /// Returns and clears the error that no call has reported yet.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.inner.take_error()
    }

    /// Waits until the stream is ready for any part of `interest`, and says for which.
    ///
    /// Several tasks can wait at once, and the wait is cancel-safe. Another task may use the
    /// readiness up, so the next call can still fail with [`WouldBlock`](io::ErrorKind::WouldBlock).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use tokio::io::Interest;
    ///
    /// # async fn look(stream: rdmacm::tokio::Stream) -> std::io::Result<()> {
    /// let ready = stream.ready(Interest::READABLE | Interest::WRITABLE).await?;
    /// if ready.is_read_closed() {
    ///     println!("the peer will send no more");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
        let wait = |event| self.source.io(event, || self.try_ready(interest));
        match (interest.is_readable(), interest.is_writable()) {
            (true, false) => wait(Event::Read).await,
            (false, true) => wait(Event::Write).await,
            (false, false) => wait(Event::Error).await,
            (true, true) => {
                let mut read = pin!(wait(Event::Read));
                let mut write = pin!(wait(Event::Write));
                poll_fn(|cx| match read.as_mut().poll(cx) {
                    Poll::Pending => write.as_mut().poll(cx),
                    ready => ready,
                })
                .await
            }
        }
    }

    fn try_ready(&self, interest: Interest) -> io::Result<Ready> {
        let events = self.handle().call(|socket| Ok(socket.events()))?;
        let (reads, writes) = (interest.is_readable(), interest.is_writable());
        let mut ready = Ready::EMPTY;
        for (is_wanted, bits, readiness) in [
            (reads, libc::EPOLLIN, Ready::READABLE),
            (reads, libc::EPOLLRDHUP | libc::EPOLLHUP, Ready::READ_CLOSED),
            (writes, libc::EPOLLOUT, Ready::WRITABLE),
            (writes, libc::EPOLLHUP | libc::EPOLLERR, Ready::WRITE_CLOSED),
            (interest.is_error(), libc::EPOLLERR, Ready::ERROR),
        ] {
            if is_wanted && events & bits.cast_unsigned() != 0 {
                ready |= readiness;
            }
        }
        if ready.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(ready) }
    }

    /// Waits until [`try_read`](Self::try_read) is worth a call. See [`ready`](Self::ready).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn read(stream: rdmacm::tokio::Stream) -> std::io::Result<usize> {
    /// let mut buffer = [0; 4096];
    /// loop {
    ///     stream.readable().await?;
    ///     match stream.try_read(&mut buffer) {
    ///         Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
    ///         result => return result,
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn readable(&self) -> io::Result<()> {
        self.ready(Interest::READABLE).await.map(drop)
    }

    /// Waits until [`try_write`](Self::try_write) is worth a call. See [`ready`](Self::ready).
    pub async fn writable(&self) -> io::Result<()> {
        self.ready(Interest::WRITABLE).await.map(drop)
    }

    /// Polls for [`readable`](Self::readable). Only the last task to poll for reading is woken.
    pub fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.source.poll_io(cx, Event::Read, || self.try_ready(Interest::READABLE).map(drop))
    }

    /// Polls for [`writable`](Self::writable). Only the last task to poll for writing is woken.
    pub fn poll_write_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.source.poll_io(cx, Event::Write, || self.try_ready(Interest::WRITABLE).map(drop))
    }

    /// Reads what has arrived, or fails with [`WouldBlock`](io::ErrorKind::WouldBlock).
    ///
    /// It returns 0 at the end of the stream.
    pub fn try_read(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.handle().receive(buf, MSG_DONTWAIT)
    }

    /// Like [`try_read`](Self::try_read), filling the buffers in order.
    pub fn try_read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.handle().receive_vectored(bufs, MSG_DONTWAIT)
    }

    /// Like [`try_read`](Self::try_read), appending to `buf`.
    pub fn try_read_buf<B: BufMut>(&self, buf: &mut B) -> io::Result<usize> {
        // Safe code cannot read straight into memory that may be uninitialised.
        let mut chunk = [0; CHUNK];
        let room = buf.chunk_mut().len();
        let mut total = 0;
        loop {
            let chunk = chunk.split_at_mut(CHUNK.min(room - total)).0;
            let count = match self.try_read(chunk) {
                Ok(count) => count,
                Err(_) if total > 0 => return Ok(total),
                Err(error) => return Err(error),
            };
            buf.put_slice(chunk.split_at(count).0);
            total += count;
            // A read with nothing unread could take the error that the next call must report.
            if count < CHUNK || total == room || self.unread()? == 0 {
                return Ok(total);
            }
        }
    }

    fn unread(&self) -> io::Result<usize> {
        self.handle().call(|socket| Ok(socket.unread()))
    }

    /// Writes what there is room for, or fails with [`WouldBlock`](io::ErrorKind::WouldBlock).
    pub fn try_write(&self, buf: &[u8]) -> io::Result<usize> {
        self.handle().send(buf, MSG_DONTWAIT)
    }

    /// Like [`try_write`](Self::try_write), taking the buffers in order.
    pub fn try_write_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.handle().send_vectored(bufs, MSG_DONTWAIT)
    }

    /// Reads, but leaves the bytes for the next read. It is cancel-safe.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn look(stream: rdmacm::tokio::Stream) -> std::io::Result<()> {
    /// let mut first = [0];
    /// let is_tls = stream.peek(&mut first).await? == 1 && first == [0x16];
    /// # Ok(()) }
    /// ```
    pub async fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.source.io(Event::Read, || self.handle().receive(buf, MSG_DONTWAIT | MSG_PEEK)).await
    }

    /// Polls for [`peek`](Self::peek). Only the last task to poll for reading is woken.
    pub fn poll_peek(
        &self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        self.poll_receive(cx, buf, MSG_PEEK)
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
        flags: libc::c_int,
    ) -> Poll<io::Result<usize>> {
        self.source.poll_io(cx, Event::Read, || {
            // Clearing all of a large buffer for each small read would cost more than the read.
            let mut room = buf.remaining();
            if room > LEAST_ROOM && buf.initialized().len() < buf.capacity() {
                room = room.min(self.unread()?.max(LEAST_ROOM));
            }
            let room = buf.initialize_unfilled_to(room);
            let count = self.handle().receive(room, MSG_DONTWAIT | flags)?;
            buf.advance(count);
            Ok(count)
        })
    }

    fn poll_send(&self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.source.poll_io(cx, Event::Write, || self.try_write(buf))
    }

    fn poll_send_vectored(
        &self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.source.poll_io(cx, Event::Write, || self.try_write_vectored(bufs))
    }

    /// As in tokio, it is no error that the connection has ended already.
    fn end_writing(&self) -> io::Result<()> {
        match self.inner.shutdown(Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
            result => result,
        }
    }

    /// See [`net::Stream::nodelay`].
    pub fn nodelay(&self) -> io::Result<bool> {
        self.inner.nodelay()
    }

    /// See [`net::Stream::set_nodelay`].
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.inner.set_nodelay(nodelay)
    }

    /// See [`net::Stream::quickack`].
    pub fn quickack(&self) -> io::Result<bool> {
        self.inner.quickack()
    }

    /// See [`net::Stream::set_quickack`].
    pub fn set_quickack(&self, quickack: bool) -> io::Result<()> {
        self.inner.set_quickack(quickack)
    }

    /// Returns what [`set_linger`](Self::set_linger) set.
    pub fn linger(&self) -> io::Result<Option<Duration>> {
        self.inner.linger()
    }

    /// Stores `SO_LINGER`. A drop never waits, so only zero has an effect.
    pub fn set_linger(&self, dur: Option<Duration>) -> io::Result<()> {
        self.inner.set_linger(dur)
    }

    /// Makes a drop reset the peer, in place of ending the stream cleanly.
    pub fn set_zero_linger(&self) -> io::Result<()> {
        self.set_linger(Some(Duration::ZERO))
    }

    /// See [`net::Stream::ttl`].
    pub fn ttl(&self) -> io::Result<u32> {
        self.inner.ttl()
    }

    /// See [`net::Stream::set_ttl`].
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.inner.set_ttl(ttl)
    }

    /// See [`net::Stream::recv_buffer_size`].
    pub fn recv_buffer_size(&self) -> io::Result<u32> {
        self.inner.recv_buffer_size()
    }

    /// See [`net::Stream::send_buffer_size`].
    pub fn send_buffer_size(&self) -> io::Result<u32> {
        self.inner.send_buffer_size()
    }

    /// See [`net::Stream::type_of_service`].
    pub fn type_of_service(&self) -> io::Result<u8> {
        self.inner.type_of_service()
    }

    /// Borrows a half for reading and a half for writing, to use them at once in one task.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn echo(mut stream: rdmacm::tokio::Stream) -> std::io::Result<()> {
    /// let (mut reader, mut writer) = stream.split();
    /// tokio::io::copy(&mut reader, &mut writer).await?;
    /// # Ok(()) }
    /// ```
    pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
        split::borrowed(self)
    }

    /// Turns it into halves that can move to different tasks.
    ///
    /// Dropping the write half ends writing.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use tokio::io::{self, AsyncWriteExt};
    ///
    /// # async fn talk(stream: rdmacm::tokio::Stream) -> io::Result<()> {
    /// let (mut reader, mut writer) = stream.into_split();
    /// tokio::spawn(async move { writer.write_all(b"a question").await });
    /// io::copy(&mut reader, &mut io::sink()).await?;
    /// # Ok(()) }
    /// ```
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        split::owned(self)
    }
}

/// Implements `AsyncRead` for a type that can be seen as a stream.
macro_rules! impl_async_read {
    ($type:ty) => {
        impl AsyncRead for $type {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                (*self).as_ref().poll_receive(cx, buf, 0).map_ok(drop)
            }
        }
    };
}

/// Implements `AsyncWrite` for a type that can be seen as a stream.
macro_rules! impl_async_write {
    ($type:ty) => {
        impl AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                (*self).as_ref().poll_send(cx, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                (*self).as_ref().poll_send_vectored(cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready((*self).as_ref().handle().flush())
            }

            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready((*self).as_ref().end_writing())
            }
        }
    };
}

impl_async_read!(Stream);
impl_async_read!(ReadHalf<'_>);
impl_async_read!(OwnedReadHalf);
impl_async_write!(Stream);
impl_async_write!(WriteHalf<'_>);
impl_async_write!(OwnedWriteHalf);

impl AsRef<Self> for Stream {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl TryFrom<net::Stream> for Stream {
    type Error = io::Error;

    fn try_from(stream: net::Stream) -> io::Result<Self> {
        Self::from_std(stream)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}
