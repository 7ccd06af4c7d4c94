//! The halves of a stream. Their methods are the stream's.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{error, fmt};

use bytes::BufMut;
use tokio::io::{Interest, ReadBuf, Ready};

use super::Stream;

/// The half for reading, from [`Stream::split`].
#[derive(Debug)]
pub struct ReadHalf<'a>(&'a Stream);

/// The half for writing, from [`Stream::split`].
#[derive(Debug)]
pub struct WriteHalf<'a>(&'a Stream);

/// The half for reading, from [`Stream::into_split`].
#[derive(Debug)]
pub struct OwnedReadHalf(Arc<Stream>);

/// The half for writing, from [`Stream::into_split`]. Dropping it ends writing.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    stream: Arc<Stream>,
    ends_writing: bool,
}

/// Two halves that are not of the same stream, and so were not reunited.
#[derive(Debug)]
pub struct ReuniteError(pub OwnedReadHalf, pub OwnedWriteHalf);

pub(super) fn borrowed(stream: &Stream) -> (ReadHalf<'_>, WriteHalf<'_>) {
    (ReadHalf(stream), WriteHalf(stream))
}

pub(super) fn owned(stream: Stream) -> (OwnedReadHalf, OwnedWriteHalf) {
    let stream = Arc::new(stream);
    (OwnedReadHalf(stream.clone()), OwnedWriteHalf { stream, ends_writing: true })
}

macro_rules! common_methods {
    () => {
        /// See [`Stream::ready`].
        pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
            self.as_ref().ready(interest).await
        }

        /// Returns the address of the other end.
        pub fn peer_addr(&self) -> io::Result<SocketAddr> {
            self.as_ref().peer_addr()
        }

        /// Returns the address of this end.
        pub fn local_addr(&self) -> io::Result<SocketAddr> {
            self.as_ref().local_addr()
        }
    };
}

macro_rules! read_methods {
    () => {
        common_methods!();

        /// See [`Stream::poll_peek`].
        pub fn poll_peek(
            &mut self,
            cx: &mut Context<'_>,
            buf: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<usize>> {
            self.as_ref().poll_peek(cx, buf)
        }

        /// See [`Stream::peek`].
        pub async fn peek(&mut self, buf: &mut [u8]) -> io::Result<usize> {
            self.as_ref().peek(buf).await
        }

        /// See [`Stream::readable`].
        pub async fn readable(&self) -> io::Result<()> {
            self.as_ref().readable().await
        }

        /// See [`Stream::try_read`].
        pub fn try_read(&self, buf: &mut [u8]) -> io::Result<usize> {
            self.as_ref().try_read(buf)
        }

        /// See [`Stream::try_read_vectored`].
        pub fn try_read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
            self.as_ref().try_read_vectored(bufs)
        }

        /// See [`Stream::try_read_buf`].
        pub fn try_read_buf<B: BufMut>(&self, buf: &mut B) -> io::Result<usize> {
            self.as_ref().try_read_buf(buf)
        }
    };
}

macro_rules! write_methods {
    () => {
        common_methods!();

        /// See [`Stream::writable`].
        pub async fn writable(&self) -> io::Result<()> {
            self.as_ref().writable().await
        }

        /// See [`Stream::try_write`].
        pub fn try_write(&self, buf: &[u8]) -> io::Result<usize> {
            self.as_ref().try_write(buf)
        }

        /// See [`Stream::try_write_vectored`].
        pub fn try_write_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
            self.as_ref().try_write_vectored(bufs)
        }
    };
}

impl ReadHalf<'_> {
    read_methods!();
}

impl WriteHalf<'_> {
    write_methods!();
}

impl OwnedReadHalf {
    read_methods!();

    /// Puts the stream together again, if `other` is its other half.
    pub fn reunite(self, other: OwnedWriteHalf) -> Result<Stream, ReuniteError> {
        if !Arc::ptr_eq(&self.0, &other.stream) {
            return Err(ReuniteError(self, other));
        }
        other.forget();
        // The halves were the only owners.
        Arc::try_unwrap(self.0).map_err(|stream| {
            ReuniteError(Self(stream.clone()), OwnedWriteHalf { stream, ends_writing: true })
        })
    }
}

impl OwnedWriteHalf {
    write_methods!();

    /// Puts the stream together again, if `other` is its other half.
    pub fn reunite(self, other: OwnedReadHalf) -> Result<Stream, ReuniteError> {
        other.reunite(self)
    }

    /// Drops this half without ending writing. The stream closes when the other half is dropped.
    pub fn forget(mut self) {
        self.ends_writing = false;
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if self.ends_writing {
            let _ = self.stream.end_writing();
        }
    }
}

impl AsRef<Stream> for ReadHalf<'_> {
    fn as_ref(&self) -> &Stream {
        self.0
    }
}

impl AsRef<Stream> for WriteHalf<'_> {
    fn as_ref(&self) -> &Stream {
        self.0
    }
}

impl AsRef<Stream> for OwnedReadHalf {
    fn as_ref(&self) -> &Stream {
        &self.0
    }
}

impl AsRef<Stream> for OwnedWriteHalf {
    fn as_ref(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Display for ReuniteError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the halves are not of the same stream")
    }
}

impl error::Error for ReuniteError {}
