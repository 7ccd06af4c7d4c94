//! Where the program's calls meet direct peers.

use std::ffi::c_int;
use std::net::SocketAddr;

use os::log::info;
use os::thread::{self, as_library};
use proto::address::Address;

use crate::connection::{CONNECTIONS, Connection, Flags, Locked};
use crate::direct::{self, Claim, Dialed, Names};
use crate::sys::signals::{self, Critical, critical};
use crate::sys::slab::Ref;
use crate::sys::tcp::{self, Tcp};
use crate::{restrictions, settings};

fn set_names(locked: &mut Locked<'_>, names: Names) {
    if let Some((local, peer)) = names.local.socket_addr().zip(names.peer.socket_addr()) {
        locked.set_names([local, peer]);
    }
}

fn permits(local: &Address, peer: &Address) -> bool {
    let names = local.socket_addr().zip(peer.socket_addr());
    names.is_some_and(|(local, peer)| settings::get().check(local, peer).is_ok())
}

/// Takes direct clients for a listener, if it may.
pub fn serve(critical: &Critical, listener: &Connection) {
    let tcp = listener.tcp();
    let Some(address) = tcp.name().ok().and_then(|it| it.socket_addr()) else { return };
    if listener.has_service() || direct::wants_handshake() || signals::is_in_handler() {
        return;
    }
    share_note(critical, listener, address.port());
    let permitted = settings::get().check_address(address).and_then(|()| restrictions::check(tcp));
    as_library(|| {
        match permitted.map_err(|it| it.text()).and_then(|()| direct::serve(tcp.0, permits)) {
            Ok(service) => listener.swap_service(Some(service)).into_iter().for_each(direct::stop),
            Err(reason) => info!("the listener at {address} takes no plain rsockets: {reason}"),
        }
    });
}

pub fn stop_serving(listener: &Connection) {
    listener.swap_service(None).into_iter().for_each(direct::stop);
}

/// A program that steers a port's clients restricts all the sockets that share the port.
pub fn share_note(_: &Critical, socket: &Connection, port: u16) {
    let shares_port = |tcp: Tcp| {
        tcp.number(libc::SOL_SOCKET, libc::SO_REUSEPORT) == Ok(1)
            && tcp.name().is_ok_and(|it| it.port() == port)
    };
    if port == 0 || !shares_port(socket.tcp()) {
        return;
    }
    let group = || {
        CONNECTIONS
            .all()
            .map(|(_, it)| it)
            .filter(|it| !it.is(Flags::INCOMING) && shares_port(it.tcp()))
    };
    if group().any(|it| restrictions::is_noted(it.tcp())) {
        for member in group() {
            restrictions::note(member.tcp());
            stop_serving(&member);
        }
    }
}

/// For a socket that has just been accepted. False if it is a direct client that must be refused.
#[inline]
pub fn admit(listener: c_int, client: &Connection, peer: &Address) -> bool {
    if direct::wants_handshake() {
        await_handshake(client, peer);
    }
    !direct::may_be_relayed(peer)
        || critical(|critical| {
            let admits = restrictions::check(Tcp(listener)).is_ok();
            match as_library(|| direct::claim(listener, client.tcp().0, peer, admits)) {
                Claim::Client(names) => set_names(&mut Locked::new(client, critical), names),
                Claim::Plain => {}
                Claim::Refused => return false,
            }
            true
        })
}

/// For a socket that came from another program.
pub fn recognise(critical: &Critical, connection: &Connection) {
    let tcp = connection.tcp();
    if let Some(names) =
        tcp.peer().ok().and_then(|peer| as_library(|| direct::names_of(tcp.0, &peer)))
    {
        set_names(&mut Locked::new(connection, critical), names);
    }
}

/// With `RDMAV_FORK_SAFE`, a connection's first use makes the handshake.
pub fn await_handshake(connection: &Connection, peer: &Address) {
    let tcp = connection.tcp();
    let is_permitted =
        || tcp.name().is_ok_and(|local| permits(&local, peer)) && restrictions::check(tcp).is_ok();
    if direct::wants_handshake() && connection.pin().is_none() && critical(|_| is_permitted()) {
        connection.set(Flags::AWAITS_HANDSHAKE);
    }
}

/// Other threads wait for the lock meanwhile.
pub fn shake_hands(critical: &Critical, connection: &Connection) {
    let (tcp, mut locked) = (connection.tcp(), Locked::new(connection, critical));
    if !connection.is(Flags::AWAITS_HANDSHAKE) || tcp.state() == Ok(tcp::SYN_SENT) {
        return;
    }
    // A relative may have made it.
    let earlier = tcp.peer().ok().and_then(|peer| as_library(|| direct::names_of(tcp.0, &peer)));
    let is_fresh = tcp.offsets().is_ok_and(|it| it.written == 0) && !signals::is_in_handler();
    let made = || as_library(|| direct::handshake(tcp.0, connection.is(Flags::INCOMING)));
    match earlier.map(Ok).or_else(|| is_fresh.then(made)) {
        Some(Ok(names)) => set_names(&mut locked, names),
        Some(Err(reason)) => connection.log_text(critical, None, "TCP", reason),
        None => {}
    }
    connection.clear(Flags::AWAITS_HANDSHAKE);
}

/// Whether a direct peer may answer if TCP is refused.
#[inline]
pub fn may_dial(connection: &Connection, peer: &Address) -> bool {
    connection.pin().is_none() && !direct::wants_handshake() && direct::may_dial(peer)
}

/// The two addresses of a failed connect, if it may be tried as an rsocket.
fn dial_names(connection: &Connection, peer: SocketAddr) -> Option<[Address; 2]> {
    let (tcp, peer) = (connection.tcp(), Address::from(peer));
    let local = tcp.name().ok().filter(|local| permits(local, &peer))?;
    let may_try =
        connection.pin().is_none() && restrictions::check(tcp).is_ok() && !signals::is_in_handler();
    may_try.then_some([local, peer])
}

fn attach(locked: &mut Locked<'_>, tcp: Tcp, dialed: Result<Dialed, direct::Reason>) -> bool {
    as_library(|| dialed?.attach(tcp.0)).map(|names| set_names(locked, names)).is_ok()
}

/// After TCP has refused. Returns whether the socket is now connected after all.
pub fn dial(critical: &Critical, connection: &Connection, peer: SocketAddr) -> bool {
    let Some([local, peer]) = dial_names(connection, peer) else { return false };
    let dialed = as_library(|| direct::dial(&local, &peer));
    attach(&mut Locked::new(connection, critical), connection.tcp(), dialed)
}

/// For a non-blocking connect that may have ended. If it has failed, the socket keeps its error but
/// has no events until a direct peer has been tried. Returns whether that is so.
pub fn check_connect(critical: &Critical, connection: &Ref<Connection>) -> bool {
    let (tcp, mut locked) = (connection.tcp(), Locked::new(connection, critical));
    let state = tcp.state();
    if state == Ok(tcp::SYN_SENT) || !connection.clear(Flags::MAY_DIAL).contains(Flags::MAY_DIAL) {
        return locked.is_dialing();
    }
    let has_failed = state != Ok(tcp::ESTABLISHED)
        && tcp.has_never_connected()
        && tcp.events() & libc::POLLERR != 0;
    let Some([local, peer]) =
        connection.target().filter(|_| has_failed).and_then(|it| dial_names(connection, it))
    else {
        return false;
    };
    let waiting = connection.clone();
    let try_direct = move || {
        let dialed = direct::dial(&local, &peer);
        signals::critical(|critical| {
            let mut locked = Locked::new(&waiting, critical);
            if locked.is_dialing() {
                attach(&mut locked, waiting.tcp(), dialed);
                locked.end_dialing();
            }
        });
    };
    if thread::spawn(c"rspreload-dial", try_direct).is_ok() {
        locked.withdraw();
        locked.begin_dialing();
    }
    locked.is_dialing()
}
