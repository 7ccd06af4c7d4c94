//! rdma-core's `RDMAV_FORK_SAFE` handshake, which moves a TCP connection to an rsocket on first use.
//!
//! The process that uses the accepted socket listens on RDMA at the same port, and sends four
//! zero bytes. The client answers by connecting there.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::Errno;
use libc::POLLIN;
use os::settings;
use proto::settings::RS_CONNECT_TIMEOUT_MS;

use super::attach::{self, Dialed, Offer};
use super::dial;
use super::dispatcher::State;
use super::names::{Names, Reason, is_routable, reason};
use super::reply;
use super::rsocket::{self, Options, PAUSE, Rsocket};
use super::sys::Kernel;
use crate::settings::milliseconds;
use crate::sys::process::sees_rdma_device;

const INVITATION: [u8; 4] = [0; 4];
/// The least that each step waits for the other end.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a client that speaks first waits for an invitation.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// A client that speaks within this time expects no invitation.
const SILENCE: Duration = Duration::from_millis(100);
const NOT_FOLLOWED: Reason = "the client did not follow the RDMAV_FORK_SAFE handshake";

/// It is safe in a signal handler.
pub fn wants_handshake() -> bool {
    // libibverbs takes any value, and rdma-core's preload only a number.
    let is_on = |text: &[u8]| str::from_utf8(text).is_ok_and(|it| it.parse().unwrap_or(0) != 0);
    settings::variable(c"RDMAV_FORK_SAFE", is_on) == Some(true)
}

/// Does this end's part on a connected TCP socket, and then connects that to the relay. If the
/// peer does not follow, the TCP connection stays.
pub fn handshake(fd: RawFd, is_server: bool) -> Result<Names, Reason> {
    let socket = Kernel(fd);
    let (Ok(local), Ok(peer)) = (socket.local_address(), socket.peer_address()) else {
        return Err("the connection has ended");
    };
    if !is_routable(&local) || !is_routable(&peer) || !sees_rdma_device() {
        return Err("no RDMA device serves the address");
    }
    let names = Names { local: local.unmapped(), peer: peer.unmapped() };
    let timeout = milliseconds(RS_CONNECT_TIMEOUT_MS).unwrap_or(DEFAULT_TIMEOUT);
    let dialed =
        if is_server { invite(socket, names, timeout) } else { answer(socket, names, timeout) }?;
    // The disconnect sends a reset, which a server that still waits would take for a failure.
    socket.end_output();
    dialed.attach(fd).map(|_| Names { local, peer })
}

fn invite(socket: Kernel, names: Names, timeout: Duration) -> Result<Dialed, Reason> {
    if socket.wait(POLLIN, Instant::now() + SILENCE) {
        return Err("the client did not wait for the RDMAV_FORK_SAFE handshake");
    }
    let (state, options) = (State::get()?, Options::of(socket));
    let (listens, listening) = reply::channel().map_err(reason)?;
    let (offer, outcome) = reply::channel().map_err(reason)?;
    state.start(c"rspreload-relay", move || {
        // Processes take turns at the port, so the client that comes is the one that was invited.
        let listen = |()| {
            let deadline = Instant::now() + PATIENCE / 2;
            Rsocket::listening(&names.local, true, options, deadline).map_err(reason)
        };
        let listener = rsocket::check_transport().and_then(listen);
        listens.send(listener.as_ref().map(drop).map_err(|why| *why));
        if let Ok(listener) = listener {
            let client = await_client(&listener, &names, &offer);
            listener.close();
            drop(listener);
            attach::offer(state, client.map(|it| (it, names)).ok_or(NOT_FOLLOWED), offer);
        }
    })?;
    listening.receive(Instant::now() + 2 * PATIENCE).map_err(reason)??;
    socket.send(&INVITATION).map_err(|_| NOT_FOLLOWED)?;
    let deadline = Instant::now() + timeout.max(PATIENCE);
    // A client that has connected closes the TCP connection, which may be seen first.
    while Instant::now() < deadline && socket.receive(&mut [0], libc::MSG_PEEK) != Ok(1) {
        match outcome.receive(Instant::now() + PAUSE) {
            Err(Errno::ETIMEDOUT) => {}
            outcome => return outcome.map_err(reason)?,
        }
    }
    Err(NOT_FOLLOWED)
}

/// The program has seen the TCP client's address, so another host cannot take its place.
fn await_client(listener: &Rsocket, names: &Names, offer: &Offer) -> Option<Rsocket> {
    while offer.is_awaited() {
        match listener.next_client() {
            Ok((client, its)) if its.peer.unmapped().ip() == names.peer.ip() => {
                return Some(client);
            }
            Ok(_) => {}
            Err(Errno::EAGAIN) => {
                listener.poll(&mut [Rsocket::entry(POLLIN)], Some(Instant::now() + SILENCE));
            }
            Err(_) => break,
        }
    }
    None
}

fn answer(socket: Kernel, names: Names, timeout: Duration) -> Result<Dialed, Reason> {
    let mut first = [1; INVITATION.len()];
    socket.wait(POLLIN, Instant::now() + timeout);
    // A peek would take the connection's error.
    if socket.wait(0, Instant::now())
        || socket.receive(&mut first, libc::MSG_PEEK).is_err()
        || first != INVITATION
    {
        return Err("the server did not send the RDMAV_FORK_SAFE handshake");
    }
    let (state, options, timeout) = (State::get()?, Options::of(socket), timeout.max(PATIENCE));
    let (offer, outcome) = reply::channel().map_err(reason)?;
    state.start(c"rspreload-relay", move || {
        let connected = rsocket::check_transport().and_then(|()| {
            let connected = dial::connect(&names.local, &names.peer, options, timeout);
            connected.map_err(|_| "the server's four zero bytes led to no RDMA listener")
        });
        attach::offer(state, connected.map(|(remote, _)| (remote, names)), offer);
    })?;
    outcome.receive(Instant::now() + timeout + PATIENCE).map_err(reason)?
}
