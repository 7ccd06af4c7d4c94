//! Keeping the tables true as the program opens, duplicates and closes descriptors.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use abi::{Errno, Result};
use libc::SOL_SOCKET;
use os::thread;
use proto::migration::Wish;

use crate::access::is_known;
use crate::connection::{CONNECTIONS, Connection, Flags, Locked, next_epoch};
use crate::reason::Reason;
use crate::set::{SETS, Set};
use crate::sys::signals::{Critical, critical};
use crate::sys::slab::Ref;
use crate::sys::tcp::{self, Tcp};
use crate::sys::{fd, process};
use crate::{access, claims, hidden, peers, restrictions, returning, transfer, vfork};

static IS_UNTRACKED: AtomicBool = AtomicBool::new(false);

/// From now on every call goes straight to libc.
pub fn stop_tracking() {
    IS_UNTRACKED.store(true, Ordering::SeqCst);
    for fd in 0..CONNECTIONS.end().max(SETS.end()) {
        SETS.take(fd);
        CONNECTIONS.take(fd).inspect(|connection| connection.set_fd(-1));
    }
}

#[inline]
pub fn is_untracked() -> bool {
    IS_UNTRACKED.load(Ordering::Relaxed) || thread::is_library()
}

/// The kernel has given out this number, so whatever had it was closed past libc.
#[inline]
pub fn opened(fd: c_int) -> c_int {
    if is_known(fd) && process::is_owner() {
        if let Some(connection) = CONNECTIONS.get(fd).filter(|it| it.tcp().0 == fd) {
            critical(|critical| Locked::new(&connection, critical).abandon());
            connection.set_fd(-1);
        }
        let _ = Errno::preserving(|| release(fd, || Ok(0)));
    }
    fd
}

#[inline]
fn is_ours_to_track(fd: c_int) -> bool {
    fd >= 0 && !is_untracked() && !vfork::has_closed_any()
}

pub fn new_connection(fd: c_int, flags: Flags) -> Option<Ref<Connection>> {
    is_ours_to_track(fd).then(|| Errno::preserving(|| Connection::create(opened(fd), flags)))?
}

pub fn new_set(fd: c_int) -> c_int {
    if is_ours_to_track(fd) {
        Errno::preserving(|| Set::new(opened(fd)).map(|set| SETS.put(fd, set)));
    }
    fd
}

/// Takes note of a descriptor that came from another process, if it is a TCP socket.
pub fn adopt(critical: &Critical, fd: c_int) {
    let Ok(state) = Tcp(opened(fd)).state() else { return };
    let inode = |fd| os::fd::status(fd).map(|status| status.st_ino).ok();
    let wanted = inode(fd);
    let is_same = |it: &Ref<Connection>| it.is(Flags::SHARED) && inode(it.tcp().0) == wanted;
    if let Some(known) = CONNECTIONS.all().map(|(_, it)| it).find(is_same) {
        Connection::add_descriptor(&known, fd);
        return;
    }
    let mut flags = Flags::SHARED | Flags::EXPOSED | Flags::UNCLAIMED;
    flags.set(Flags::LISTENING, state == tcp::LISTENING);
    let names = Tcp(fd).name().ok().zip(Tcp(fd).peer().ok());
    // Only the log and the type of service go by this guess.
    flags.set(Flags::INCOMING, names.is_some_and(|(local, peer)| local.port() < peer.port()));
    if let Some(connection) = Connection::create(fd, flags) {
        connection.listing().set_reason(Reason::NotBusy);
        if restrictions::is_noted(Tcp(fd)) {
            connection.set_pin(Reason::Keys);
        }
        peers::recognise(critical, &connection);
    }
}

/// The program has given the descriptor to stdio, which makes its calls past us.
pub fn give_to_stdio(fd: c_int) {
    if let Some(connection) =
        CONNECTIONS.get(fd).filter(|it| !it.is(Flags::STDIO | Flags::LISTENING))
    {
        critical(|critical| {
            returning::pin_for_all(critical, &connection, Reason::Stdio);
            connection.set(Flags::STDIO);
        });
    }
}

/// For a child of `vfork`, which may change nothing of ours: has its parent return the connection.
pub fn reclaim_from_parent(critical: &Critical, connection: &Connection, fd: c_int) {
    connection.set(Flags::SHARED | Flags::EXPOSED);
    if connection.is(Flags::LISTENING) {
        return;
    }
    Locked::new(connection, critical).journal().inspect(|journal| journal.expose());
    while !claims::share(Tcp(fd)) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    // The new program may move it, so the parent must ask before its next use.
    connection.set(Flags::UNCLAIMED);
    next_epoch();
    // Its last user has died, and only a process of its own could finish the return.
    if claims::is_moved(Tcp(fd)) {
        Tcp(fd).reset();
    }
}

/// `call` duplicates `fd`, onto `target` if there is one.
pub fn duplicate(
    fd: c_int,
    target: Option<c_int>,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    let target = target.filter(|&target| target != fd);
    if thread::is_library() {
        return call();
    }
    hidden::await_numbers();
    if !is_known(fd) && !target.is_some_and(|it| is_known(it) || hidden::has(it)) {
        return call().map(opened);
    }
    let connection = CONNECTIONS.get(fd);
    if !process::is_owner() {
        connection.inspect(|it| critical(|critical| reclaim_from_parent(critical, it, fd)));
        return call().inspect(|&copy| {
            if copy != fd {
                vfork::note_close(copy.cast_unsigned()..=copy.cast_unsigned());
            }
        });
    }
    if target.is_some_and(hidden::has) {
        return Err(Errno::EBUSY);
    }
    if target.is_some_and(|it| (0..=2).contains(&it)) {
        give_to_stdio(fd);
    }
    let set = SETS.get(fd);
    let copy = match target {
        Some(target) if fd::fcntl(fd, libc::F_GETFD, 0).is_ok() => release(target, call)?,
        _ => call()?,
    };
    if copy == fd {
        return Ok(copy);
    }
    opened(copy);
    if (0..=2).contains(&copy) {
        give_to_stdio(fd);
    }
    if let Some(connection) = connection
        && !Connection::add_descriptor(&connection, copy)
    {
        critical(|critical| returning::pin(critical, &connection, Reason::NoMemory));
    }
    if let Some(set) = set.filter(|set| !SETS.put(copy, set.clone())) {
        access::nest(&set);
    }
    Ok(copy)
}

/// `call` closes `fd`.
#[inline]
pub fn close(fd: c_int, call: impl FnOnce() -> Result<c_int>) -> Result<c_int> {
    if thread::is_library() {
        hidden::note_close(fd);
        call()
    } else if !is_known(fd) && !hidden::has(fd) {
        call()
    } else if !process::is_owner() {
        vfork::note_close(fd.cast_unsigned()..=fd.cast_unsigned());
        call()
    } else if hidden::has(fd) {
        Err(Errno::EBADF)
    } else {
        release(fd, call)
    }
}

/// Closes a descriptor that the program will not get.
pub fn discard(fd: c_int) {
    let _ = close(fd, || {
        fd::close(fd);
        Ok(0)
    });
}

/// `call` closes a range, of which we must keep ours.
pub fn close_range(first: u32, last: u32, call: impl Fn(u32, u32) -> Result<()>) -> Result<()> {
    let range = first..=last;
    if thread::is_library() || range.is_empty() {
        return call(first, last);
    }
    if !process::is_owner() {
        vfork::note_close(range);
        return call(first, last);
    }
    let known = (0..CONNECTIONS.end().max(SETS.end())).filter(|&fd| is_known(fd));
    for fd in known.filter(|fd| range.contains(&fd.cast_unsigned())) {
        release(fd, || call(fd.cast_unsigned(), fd.cast_unsigned()).map(|()| 0))?;
    }
    let mut next = first;
    for kept in hidden::all().map(c_int::cast_unsigned).filter(|fd| range.contains(fd)) {
        if kept > next {
            call(next, kept - 1)?;
        }
        next = kept + 1;
    }
    if next <= last { call(next, last) } else { Ok(()) }
}

/// Takes `fd` out of the tables, and runs the call that ends it.
#[inline]
fn release(fd: c_int, call: impl FnOnce() -> Result<c_int>) -> Result<c_int> {
    if let Some(set) = SETS.take(fd) {
        release_set(&set, fd);
    }
    let Some(connection) = CONNECTIONS.take(fd) else { return call() };
    let has_others = connection.remove_descriptor();
    let is_in_use = connection.users() > u32::from(transfer::is_interrupted(&connection));
    if !has_others {
        peers::stop_serving(&connection);
    }
    let before = connection.set(if has_others { Flags::empty() } else { Flags::CLOSED });
    if has_others
        || is_in_use
        || before.intersects(Flags::MANAGED | Flags::REQUESTED | Flags::SHARED)
    {
        return critical(|critical| release_slowly(critical, &connection, fd, is_in_use, call));
    }
    connection.set_fd(-1);
    drop(connection);
    call()
}

fn release_set(set: &Ref<Set>, fd: c_int) {
    if set.fd() == fd {
        set.set_fd(SETS.descriptors_of(set.key()).next().unwrap_or(-1));
    }
    if set.fd() < 0 && set.changes() > 0 {
        critical(|critical| while set.pop(critical).is_some() {});
    }
}

fn release_slowly(
    critical: &Critical,
    connection: &Ref<Connection>,
    fd: c_int,
    is_in_use: bool,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    let is_last = connection.is(Flags::CLOSED);
    // As in the kernel, a call that another thread is making keeps the socket open.
    let successor = match is_last {
        true => is_in_use.then(|| hidden::duplicate(connection.tcp().0).ok()).flatten(),
        false => CONNECTIONS.descriptors_of(connection.key()).next(),
    };
    let mut locked = Locked::new(connection, critical);
    let (wish, reason) = match successor {
        None => (returning::closing_wish(connection), Reason::Closed),
        Some(_) => (Wish::Stay, Reason::Duplicate),
    };
    let has_unread =
        locked.events().is_some() && locked.machine().is_some_and(|it| it.readable() > 0);
    // The kernel keeps a registration until the last descriptor goes, but we could not change it.
    if is_last || connection.watches().any(|watch| watch.fd() == fd) {
        connection.set_pin(if is_last { Reason::Closed } else { Reason::Watches });
    }
    locked.leave(wish, reason);
    if locked.phase().is_some() {
        drop(locked);
        returning::await_answer(critical, connection, returning::answer_deadline());
        locked = Locked::new(connection, critical);
    }
    if has_unread && wish == Wish::Close {
        connection.tcp().set(SOL_SOCKET, libc::SO_LINGER, tcp::RESET_ON_CLOSE);
    }
    for watch in connection.watches().filter(|it| it.fd() == fd && it.has_our_data()) {
        watch.restore();
    }
    if successor.is_none() {
        locked.abandon();
        locked.drop_journal();
        connection.set_fd(-1);
        drop(locked);
        // With `SO_LINGER` it can take long.
        return critical.allow(call);
    }
    connection.set_fd(successor.unwrap_or(-1));
    let result = call();
    locked.claim_again();
    result
}
