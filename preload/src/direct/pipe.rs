//! One direction of a relay, and the two sockets as it sees them.

use std::ops::Range;

use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};

use super::rsocket::Rsocket;
use super::sys::Kernel;

const BUFFER_SIZE: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Stream<'a> {
    Leg(Kernel),
    Remote(&'a Rsocket),
}

/// A socket reports its error once, to whichever call is first, and then looks as if it had ended.
pub struct Side<'a> {
    stream: Stream<'a>,
    error: Option<Errno>,
    has_hung_up: bool,
}

impl<'a> Side<'a> {
    pub fn new(stream: Stream<'a>) -> Self {
        Self { stream, error: None, has_hung_up: false }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// EPIPE says that the stream had ended before the reset. Any other error may have cut it.
    fn note(&mut self, error: Errno) {
        if error != Errno::EAGAIN && self.error.is_none_or(|known| known == Errno::EPIPE) {
            self.error = Some(error);
        }
    }

    fn receive(&mut self, room: &mut [u8]) -> Result<usize> {
        let result = match self.stream {
            Stream::Leg(leg) => leg.receive(room, 0),
            Stream::Remote(remote) => {
                let room = &mut ReceiveBuffers::from_slice(room);
                remote.receive(room, libc::MSG_DONTWAIT).map(|it| it.count)
            }
        };
        match (result.inspect_err(|&error| self.note(error)), self.error) {
            (Ok(0), Some(error)) if error != Errno::EPIPE => Err(error),
            (result, _) => result,
        }
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        let result = match self.stream {
            Stream::Leg(leg) => leg.send(bytes),
            Stream::Remote(remote) => {
                remote.send(&mut SendBuffers::from_slice(bytes), libc::MSG_DONTWAIT, None)
            }
        };
        result.inspect_err(|&error| self.note(error))
    }

    fn end_output(&self) {
        match self.stream {
            Stream::Leg(leg) => leg.end_output(),
            Stream::Remote(remote) => _ = remote.shutdown(libc::SHUT_WR),
        }
    }

    /// What to poll, for the pipes out of it and into it.
    pub fn entry(&self, from: &Pipe, to: &Pipe) -> libc::pollfd {
        let reads = from.outcome.is_none() && !from.has_bytes();
        let writes = to.has_bytes() && !self.has_failed();
        let events = (i16::from(reads) * libc::POLLIN) | (i16::from(writes) * libc::POLLOUT);
        match self.stream {
            // A hang-up cannot be masked.
            _ if events == 0 && self.has_hung_up => Kernel(-1).entry(0),
            Stream::Leg(leg) => leg.entry(events),
            Stream::Remote(_) => Rsocket::entry(events),
        }
    }

    pub fn on_polled(&mut self, events: i16) {
        if events & (libc::POLLERR | libc::POLLHUP) != 0 {
            self.has_hung_up = true;
            let error = match self.stream {
                Stream::Leg(leg) => {
                    leg.option(libc::SOL_SOCKET, libc::SO_ERROR).ok().map(|[error]| Errno(error))
                }
                Stream::Remote(remote) => remote.take_error(),
            };
            error.into_iter().filter(|error| error.0 != 0).for_each(|error| self.note(error));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// All bytes, and the end, have been passed on.
    Whole,
    /// All that arrived has been passed on, and then the source failed.
    Cut,
}

pub struct Pipe {
    buffer: Vec<u8>,
    held: Range<usize>,
    outcome: Option<Outcome>,
}

impl Pipe {
    pub fn new() -> Result<Self> {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(BUFFER_SIZE)?;
        buffer.resize(BUFFER_SIZE, 0);
        Ok(Self { buffer, held: 0..0, outcome: None })
    }

    pub fn has_bytes(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    /// Moves at most a buffer. Returns whether anything happened.
    pub fn step(&mut self, source: &mut Side<'_>, sink: &mut Side<'_>) -> bool {
        let mut has_moved = false;
        if self.outcome.is_none() && !self.has_bytes() {
            match source.receive(&mut self.buffer) {
                Err(Errno::EAGAIN) => return false,
                Err(_) => self.outcome = Some(Outcome::Cut),
                Ok(0) => {
                    sink.end_output();
                    self.outcome = Some(Outcome::Whole);
                }
                Ok(count) => self.held = 0..count,
            }
            has_moved = true;
        }
        if self.has_bytes() && !sink.has_failed() {
            let sent = sink.send(self.buffer.get(self.held.clone()).unwrap_or_default());
            self.held.start += sent.unwrap_or(0);
            has_moved |= sent != Err(Errno::EAGAIN);
        }
        has_moved
    }
}
