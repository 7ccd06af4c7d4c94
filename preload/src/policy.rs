//! Which connections move, and when.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering};

use os::log::{self, Level};
use os::status;

use crate::connection::{Connection, Flags, Locked, Request, is_standard_stream};
use crate::reason::Reason;
use crate::sys::buffers::Bytes;
use crate::sys::signals::{Critical, critical};
use crate::sys::slab::Ref;
use crate::sys::{fd, process, tcp};
use crate::usage::Direction;
use crate::{claims, restrictions, settings, worker};

/// How long a connection is left alone when something that may pass is in the way.
const RETRY_MS: u64 = 250;
const NO_DEVICE_RETRY_MS: u64 = 10_000;

/// The code of the reason for which no connection moves any more, or 0.
static STOPPED: AtomicU8 = AtomicU8::new(0);

/// No connection moves from now on.
pub fn stop_moving(reason: Reason) {
    STOPPED.store(reason.code(), Ordering::SeqCst);
}

/// The socket has been accepted from `peer`, or has begun to connect to it.
#[inline]
pub fn on_connect(connection: &Ref<Connection>, peer: SocketAddr) {
    let settings = settings::get();
    status::count_connect();
    connection.listing().set_reason(connection.pin().unwrap_or(Reason::NotBusy));
    if let Err(reason) = settings.check_address(peer) {
        connection.set_pin(reason);
    }
    let moves_now = settings.is_eager() && connection.pin().is_none();
    if moves_now || log::enabled(Level::Info) {
        critical(|critical| introduce(critical, connection, peer, moves_now));
    }
}

fn introduce(critical: &Critical, connection: &Ref<Connection>, peer: SocketAddr, moves_now: bool) {
    let mut locked = Locked::new(connection, critical);
    let reason = match judge(connection, Some(peer)) {
        Err((reason, None)) => {
            connection.set_pin(reason);
            reason
        }
        Err((reason, _)) => reason,
        Ok(_) if moves_now => Reason::NotYet,
        Ok(_) => Reason::NotBusy,
    };
    connection.log(critical, Some(peer), Err(reason));
    if moves_now && connection.pin().is_none() {
        connection.set(Flags::AWAITS_MOVE);
        request(critical, connection, &mut locked, Some(peer));
    }
}

/// A call has moved `count` bytes on TCP. `bytes` is `None` if they cannot be looked at.
#[inline]
pub fn on_transfer(
    connection: &Ref<Connection>,
    direction: Direction,
    bytes: Option<&impl Bytes>,
    count: usize,
) {
    if count == 0 || connection.pin().is_some() {
        return;
    }
    let is_busy = connection.usage().count(direction, count) || settings::get().is_eager();
    connection.usage().remember(direction, bytes.filter(|it| is_busy || it.is_at_hand()), count);
    if is_busy && !connection.is(Flags::REQUESTED | Flags::MANAGED) && !connection.is_postponed() {
        critical(|critical| {
            request(critical, connection, &mut Locked::new(connection, critical), None)
        });
    }
}

/// Asks the worker to move the connection, or notes why not.
pub fn request(
    critical: &Critical,
    connection: &Ref<Connection>,
    locked: &mut Locked<'_>,
    peer: Option<SocketAddr>,
) {
    if connection.is(Flags::REQUESTED | Flags::MANAGED | Flags::UNCLAIMED | Flags::AWAITS_HANDSHAKE)
    {
        return;
    }
    connection.usage().note_call();
    let verdict = judge(connection, peer).and_then(|names| judge_use(connection, locked, names));
    match verdict {
        Ok(request) if locked.set_request(request) => {
            match worker::submit(critical, connection.key()) {
                Ok(()) => {}
                Err(Reason::NotYet) => locked.refuse(Reason::NotYet, Some(RETRY_MS / 10)),
                Err(reason) => locked.back_off(reason, RETRY_MS),
            }
        }
        Ok(_) => {}
        Err((reason, time)) => locked.refuse(reason, time),
    }
}

/// Why not, and for how long. `None` is for good.
type Verdict<T> = Result<T, (Reason, Option<u64>)>;

/// Judges the socket itself, and returns its two addresses.
fn judge(connection: &Ref<Connection>, peer: Option<SocketAddr>) -> Verdict<[SocketAddr; 2]> {
    let (tcp, for_good) = (connection.tcp(), |reason| (reason, None));
    let stopped = || Reason::from_code(STOPPED.load(Ordering::SeqCst));
    connection.pin().or_else(stopped).map_or(Ok(()), Err).map_err(for_good)?;
    let local = tcp.name().ok().and_then(|it| it.socket_addr());
    let peer = tcp.peer().ok().and_then(|it| it.socket_addr()).or(peer);
    let (local, peer) = local.zip(peer).ok_or((Reason::NotYet, Some(RETRY_MS)))?;
    settings::get().check(local, peer).and_then(|()| restrictions::check(tcp)).map_err(for_good)?;
    tcp.offsets().map_err(|_| for_good(Reason::OldKernel))?;
    if !process::sees_rdma_device() {
        return Err((Reason::NoDevice, Some(NO_DEVICE_RETRY_MS)));
    }
    Ok([local, peer])
}

/// Judges what the program, and any other, does with it.
fn judge_use(
    connection: &Ref<Connection>,
    locked: &Locked<'_>,
    [local, peer]: [SocketAddr; 2],
) -> Verdict<Request> {
    let (tcp, usage, is_eager) = (connection.tcp(), connection.usage(), settings::get().is_eager());
    let unless = |is_so: bool, reason| if is_so { Err((reason, Some(RETRY_MS))) } else { Ok(()) };
    if !matches!(tcp.state(), Ok(tcp::ESTABLISHED | tcp::SYN_SENT)) {
        return Err((Reason::ShutDown, None));
    }
    let flags = fd::fcntl(tcp.0, libc::F_GETFL, 0).unwrap_or(0);
    unless(
        flags & libc::O_ASYNC != 0 || fd::fcntl(tcp.0, fd::F_GETSIG, 0) != Ok(0),
        Reason::Signals,
    )?;
    unless(is_standard_stream(connection), Reason::Stdio)?;
    unless(connection.is(Flags::SHARED) && claims::has_other_user(tcp), Reason::OtherUser)?;
    unless(!is_eager && !usage.has_read() && tcp.unread() > 0, Reason::Unread)?;

    let is_in_known_set = connection.watches().any(|watch| watch.set().is_waited());
    let has_unseen_waits = !is_in_known_set && !usage.has_waited();
    unless(!is_eager && has_unseen_waits && flags & libc::O_NONBLOCK != 0, Reason::UnseenWaits)?;

    let inode = || os::fd::status(tcp.0).map_or(0, |status| status.st_ino as _);
    Ok(Request {
        serial: 0,
        local,
        peer,
        exposed_inode: locked.is_exposed().then(inode),
        has_unseen_waits,
    })
}
