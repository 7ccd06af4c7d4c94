//! Copying between an rsocket and the far end of its anchor.
//!
//! Bytes are taken from one side only once the other has them, so a relay has no buffer.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::descriptors::Own;
use crate::keeper::Topic;
use crate::os::socket::{Kernel, Rdma, Socket};
use crate::slots;
use crate::state::State;
use abi::Errno;

pub const EVENTS: c_int = libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLRDHUP | libc::EPOLLET;
const CHUNK: usize = 1 << 16;
/// Chunks that one direction moves before the others, and the lock, have their turn.
const TURN: usize = 4;

pub struct Relay {
    pub local: Own,
    is_sending: bool,
    is_receiving: bool,
    /// When it last moved a byte.
    pub active: Instant,
}

#[derive(PartialEq)]
enum Flow {
    Blocked,
    /// It could go on.
    Paused,
    SourceEnded,
    SourceFailed,
    SinkFailed,
}

impl Relay {
    pub fn new(local: Own) -> Self {
        Self { local, is_sending: true, is_receiving: true, active: Instant::now() }
    }

    /// Whether the rsocket has yet to take something that was written.
    pub fn has_unsent(&self) -> bool {
        self.is_sending && Kernel(self.local.0).receive(&mut [0], libc::MSG_PEEK) == Ok(1)
    }

    fn copy(&mut self, source: Socket, sink: Socket, buffer: &mut [u8]) -> Flow {
        for _ in 0..TURN {
            let seen = match source.receive(buffer, libc::MSG_PEEK) {
                Ok(0) => return Flow::SourceEnded,
                Ok(seen) => buffer.get(..seen).unwrap_or_default(),
                Err(Errno::EAGAIN) => return Flow::Blocked,
                Err(_) => return Flow::SourceFailed,
            };
            let sent = match sink.send(seen) {
                Ok(sent) => buffer.get_mut(..sent).unwrap_or_default(),
                Err(Errno::EAGAIN) => return Flow::Blocked,
                Err(_) => return Flow::SinkFailed,
            };
            let _ = source.receive(sent, libc::MSG_TRUNC);
            self.active = Instant::now();
        }
        Flow::Paused
    }

    /// Returns whether it stopped early, or `None` if the connection is over.
    fn pump(&mut self, rsocket: c_int, buffer: &mut [u8]) -> Option<bool> {
        let (local, remote) = (Kernel(self.local.0), Rdma(rsocket));
        let mut is_paused = false;
        if self.is_sending {
            let flow = self.copy(local, remote, buffer);
            is_paused |= flow == Flow::Paused;
            self.is_sending = matches!(flow, Flow::Blocked | Flow::Paused);
            match flow {
                Flow::SourceEnded => remote.shut_down(libc::SHUT_WR),
                Flow::SinkFailed => local.shut_down(libc::SHUT_RD),
                _ => {}
            }
        }
        // A receive that began before the relay did is owed the next bytes.
        let is_awaited = slots::slot(rsocket).is_some_and(|slot| slot.users.load(SeqCst) > 0);
        if self.is_receiving && !is_awaited {
            let flow = self.copy(remote, local, buffer);
            is_paused |= flow == Flow::Paused;
            self.is_receiving = matches!(flow, Flow::Blocked | Flow::Paused);
            match flow {
                Flow::SourceEnded => local.shut_down(libc::SHUT_WR),
                Flow::SourceFailed => return None,
                _ => {}
            }
        }
        let is_over =
            !self.is_sending && (!self.is_receiving || local.poll(0, 0) & libc::POLLHUP != 0);
        (!is_over).then_some(is_paused)
    }
}

impl State {
    pub fn pump(&mut self, rsocket: c_int) {
        let connection = self.connections.get_mut(rsocket as u64);
        let Some(relay) = connection.and_then(|it| it.relay.as_mut()) else { return };
        match relay.pump(rsocket, &mut [0; CHUNK]) {
            None => self.end_connection(rsocket),
            Some(true) => self.pump_later(rsocket),
            Some(false) => {}
        }
    }

    /// Has the keeper look at a relay, which arming its two sides anew does if either is ready.
    pub fn pump_later(&mut self, rsocket: c_int) {
        let relay = self.connections.get(rsocket as u64).and_then(|it| it.relay.as_ref());
        if let (Some(keeper), Some(relay)) = (self.keeper, relay) {
            for fd in [rsocket, relay.local.0] {
                let _ = keeper.watch(fd, EVENTS, Topic::Relay, rsocket);
            }
        }
    }
}
