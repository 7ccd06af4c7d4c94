//! One step of a send or a receive, as TCP would take it.
//!
//! Each adds what it moves to the call's `count`, and returns whether the call is complete.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use abi::Result;
use os::buffers::{ReceiveBuffers, SendBuffers};

use super::transport::Transport;

/// How many bytes a reader waits for, if it asks for `wanted`.
#[inline]
pub fn enough(transport: &Transport, wanted: usize) -> usize {
    if wanted <= 1 { 1 } else { wanted.min(transport.machine().sure_capacity()).max(1) }
}

/// It stops early once the process `is_exiting`, which needs the socket's lock.
pub fn send(
    transport: &mut Transport,
    data: &mut SendBuffers<'_>,
    can_wait: bool,
    is_exiting: &AtomicBool,
    count: &mut usize,
) -> Result<bool> {
    loop {
        transport.progress();
        transport.status_mut().check_sendable(*count)?;
        if data.remaining() == 0 {
            return Ok(true);
        }
        if transport.peer_has_closed() {
            // TCP takes one more send, and learns from the answer that it was in vain.
            *count += data.skip(transport.machine().peer_room() as usize);
            transport.break_pipe();
            if *count == 0 {
                transport.status_mut().check_sendable(0)?;
            }
            return Ok(true);
        }
        let accepted = transport.accept(data, can_wait);
        *count += accepted;
        if accepted == 0 || data.remaining() == 0 || is_exiting.load(Ordering::Relaxed) {
            transport.pump(accepted == 0);
            return Ok(data.remaining() == 0);
        }
    }
}

/// Complete with `least` bytes, or when no more can come.
pub fn receive(
    transport: &mut Transport,
    room: &mut ReceiveBuffers<'_>,
    flags: c_int,
    least: usize,
    count: &mut usize,
) -> Result<bool> {
    let (peeks, discards) = (flags & libc::MSG_PEEK != 0, flags & libc::MSG_TRUNC != 0);
    if transport.machine().inbound.unread_count()
        < room.remaining() + if peeks { *count } else { 0 }
    {
        transport.drain();
    }
    // A null buffer is an error only if it is needed.
    if !discards && transport.machine().inbound.unread_count() > 0 {
        room.check().inspect_err(|_| transport.pump(false))?;
    }
    while room.remaining() > 0 {
        let moved = transport.peek(if peeks { *count } else { 0 }, room, discards);
        if moved == 0 {
            break;
        }
        *count += moved;
        if !peeks {
            transport.consume(moved);
        }
    }
    // Offers the room that was made, and sends what may be the request that this call awaits.
    transport.pump(true);

    // A receive of nothing still waits for data.
    let has_data = *count > 0 || transport.machine().inbound.unread_count() > 0;
    if !has_data {
        transport.status_mut().check_end(peeks)?;
    }
    let least = if peeks { least.min(enough(transport, least)) } else { least };
    let has_enough = has_data && *count >= least;
    Ok(has_enough || transport.status().is_read_shut() || transport.peer_has_ended())
}

/// Fails at the first byte that the peer has not mapped.
pub fn write_mapped(
    transport: &mut Transport,
    data: &mut SendBuffers<'_>,
    offset: u64,
    count: &mut usize,
) -> Result<bool> {
    while data.remaining() > 0 {
        transport.progress();
        transport.pump(true);
        if transport.peer_has_closed() {
            transport.break_pipe();
        }
        transport.status_mut().check_sendable(*count)?;
        match transport.write_mapped(data, offset.wrapping_add(*count as u64))? {
            0 => return Ok(false),
            written => *count += written,
        }
    }
    Ok(true)
}
