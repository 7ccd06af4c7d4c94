//! Sending and receiving on a stream. Each call is a cancellation point.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};

use super::exit;
use super::role::Role;
use super::state::{Locked, Sock};
use super::wait::{Blocking, Side, Wait};
use crate::internal::socket::stream::Connection;

/// How long a send waits for room in a small ring, before its bytes wait in the overflow instead.
const RING_PATIENCE: Duration = Duration::from_millis(20);

/// What a step is told.
#[derive(Clone, Copy)]
struct Call {
    low_water: usize,
    can_wait: bool,
}

pub fn send(sock: &Sock, data: &mut SendBuffers<'_>, flags: c_int) -> Result<usize> {
    transfer(sock, Side::Send, flags, |it, call, count| it.send(data, call.can_wait, count))
}

pub fn receive(sock: &Sock, room: &mut ReceiveBuffers<'_>, flags: c_int) -> Result<usize> {
    let (wanted, waits_for_all) = (room.remaining(), flags & libc::MSG_WAITALL != 0);
    transfer(sock, Side::Receive, flags, |connection, Call { low_water, .. }, count| {
        let least = if waits_for_all { wanted } else { low_water.max(1).min(wanted) };
        connection.receive(room, flags, least, count)
    })
}

pub fn write_mapped(
    sock: &Sock,
    data: &mut SendBuffers<'_>,
    offset: u64,
    flags: c_int,
) -> Result<usize> {
    transfer(sock, Side::Send, flags, |it, _, count| it.write_mapped(data, offset, count))
}

/// Runs `step` until it says that the call is complete, and sleeps in between. It adds to the count,
/// which is the result whenever it is not zero.
#[inline]
fn transfer(
    sock: &Sock,
    side: Side,
    flags: c_int,
    mut step: impl FnMut(&mut Connection, Call, &mut usize) -> Result<bool>,
) -> Result<usize> {
    let blocking = Blocking::from_flags(flags);
    let (mut wait, mut count, mut is_interrupted) = (Wait::new(side, blocking), 0, false);
    let mut locked = sock.lock();
    let error = loop {
        let (is_closed, low_water) = (locked.is_closed(), locked.options().receive_low_water);
        let can_wait = side == Side::Send && !is_interrupted && blocking.may_wait(&locked);
        let is_complete = match locked.connection() {
            _ if is_closed => Err(Errno::EBADF),
            Some(it) if !it.is_exiting() => step(it, Call { low_water, can_wait }, &mut count),
            Some(_) if exit::is_on_this_thread() => Err(Errno::EBADF),
            Some(_) => Ok(false),
            None => unconnected_step(&mut locked, side),
        };
        locked.follow_deadline();
        match is_complete {
            Ok(true) => return Ok(count),
            Ok(false) if is_interrupted => break Errno::EINTR,
            Ok(false) => wait.set_progress(count > 0),
            Err(error) => break error,
        }
        if can_wait && locked.transport().is_some_and(|it| it.awaits_ring()) {
            (locked, is_interrupted) = await_ring(locked);
            continue;
        }
        match wait.sleep(locked) {
            Ok(again) => locked = again,
            Err(error) => break error,
        }
    };
    if count > 0 { Ok(count) } else { Err(error) }
}

/// The socket has room, so TCP would not wait here: neither a time-out nor a signal may fail the
/// call. Also returns whether a signal came, after which the call takes what it can and returns.
fn await_ring(mut locked: Locked<'_>) -> (Locked<'_>, bool) {
    let sock = locked.sock();
    let mut wait = Wait::new(Side::Send, Blocking::Until(Instant::now() + RING_PATIENCE));
    while !locked.is_closed() && locked.transport().is_some_and(|it| it.awaits_ring()) {
        match wait.sleep(locked) {
            Ok(again) => locked = again,
            Err(error) => {
                locked = sock.lock();
                if let Some(transport) = locked.transport() {
                    transport.give_up_on_ring();
                }
                return (locked, error == Errno::EINTR);
            }
        }
        locked.refresh();
    }
    (locked, false)
}

fn unconnected_step(locked: &mut Locked<'_>, side: Side) -> Result<bool> {
    match (locked.role(), side) {
        (Role::Connecting(_), _) => Ok(false),
        (_, Side::Send) => Err(locked.take_error().unwrap_or(Errno::EPIPE)),
        _ if locked.has_unreported_connect() => locked.take_error().map_or(Ok(true), Err),
        _ => Err(Errno::ENOTCONN),
    }
}
