//! Shutting a socket down, and closing it without losing what it has accepted.
//!
//! No kernel sends on for us once the process is gone, so a close waits for delivery. That needs
//! only the network, never the peer's program. If it takes long, the reactor finishes.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::cancel;

use super::bind;
use super::role::Role;
use super::state::{Locked, Sock};
use super::wait::{Blocking, Side, Wait};

/// How long a close waits when only the end is undelivered, or the socket is non-blocking.
const END_TIMEOUT: Duration = Duration::from_millis(250);
/// How long it waits for data, unless `SO_LINGER` says.
const DATA_TIMEOUT: Duration = Duration::from_secs(5);

pub fn shutdown(sock: &Sock, how: c_int) -> Result<()> {
    let (read, write) = match how {
        libc::SHUT_RD => (true, false),
        libc::SHUT_WR => (false, true),
        libc::SHUT_RDWR => (true, true),
        _ => return Err(Errno::EINVAL),
    };
    let mut locked = sock.lock();
    locked.watchers().wake_all();
    match locked.role_mut() {
        Role::Datagram(datagram) => datagram.shutdown(read, write)?,
        Role::Connected(connection) => connection.transport_mut().shutdown(read, write)?,
        Role::Listening(listener) if read => {
            let port = listener.take_id();
            locked.retire_role(Role::Unconnected(None));
            locked.set_timer(None);
            drop(locked);
            bind::release_port(sock, port);
        }
        Role::Listening(_) => {}
        Role::Connecting(_) => locked.fail_connect(Errno::ECONNRESET.into()),
        _ => return Err(Errno::ENOTCONN),
    }
    Ok(())
}

/// A linger time of zero asks for a reset.
pub fn aborts(locked: &Locked<'_>) -> bool {
    locked.options().linger == Some(Duration::ZERO)
}

pub fn has_undelivered(locked: &mut Locked<'_>) -> bool {
    locked.transport().is_some_and(|transport| transport.machine().outbound.undelivered() > 0)
}

/// Does not wait, and leaves all that is slow to a worker.
pub fn start(locked: &mut Locked<'_>) {
    if !locked.is_closed() {
        locked.start_closing(aborts(locked));
    }
}

/// A cancellation point, after which the socket is closed all the same.
pub fn close(sock: &Sock) {
    let mut locked = sock.lock();
    let (linger, port) = (locked.options().linger, locked.role_mut().take_port());
    let iomaps = locked.connection().map(|connection| connection.take_iomaps());
    start(&mut locked);
    let waits_for_data = !locked.is_nonblocking() && has_undelivered(&mut locked);
    drop(locked);
    bind::release_port(sock, port);

    // The program may free its mapped buffers as soon as we return.
    cancel::owning(iomaps, |_| match linger.filter(|linger| !linger.is_zero()) {
        Some(linger) if waits_for_data => _ = await_delivery(sock.lock(), Instant::now() + linger),
        _ => {
            let limit = if waits_for_data { DATA_TIMEOUT } else { END_TIMEOUT };
            await_host(sock.lock(), Instant::now(), limit);
        }
    });
}

/// Waits for `limit`, less what the closes just before have waited for the same host in vain.
pub fn await_host(mut locked: Locked<'_>, began: Instant, limit: Duration) {
    let sock = locked.sock();
    let Some(transport) = locked.transport() else { return };
    let left = transport.host().start_waiting(limit, Instant::now());
    if !await_delivery(locked, began + left)
        && let Some(transport) = sock.lock().transport()
    {
        transport.host().give_up(limit, Instant::now());
    }
}

/// Whether a closed socket has nothing left to send.
fn is_delivered(locked: &mut Locked<'_>) -> bool {
    locked.refresh();
    locked.transport().is_none_or(|transport| transport.is_done_sending())
}

/// False if the time runs out.
fn await_delivery(mut locked: Locked<'_>, deadline: Instant) -> bool {
    let (sock, mut wait) = (locked.sock(), Wait::new(Side::Send, Blocking::Until(deadline)));
    while !is_delivered(&mut locked) {
        locked = match wait.sleep(locked) {
            Err(Errno::ETIMEDOUT) => return false,
            result => result.unwrap_or_else(|_| sock.lock()),
        };
    }
    true
}
