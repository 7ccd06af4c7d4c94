//! A core socket with std's types and errors. The blocking and the async API both stand on it.

use std::ffi::c_int;
use std::net::{Shutdown, SocketAddr};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use abi::Errno;
use os::buffers::{ReceiveBuffers, SendBuffers};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::exit;
use crate::address;
use crate::internal::diagnose::Failure;
use crate::internal::socket::{Blocking, Socket};

/// The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Handle(Arc<Owner>);

struct Owner {
    socket: Socket,
    closes_in_background: AtomicBool,
}

// No caller's code runs in the middle of a change to the socket.
impl UnwindSafe for Handle {}
impl RefUnwindSafe for Handle {}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.socket.is_inherited() {
            return;
        }
        if *self.closes_in_background.get_mut() {
            self.socket.close_in_background();
        } else {
            self.socket.close();
        }
    }
}

impl Handle {
    /// A stream socket of the family of `address`.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let socket = Socket::open(family, libc::SOCK_STREAM, 0)?;
        exit::register_hook();
        Ok(Self::owning(socket))
    }

    fn owning(socket: Socket) -> Self {
        Self(Arc::new(Owner { socket, closes_in_background: AtomicBool::new(false) }))
    }

    /// Whether this is a forked child, and the socket is its parent's.
    pub fn is_inherited(&self) -> bool {
        self.0.socket.is_inherited()
    }

    /// The only way to the core's socket, so that no call reaches an inherited one.
    #[inline]
    pub fn call<T>(&self, call: impl FnOnce(&Socket) -> abi::Result<T>) -> io::Result<T> {
        if self.is_inherited() {
            return Err(inherited());
        }
        call(&self.0.socket).map_err(|error| match error {
            Errno::EAGAIN | Errno::EINTR => io::Error::from_raw_os_error(error.0),
            _ => self.explain(error),
        })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.call(|_| Ok(self.clone()))
    }

    pub fn set_closes_in_background(&self, closes_in_background: bool) {
        self.0.closes_in_background.store(closes_in_background, Ordering::Relaxed);
    }

    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.call(|socket| {
            socket.set_nonblocking(nonblocking);
            Ok(())
        })
    }

    pub fn bind(&self, local: SocketAddr) -> io::Result<()> {
        self.call(|socket| socket.bind(&local.into()))
    }

    pub fn connect(&self, peer: SocketAddr, blocking: Blocking) -> io::Result<()> {
        self.call(|socket| uninterrupted(|| socket.connect(&peer.into(), blocking)))
    }

    /// Begins a connect, or looks in on it. `WouldBlock` until there is an outcome, whose error is
    /// left for [`Self::explain`].
    #[cfg(feature = "tokio")]
    pub fn try_connect(&self, peer: SocketAddr) -> io::Result<abi::Result<()>> {
        self.call(|socket| match socket.connect(&peer.into(), Blocking::No) {
            Err(Errno::EINPROGRESS | Errno::EALREADY) => Err(Errno::EAGAIN),
            outcome => Ok(outcome),
        })
    }

    /// For an error that a call has just returned. That of a bind or a connect can be slow to
    /// explain, because the host's addresses and devices are examined.
    #[cold]
    pub fn explain(&self, error: Errno) -> io::Error {
        self.0.socket.explain(error).into()
    }

    pub fn accept(&self, blocking: Blocking) -> io::Result<(Self, SocketAddr)> {
        self.call(|socket| {
            let (accepted, peer) = uninterrupted(|| socket.accept(blocking))?;
            Ok((Self::owning(accepted), address::from_core(&peer)?))
        })
    }

    #[inline]
    pub fn send(&self, bytes: &[u8], flags: c_int) -> io::Result<usize> {
        self.call(|socket| socket.send(&mut SendBuffers::from_slice(bytes), flags, None))
    }

    pub fn send_vectored(&self, slices: &[io::IoSlice<'_>], flags: c_int) -> io::Result<usize> {
        self.call(|socket| socket.send(&mut SendBuffers::from_slices(slices)?, flags, None))
    }

    #[inline]
    pub fn receive(&self, room: &mut [u8], flags: c_int) -> io::Result<usize> {
        self.call(|socket| Ok(socket.receive(&mut ReceiveBuffers::from_slice(room), flags)?.count))
    }

    pub fn receive_vectored(
        &self,
        slices: &mut [io::IoSliceMut<'_>],
        flags: c_int,
    ) -> io::Result<usize> {
        self.call(|socket| {
            Ok(socket.receive(&mut ReceiveBuffers::from_slices(slices)?, flags)?.count)
        })
    }

    pub fn flush(&self) -> io::Result<()> {
        self.call(|socket| {
            socket.flush();
            Ok(())
        })
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        let how = match how {
            Shutdown::Read => libc::SHUT_RD,
            Shutdown::Write => libc::SHUT_WR,
            Shutdown::Both => libc::SHUT_RDWR,
        };
        self.call(|socket| socket.shutdown(how))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.call(|socket| address::from_core(&socket.local_address()?))
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.call(|socket| address::from_core(&socket.peer_address()?))
    }

    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.call(|socket| Ok(socket.take_error().map(|error| self.explain(error))))
    }

    pub fn option<T: FromBytes + IntoBytes>(&self, (level, name): (c_int, c_int)) -> io::Result<T> {
        let mut value = T::new_zeroed();
        self.call(|socket| socket.option(level, name, value.as_mut_bytes()))?;
        Ok(value)
    }

    pub fn set_option<T: IntoBytes + Immutable>(
        &self,
        (level, name): (c_int, c_int),
        value: T,
    ) -> io::Result<()> {
        self.call(|socket| socket.set_option(level, name, value.as_bytes()))
    }

    pub fn flag(&self, option: (c_int, c_int)) -> io::Result<bool> {
        Ok(self.option::<c_int>(option)? != 0)
    }

    pub fn set_flag(&self, option: (c_int, c_int), is_on: bool) -> io::Result<()> {
        self.set_option(option, c_int::from(is_on))
    }

    /// Shows the addresses that the socket has.
    pub fn debug(&self, name: &str, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct(name);
        if let Ok(local) = self.local_addr() {
            fields.field("addr", &local);
        }
        if let Ok(peer) = self.peer_addr() {
            fields.field("peer", &peer);
        }
        fields.finish()
    }
}

fn uninterrupted<T>(mut call: impl FnMut() -> abi::Result<T>) -> abi::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

#[cold]
fn inherited() -> io::Error {
    let cause = "the socket belongs to the process that this one was forked from";
    Failure::explained(Errno::EBADF, cause, "after fork, a child must make its own").into()
}
