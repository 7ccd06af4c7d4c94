//! Sending and receiving on a stream.

use std::ffi::c_int;

use super::Connection;
use crate::rsocket::exit;
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};

/// A large send goes out in pieces of this size, so that the copy overlaps the transfer.
pub(super) const PIECE: usize = 64 * 1024;

impl Socket {
    /// Runs `step` on the connection until it says that the call is complete, sleeping between
    /// its turns. `step` adds to the count, which is the result whenever it is not zero.
    #[inline]
    pub(super) fn transfer(
        &self,
        side: Side,
        flags: c_int,
        mut step: impl FnMut(&mut Connection, usize, &mut usize) -> Result<bool>,
    ) -> Result<usize> {
        let (mut wait, mut count) = (Wait::new(side, flags), 0);
        loop {
            let mut locked = self.lock();
            let low_water = locked.options.receive_low_water;
            let turn = locked.ensure_open().and_then(|()| match &mut locked.role {
                Role::Connected(connection) if connection.is_exiting() => {
                    if exit::is_this_thread() { Err(Errno::EBADF) } else { Ok(false) }
                }
                Role::Connected(connection) => {
                    connection.heat.is_used = true;
                    let turn = step(connection, low_water, &mut count);
                    if connection.awaits_tick() {
                        connection.heat.has_merged = true;
                        self.service.hurry();
                    }
                    turn
                }
                _ => locked.unconnected_transfer(side),
            });
            wait.has_progress = count > 0;
            match turn.and_then(|is_complete| {
                if is_complete { Ok(true) } else { wait.sleep(locked).map(|()| false) }
            }) {
                Ok(false) => {}
                Err(error) if count == 0 => return Err(error),
                _ => return Ok(count),
            }
        }
    }

    pub(in crate::rsocket) fn send_stream(
        &self,
        data: &mut SendBuffers<'_>,
        flags: c_int,
    ) -> Result<usize> {
        self.transfer(Side::Send, flags, |connection, _, count| connection.send(data, count))
    }

    pub(in crate::rsocket) fn receive_stream(
        &self,
        room: &mut ReceiveBuffers<'_>,
        flags: c_int,
    ) -> Result<usize> {
        let wanted = room.remaining();
        self.transfer(Side::Receive, flags, |connection, low_water, count| {
            let least =
                if flags & libc::MSG_WAITALL != 0 { wanted } else { low_water.max(1).min(wanted) };
            connection.read(room, flags, least, count)
        })
    }
}

impl Locked<'_> {
    fn unconnected_transfer(&mut self, side: Side) -> Result<bool> {
        match (&self.role, side) {
            (Role::Connecting(_), _) => Ok(false),
            (_, Side::Send) => Err(self.error.take().unwrap_or(Errno::EPIPE)),
            _ if self.connect_unreported => self.error.take().map_or(Ok(true), Err),
            _ => Err(Errno::ENOTCONN),
        }
    }
}

impl Connection {
    /// Fails if the program can send no more. An error that has no count to hide it is reported.
    pub(super) fn ensure_sendable(&mut self, count: usize) -> Result<()> {
        if self.is_reset || self.write_shut {
            return Err(self.error.take_if(|_| count == 0).unwrap_or(Errno::EPIPE));
        }
        Ok(())
    }

    fn send(&mut self, data: &mut SendBuffers<'_>, count: &mut usize) -> Result<bool> {
        loop {
            self.progress();
            self.ensure_sendable(*count)?;
            if data.remaining() == 0 {
                return Ok(true);
            }
            if self.peer_has_closed() {
                // TCP takes one more send, and learns from the answer that it was in vain.
                *count += data.skip(self.machine.peer_room() as usize);
                self.reset(Errno::EPIPE);
                return if *count > 0 { Ok(true) } else { self.ensure_sendable(0).map(|()| true) };
            }
            let span = self.machine.accept(data.remaining().min(PIECE));
            *count += self.link.outbound.copy_in(span.offset, span.length, data);
            if span.length == 0 || data.remaining() == 0 || self.is_exiting() {
                self.pump(span.length == 0);
                return Ok(data.remaining() == 0);
            }
        }
    }

    /// Complete with `least` bytes, or when no more can come.
    fn read(
        &mut self,
        room: &mut ReceiveBuffers<'_>,
        flags: c_int,
        least: usize,
        count: &mut usize,
    ) -> Result<bool> {
        let peeks = flags & libc::MSG_PEEK != 0;
        if self.machine.unread_count() < room.remaining() + if peeks { *count } else { 0 } {
            self.progress();
        }
        // A null buffer is an error only if it is needed.
        let discards = flags & libc::MSG_TRUNC != 0;
        if !discards && self.machine.unread_count() > 0 {
            room.check()?;
        }
        loop {
            let span = self.machine.unread(if peeks { *count } else { 0 });
            let moved = if discards {
                room.skip(span.length)
            } else {
                self.link.inbound.copy_out(span.offset, span.length, room)
            };
            if moved == 0 {
                break;
            }
            *count += moved;
            self.machine.consume(if peeks { 0 } else { moved });
        }
        // Offers the room that was made, and sends what may be the request that this call awaits.
        self.pump(true);

        let least = if peeks { least.min(self.enough(least)) } else { least };
        if *count == 0 && self.machine.unread_count() == 0 {
            self.check_end(peeks)?;
        }
        // A receive of nothing still waits for data.
        let has_enough = *count >= least && (*count > 0 || self.machine.unread_count() > 0);
        Ok(has_enough || self.read_shut || self.peer_has_ended())
    }
}
