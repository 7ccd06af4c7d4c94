//! Sending and receiving on a stream. Each call is a cancellation point.

use std::ffi::c_int;

use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};

use super::exit;
use super::role::Role;
use super::state::{Locked, Sock};
use super::wait::{Blocking, Side, Wait};
use crate::internal::socket::stream::Connection;

pub fn send(sock: &Sock, data: &mut SendBuffers<'_>, flags: c_int) -> Result<usize> {
    transfer(sock, Side::Send, flags, |connection, _, count| connection.send(data, count))
}

pub fn receive(sock: &Sock, room: &mut ReceiveBuffers<'_>, flags: c_int) -> Result<usize> {
    let (wanted, waits_for_all) = (room.remaining(), flags & libc::MSG_WAITALL != 0);
    transfer(sock, Side::Receive, flags, |connection, low_water, count| {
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

/// Runs `step` until it says that the call is complete, and sleeps in between. It is given the
/// low-water mark, and adds to the count, which is the result whenever it is not zero.
#[inline]
fn transfer(
    sock: &Sock,
    side: Side,
    flags: c_int,
    mut step: impl FnMut(&mut Connection, usize, &mut usize) -> Result<bool>,
) -> Result<usize> {
    let (mut wait, mut count) = (Wait::new(side, Blocking::from_flags(flags)), 0);
    let error = loop {
        let mut locked = sock.lock();
        let (is_closed, low_water) = (locked.is_closed(), locked.options().receive_low_water);
        let is_complete = match locked.connection() {
            _ if is_closed => Err(Errno::EBADF),
            Some(connection) if !connection.is_exiting() => step(connection, low_water, &mut count),
            Some(_) if exit::is_on_this_thread() => Err(Errno::EBADF),
            Some(_) => Ok(false),
            None => unconnected_step(&mut locked, side),
        };
        match is_complete {
            Ok(true) => return Ok(count),
            Ok(false) => wait.set_progress(count > 0),
            Err(error) => break error,
        }
        if let Err(error) = wait.sleep(locked) {
            break error;
        }
    };
    if count > 0 { Ok(count) } else { Err(error) }
}

fn unconnected_step(locked: &mut Locked<'_>, side: Side) -> Result<bool> {
    match (locked.role(), side) {
        (Role::Connecting(_), _) => Ok(false),
        (_, Side::Send) => Err(locked.take_error().unwrap_or(Errno::EPIPE)),
        _ if locked.has_unreported_connect() => locked.take_error().map_or(Ok(true), Err),
        _ => Err(Errno::ENOTCONN),
    }
}
