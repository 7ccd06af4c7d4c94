//! A socket as its owner holds it. The calls are those of the kernel's sockets.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::task::Waker;

use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::heap::Shared;
use proto::address::Address;
use verbs::ProgramMemory;

use super::datagram::Received;
use super::registration::{Interest, Registration};
use super::sock::{
    Blocking, Locked, Sock, accept, bind, close, connect, datagrams, iomap, listen, open, sockopt,
    transfer,
};
use crate::internal::diagnose::{self, Failure};

/// Dropping the last clone does not close the socket.
///
/// A call that sleeps is a cancellation point, and a signal can end it with EINTR.
#[derive(Clone)]
pub struct Socket(Shared<Sock>);

impl Socket {
    /// The arguments are those of `socket`. A stream has no descriptor.
    pub fn open(family: c_int, kind: c_int, protocol: c_int) -> diagnose::Result<Self> {
        open::open(family, kind, protocol).map(Self)
    }

    /// For a C program, which knows a socket by a descriptor. `publish` records that number.
    pub fn open_with_descriptor(
        family: c_int,
        kind: c_int,
        protocol: c_int,
        publish: impl Fn(RawFd, Self) -> Result<()>,
    ) -> Result<RawFd> {
        let sock = open::open(family, kind, protocol)?;
        let fd = sock.reactor().retrying(|| expose(&sock, &mut sock.lock(), &publish));
        if fd.is_err() {
            close::start(&mut sock.lock());
        }
        fd
    }

    #[inline]
    pub(super) fn sock(&self) -> &Shared<Sock> {
        &self.0
    }

    /// Whether it is a parent process's. A forked child may do nothing with it but drop it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.runtime().is_inherited()
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.0.is_stream()
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        bind::bind(&self.0, address)
    }

    pub fn listen(&self, backlog: c_int) -> Result<()> {
        listen::listen(&self.0, backlog)
    }

    /// Also returns the client's address.
    pub fn accept(&self, blocking: Blocking) -> Result<(Self, Address)> {
        let attempt = || accept::try_accept(self.0.lock(), |client, _| Ok(Self(client.clone())));
        accept::accept(&self.0, blocking, attempt)
    }

    /// See [`Self::open_with_descriptor`]. Without a free descriptor, the client stays queued.
    pub fn accept_with_descriptor(
        &self,
        publish: impl Fn(RawFd, Self) -> Result<()>,
    ) -> Result<(RawFd, Address)> {
        let attempt =
            || accept::try_accept(self.0.lock(), |client, locked| expose(client, locked, &publish));
        accept::accept(&self.0, Blocking::AsConfigured, || self.0.reactor().retrying(attempt))
    }

    /// A stream that may not wait gets EINPROGRESS, and then EALREADY until the outcome is there.
    pub fn connect(&self, address: &Address, blocking: Blocking) -> Result<()> {
        if self.is_stream() {
            connect::connect(&self.0, address, blocking)
        } else {
            datagrams::connect(&self.0, address)
        }
    }

    /// It raises no SIGPIPE.
    #[inline]
    pub fn send(
        &self,
        data: &mut SendBuffers<'_>,
        flags: c_int,
        to: Option<&Address>,
    ) -> Result<usize> {
        if flags & libc::MSG_OOB != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        data.check()?;
        if self.is_stream() {
            transfer::send(&self.0, data, flags)
        } else {
            datagrams::send(&self.0, data, flags, to)
        }
    }

    #[inline]
    pub fn receive(&self, room: &mut ReceiveBuffers<'_>, flags: c_int) -> Result<Received> {
        if flags & libc::MSG_ERRQUEUE != 0 {
            Err(Errno::EAGAIN)
        } else if !self.is_stream() {
            datagrams::receive(&self.0, room, flags)
        } else if flags & libc::MSG_OOB != 0 {
            // What TCP says when no urgent data is there.
            Err(Errno::EINVAL)
        } else {
            let count = transfer::receive(&self.0, room, flags)?;
            Ok(Received { count, ..Received::default() })
        }
    }

    /// Posts the bytes that were kept back for merging. It does not wait.
    pub fn flush(&self) {
        if let Some(transport) = self.0.lock().transport() {
            transport.pump(true);
        }
    }

    /// How many bytes a stream has to be read. Those that came before a reset still count.
    pub fn unread(&self) -> usize {
        let mut locked = self.0.lock();
        let Some(transport) = locked.transport() else { return 0 };
        transport.progress();
        transport.machine().inbound.unread_count()
    }

    /// The poll events that hold now.
    pub fn events(&self) -> u32 {
        let mut locked = self.0.lock();
        locked.refresh();
        locked.events().bits()
    }

    /// Has `waker` woken, under the socket's lock, whenever what it waits for may have come.
    /// `None` if that is there already. Bytes that were kept back for merging are posted first.
    pub fn register(&self, interest: Interest, waker: &Waker) -> Result<Option<Registration>> {
        Registration::new(&self.0, interest, waker)
    }

    /// `riomap`.
    pub fn map(&self, memory: ProgramMemory, peer_writes: bool, offset: u64) -> Result<()> {
        iomap::map(&self.0, memory, peer_writes, offset)
    }

    pub fn unmap(&self, memory: ProgramMemory) -> Result<()> {
        iomap::unmap(&self.0, memory)
    }

    /// `riowrite`. It stops at the first byte that the peer has not mapped.
    pub fn write_mapped(
        &self,
        data: &mut SendBuffers<'_>,
        offset: u64,
        flags: c_int,
    ) -> Result<usize> {
        data.check()?;
        if !self.is_stream() {
            return Err(Errno::EOPNOTSUPP);
        }
        transfer::write_mapped(&self.0, data, offset, flags)
    }

    pub fn local_address(&self) -> Result<Address> {
        self.0.lock().local_address()
    }

    pub fn peer_address(&self) -> Result<Address> {
        self.0.lock().peer_address()
    }

    pub fn is_nonblocking(&self) -> bool {
        self.0.lock().is_nonblocking()
    }

    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.0.lock().set_nonblocking(nonblocking);
    }

    pub fn set_option(&self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        sockopt::set(&self.0, level, name, value)
    }

    /// Returns how much of `value` it filled.
    pub fn option(&self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        sockopt::get(&self.0, level, name, value)
    }

    /// `SO_ERROR`.
    pub fn take_error(&self) -> Option<Errno> {
        self.0.lock().take_error()
    }

    /// What is known of an error that a call on this socket has just returned.
    pub fn explain(&self, error: Errno) -> Failure {
        self.0.lock().explain(error)
    }

    pub fn shutdown(&self, how: c_int) -> Result<()> {
        close::shutdown(&self.0, how)
    }

    /// Frees the port at once, and waits a bounded time for delivery.
    pub fn close(&self) {
        close::close(&self.0);
    }

    /// Neither waits nor makes a slow call. The library's threads do the rest.
    pub fn close_in_background(&self) {
        close::start(&mut self.0.lock());
    }

    /// As [`Self::close_in_background`], with a reset. It does nothing to a socket that is closed.
    pub fn abort(&self) {
        let mut locked = self.0.lock();
        if !locked.is_closed() {
            locked.start_closing(true);
        }
    }

    /// Closes a socket whose descriptor the program has closed itself, and is already another's.
    pub fn abandon(&self) {
        let mut locked = self.0.lock();
        locked.option_store().forget_descriptor();
        locked.start_closing(false);
    }
}

fn expose(
    sock: &Shared<Sock>,
    locked: &mut Locked<'_>,
    publish: impl Fn(RawFd, Socket) -> Result<()>,
) -> Result<RawFd> {
    locked.option_store().expose_descriptor(|fd| publish(fd, Socket(sock.clone())))
}
