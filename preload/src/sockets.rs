//! Listening, accepting, connecting and shutting down, and setting options. The kernel does each,
//! and we take note.

use std::ffi::c_int;

use abi::{Errno, Result};
use libc::{IPPROTO_TCP, SOL_SOCKET};
use proto::address::Address;
use proto::migration::{Route, Wish};

use crate::connection::{CONNECTIONS, Connection, Flags, Locked};
use crate::reason::Reason;
use crate::sys::signals::critical;
use crate::sys::slab::Ref;
use crate::{access, descriptors, peers, policy, restrictions, returning};

pub fn on_listen(listener: &Connection) {
    listener.set(Flags::LISTENING);
    listener.clear(Flags::UNCLAIMED);
    critical(|critical| peers::serve(critical, listener));
}

/// Returns the address to show, or `None` if the client was refused, and has been closed.
pub fn on_accept(
    listener: &Connection,
    fd: c_int,
    peer: Address,
    is_nonblocking: bool,
) -> Option<Address> {
    let flags = if is_nonblocking { Flags::INCOMING | Flags::NONBLOCKING } else { Flags::INCOMING };
    let Some(client) = descriptors::new_connection(fd, flags) else { return Some(peer) };
    // The client has inherited what cannot be read back.
    if listener.pin() == Some(Reason::Keys) {
        client.set_pin(Reason::Keys);
    }
    if !peers::admit(listener.tcp().0, &client, &peer) {
        descriptors::discard(fd);
        return None;
    }
    if client.is(Flags::RELAYED) {
        return shown_names(&client).map(|[_, peer]| peer).or(Some(peer));
    }
    peer.socket_addr().inspect(|&peer| policy::on_connect(&client, peer));
    Some(peer)
}

/// The true addresses of a socket that leads to a relay.
pub fn shown_names(connection: &Connection) -> Option<[Address; 2]> {
    let names = || critical(|critical| Locked::new(connection, critical).names());
    Some(connection.is(Flags::RELAYED).then(names)??.map(Address::from))
}

/// `call` is the program's own, and `peer` reads its address.
pub fn connect(
    connection: &Ref<Connection>,
    peer: impl FnOnce() -> Option<Address>,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    access::claim(connection);
    if connection.is(Flags::MAY_DIAL | Flags::MANAGED) {
        if critical(|critical| peers::check_connect(critical, connection)) {
            return Err(Errno::EALREADY);
        }
        if connection.is(Flags::MANAGED) {
            return connect_again(connection, peer, call);
        }
    }
    let result = call();
    let has_begun =
        matches!(result, Ok(_) | Err(Errno::EINPROGRESS | Errno::EINTR | Errno::ECONNREFUSED));
    let Some(peer) = has_begun.then(peer).flatten() else { return result };
    let Some(address) = peer.socket_addr().filter(|_| !connection.is(Flags::RELAYED)) else {
        return result;
    };
    // A repeated connect only reports how the first has ended.
    if connection.target() == Some(address)
        && result != Err(Errno::EINPROGRESS)
        && connection.is(Flags::NONBLOCKING)
    {
        return result;
    }
    connection.set_target(&peer);
    if result == Err(Errno::ECONNREFUSED) {
        let is_connected = peers::may_dial(connection, &peer)
            && critical(|critical| peers::dial(critical, connection, address));
        return if is_connected { Ok(0) } else { result };
    }
    peers::await_handshake(connection, &peer);
    policy::on_connect(connection, address);
    if result == Err(Errno::EINPROGRESS) && peers::may_dial(connection, &peer) {
        connection.set(Flags::MAY_DIAL);
    }
    result
}

/// On a connected socket, any address is refused but the one that disconnects.
fn connect_again(
    connection: &Ref<Connection>,
    peer: impl FnOnce() -> Option<Address>,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    if peer().is_some_and(|it| it.family() == libc::AF_UNSPEC) {
        access::keep_on_tcp(connection, Reason::ShutDown);
    }
    call()
}

pub fn shut_down(
    connection: &Ref<Connection>,
    how: c_int,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    if ![libc::SHUT_RD, libc::SHUT_WR, libc::SHUT_RDWR].contains(&how) {
        return call();
    }
    if connection.is(Flags::LISTENING) {
        return call()
            .inspect(|_| _ = (how != libc::SHUT_WR).then(|| peers::stop_serving(connection)));
    }
    access::claim(connection);
    // A record cannot follow a FIN, so the connection does not move again.
    connection.set_pin(Reason::ShutDown);
    if !connection.is(Flags::MANAGED | Flags::REQUESTED) {
        return call();
    }
    critical(|critical| {
        let mut locked = Locked::new(connection, critical);
        locked.end_dialing();
        locked.leave(Wish::Stay, Reason::ShutDown);
        drop(locked);
        returning::await_answer(critical, connection, returning::answer_deadline());
        let mut locked = Locked::new(connection, critical);
        locked.leave(Wish::Stay, Reason::ShutDown);
        debug_assert!(locked.machine().is_none_or(|it| it.send_route() == Route::Kernel));
        let Some(session) = locked.session() else { return call() };
        if how != libc::SHUT_WR {
            session.shut_reading();
        }
        if how == libc::SHUT_RD {
            Ok(0)
        } else {
            connection.tcp().shut_down(libc::SHUT_WR).map(|()| 0)
        }
    })
}

/// `call` sets the option.
pub fn set_option(
    connection: &Ref<Connection>,
    (level, name): (c_int, c_int),
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    let matters = restrictions::matters(level, name);
    let is_copied = matches!(
        (level, name),
        (SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO | SO_RCVTIMEO_NEW | SO_SNDTIMEO_NEW)
            | (IPPROTO_TCP, libc::TCP_INQ)
    );
    if (level, name) == (SOL_SOCKET, libc::SO_LINGER) {
        return with_own_linger(connection, call);
    }
    if !matters && !is_copied {
        return call();
    }
    if !connection.is(Flags::LISTENING) {
        access::claim(connection);
    }
    critical(|critical| {
        if matters {
            // No byte of ours may pass through what the option turns on.
            returning::hand_over(critical, connection, Reason::Option);
        }
        let mut locked = Locked::new(connection, critical);
        let result = call()?;
        locked.read_options();
        let tcp = connection.tcp();
        if restrictions::unreadable(level, name) {
            restrictions::note(tcp);
            connection.set_pin(Reason::Keys);
            peers::share_note(critical, connection, tcp.name().map_or(0, |it| it.port()));
        }
        if matters && let Err(reason) = restrictions::check(tcp) {
            peers::stop_serving(connection);
            locked.refuse(reason, None);
        }
        Ok(result)
    })
}

const SO_RCVTIMEO_NEW: c_int = 66;
const SO_SNDTIMEO_NEW: c_int = 67;

/// Runs a call that reads or sets `SO_LINGER`, which a session overrides.
pub fn with_own_linger<R>(connection: &Connection, call: impl FnOnce() -> R) -> R {
    access::claim(connection);
    if let Some(_call) = connection.begin_call(Flags::MANAGED) {
        return call();
    }
    critical(|critical| match Locked::new(connection, critical).driver() {
        Some(driver) => driver.with_own_linger(call),
        None => call(),
    })
}

/// Due before `SO_ERROR` is read.
pub fn before_taking_error(connection: &Ref<Connection>) {
    if !connection.is(Flags::MAY_DIAL | Flags::MANAGED) {
        return;
    }
    critical(|critical| {
        // The program takes "no error" for success, so it must wait for the direct peer.
        if peers::check_connect(critical, connection) {
            returning::wait_until(critical, connection, None, |locked| !locked.is_dialing());
        }
        // A session must see an error before the program takes it.
        if let Some(mut driver) = Locked::new(connection, critical).driver() {
            driver.on_tcp_event();
        }
    });
}

/// `call` changes those of `O_NONBLOCK` and `O_ASYNC` that are in `changed`, to what `flags` gives.
pub fn change_flags(
    fd: c_int,
    changed: c_int,
    flags: impl FnOnce() -> c_int,
    call: impl FnOnce() -> Result<c_int>,
) -> Result<c_int> {
    let Some(connection) = CONNECTIONS.get(fd).filter(|it| !it.is(Flags::LISTENING)) else {
        return call();
    };
    let flags = flags() & changed;
    if flags & libc::O_ASYNC != 0 {
        access::keep_on_tcp(&connection, Reason::Signals);
    }
    access::claim(&connection);
    let result = call()?;
    if changed & libc::O_NONBLOCK != 0 {
        connection.set_nonblocking(flags & libc::O_NONBLOCK != 0);
    }
    Ok(result)
}

/// `call` asks the kernel how many bytes wait to be read or sent. `correct` is told if it is wrong.
pub fn count_queued(
    connection: &Connection,
    is_input: bool,
    call: impl FnOnce() -> Result<c_int>,
    correct: impl FnOnce(u64),
) -> Result<c_int> {
    access::claim(connection);
    if let Some(_call) = connection.begin_call(Flags::MANAGED) {
        return call();
    }
    critical(|critical| {
        let mut locked = Locked::new(connection, critical);
        let result = call()?;
        if let Some(mut driver) = locked.driver() {
            driver.refresh();
            correct(if is_input {
                driver.unread()
            } else {
                driver.unposted() + connection.tcp().unacknowledged()
            });
        }
        Ok(result)
    })
}
