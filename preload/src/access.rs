//! What must be done before the program uses a socket.

use std::ffi::c_int;
use std::time::Instant;

use abi::{Errno, Result};
use os::cancel;
use proto::migration::Phase;

use crate::connection::{CONNECTIONS, Connection, Flags, Locked};
use crate::reason::Reason;
use crate::set::{SETS, Set, Watch};
use crate::sys::signals::{Critical, critical};
use crate::sys::slab::{Pooled, Ref};
use crate::sys::tcp;
use crate::usage::Direction;
use crate::{peers, policy, returning, settings};

/// Whether the descriptor is a TCP socket or an epoll set of the program's.
#[inline]
pub fn is_known(fd: c_int) -> bool {
    CONNECTIONS.has(fd) || SETS.has(fd)
}

/// Due before any use that another process's move would disturb.
#[inline]
pub fn claim(connection: &Connection) {
    if connection.is(Flags::UNCLAIMED) {
        critical(|critical| claim_now(critical, connection));
    }
}

fn claim_now(critical: &Critical, connection: &Connection) {
    if !connection.is(Flags::LISTENING) {
        returning::claim(critical, connection);
        if settings::get().is_eager() && connection.pin().is_none() {
            connection.set(Flags::AWAITS_MOVE);
        }
    } else if connection.clear(Flags::UNCLAIMED).contains(Flags::UNCLAIMED) {
        peers::serve(critical, connection);
    }
}

/// Due before the program polls the socket, or puts it in a set.
#[inline]
pub fn before_wait(connection: &Ref<Connection>) {
    if connection.is(Flags::UNCLAIMED | Flags::AWAITS_HANDSHAKE) {
        claim(connection);
        critical(|critical| {
            if connection.is(Flags::INCOMING) {
                peers::shake_hands(critical, connection);
            }
            if connection.is(Flags::AWAITS_MOVE) && !connection.is_postponed() {
                policy::request(critical, connection, &mut Locked::new(connection, critical), None);
            }
        });
    }
}

/// Due before a data call on a socket that is not plain.
#[cold]
pub fn before_transfer(
    connection: &Ref<Connection>,
    direction: Direction,
    flags: c_int,
) -> Result<()> {
    claim(connection);
    let tcp = connection.tcp();
    if connection.is(Flags::MAY_DIAL) {
        critical(|critical| peers::check_connect(critical, connection));
    }
    if connection.is(Flags::AWAITS_HANDSHAKE) {
        // A client that reads first judges the server's first bytes, however late they come.
        if direction == Direction::In && !connection.is(Flags::INCOMING) {
            tcp.peek(&mut [0], flags & libc::MSG_DONTWAIT)?;
        }
        critical(|critical| peers::shake_hands(critical, connection));
    }
    if connection.is(Flags::AWAITS_MOVE) && tcp.state() != Ok(tcp::SYN_SENT) {
        let restarts = critical(|critical| {
            await_move(critical, connection);
            critical.pending_handler()
        });
        let blocks = !connection.is(Flags::NONBLOCKING) && flags & libc::MSG_DONTWAIT == 0;
        if restarts == Some(false) && blocks && direction == Direction::In {
            return Err(Errno::EINTR);
        }
    }
    Ok(())
}

fn await_move(critical: &Critical, connection: &Ref<Connection>) {
    let deadline = Instant::now() + settings::get().connect_timeout();
    if !connection.is_postponed() {
        policy::request(critical, connection, &mut Locked::new(connection, critical), None);
    }
    let tcp = connection.tcp();
    returning::wait_until(critical, connection, Some(deadline), |locked| {
        // The move needs this end to read what the peer has sent without waiting for it.
        let is_stuck = || tcp.unread() > 0 || tcp.events() & (libc::POLLRDHUP | libc::POLLHUP) != 0;
        critical.pending_handler().is_some()
            || match locked.phase() {
                None | Some(Phase::Linked | Phase::Draining) => {
                    locked.request().is_none() || is_stuck()
                }
                Some(phase) => !matches!(phase, Phase::Offered | Phase::Proposed),
            }
    });
    connection.clear(Flags::AWAITS_MOVE);
}

/// Runs a call that only the kernel's socket can serve, and keeps the connection on TCP for good.
pub fn on_tcp<R>(connection: Ref<Connection>, reason: Reason, call: impl FnOnce() -> R) -> R {
    cancel::owning(connection, |connection| {
        keep_on_tcp(connection, reason);
        // It keeps our claim across a fork.
        cancel::owning(connection.begin_call(Flags::empty()), |_| call())
    })
}

pub fn keep_on_tcp(connection: &Connection, reason: Reason) {
    if connection.pin().is_none() || connection.is(Flags::MANAGED | Flags::UNCLAIMED) {
        critical(|critical| returning::pin(critical, connection, reason));
    }
}

/// The next call moves the descriptor's bytes past us.
pub fn bypass(fd: c_int) {
    CONNECTIONS.get(fd).inspect(|it| keep_on_tcp(it, Reason::Splice));
}

/// The connections in a set, each with its registration.
pub fn members(set: &Ref<Set>) -> impl Iterator<Item = (Ref<Connection>, Ref<Watch>)> {
    Watch::slab().all().filter(|watch| watch.set().key() == set.key()).filter_map(|watch| {
        let connection = Connection::slab().get(watch.connection())?;
        let is_current = connection.watches().any(|it| it.key() == watch.key());
        is_current.then_some((connection, watch))
    })
}

/// The set is itself polled, so its members' events must be the kernel's.
#[inline]
pub fn nest(set: &Ref<Set>) {
    if set.nest() {
        members(set).for_each(|(connection, _)| keep_on_tcp(&connection, Reason::Watches));
    }
}
