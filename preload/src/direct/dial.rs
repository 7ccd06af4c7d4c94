//! Trying an rsocket for a client whose TCP connect has failed.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use abi::Errno;
use os::fork::PerProcess;
use os::sync::Mutex;
use os::{heap, net};
use proto::address::Address;
use proto::settings::RS_CONNECT_TIMEOUT_MS;
use rdmacm::internal::socket::Blocking;

use super::attach::{self, Dialed};
use super::dispatcher::State;
use super::names::{Names, Reason, is_routable, is_wildcard, reason};
use super::rsocket::{self, Options, Rsocket};
use super::sys::Owned;
use super::{port_lock, reply};
use crate::settings::milliseconds;
use crate::sys::process::sees_rdma_device;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// For a host that is known to speak RDMA, and so is only busy. Also for our own thread.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long we go by what a host last did.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_HOSTS: usize = 256;

/// Whether each of the latest hosts answered over RDMA, and when.
type Hosts = Vec<(Option<IpAddr>, bool, Instant)>;

static HOSTS: PerProcess<Mutex<Hosts>> = PerProcess::new();

/// It waits for no lock.
fn has_answered(peer: &Address) -> Option<bool> {
    let hosts = HOSTS.existing()?.try_lock()?;
    let (_, answered, when) = hosts.iter().find(|(ip, ..)| *ip == peer.unmapped().ip())?;
    (when.elapsed() < MEMORY).then_some(*answered)
}

fn remember(peer: &Address, answered: bool) {
    let (Ok(mut hosts), host) = (HOSTS.lock(), peer.unmapped().ip()) else { return };
    hosts.retain(|(ip, ..)| *ip != host);
    if hosts.len() == MAX_HOSTS {
        hosts.remove(0);
    }
    let _ = heap::push(&mut hosts, (host, answered, Instant::now()));
}

/// Whether [`dial`] is worth a try. It is safe in a signal handler.
pub fn may_dial(peer: &Address) -> bool {
    is_routable(peer) && has_answered(peer) != Some(false) && sees_rdma_device()
}

/// Connects an rsocket, from `local` if that is free.
pub fn dial(local: &Address, peer: &Address) -> Result<Dialed, Reason> {
    if !may_dial(peer) {
        return Err("RDMA does not reach the host");
    }
    let (state, local, peer) = (State::get()?, local.unmapped(), peer.unmapped());
    let timeout = milliseconds(RS_CONNECT_TIMEOUT_MS).unwrap_or(DEFAULT_TIMEOUT);
    let (offer, outcome) = reply::channel().map_err(reason)?;
    let job = move || attach::offer(state, try_host(&local, &peer, timeout), offer);
    state.start(c"rspreload-relay", job)?;
    outcome.receive(Instant::now() + timeout + 2 * PATIENCE).map_err(reason)?
}

fn try_host(
    local: &Address,
    peer: &Address,
    timeout: Duration,
) -> Result<(Rsocket, Names), Reason> {
    rsocket::check_transport().inspect_err(|_| remember(peer, false))?;
    let is_this_host = Owned::bound(&peer.with_port(0)).is_ok();
    // Its rsocket closes a moment after its TCP listener, and would only pass us on to that.
    if is_this_host && port_lock::is_held(peer) {
        return Err("the server's TCP listener has closed");
    }
    let is_known = is_this_host || has_answered(peer) == Some(true);
    let timeout = if is_known { timeout.max(PATIENCE) } else { timeout };
    let connected = connect(local, peer, Options::default(), timeout);
    match connected {
        Ok(_) | Err(Errno::ECONNREFUSED) => remember(peer, true),
        Err(Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENODEV) => remember(peer, false),
        Err(_) => {}
    }
    connected.map_err(reason)
}

/// For an isolated thread. Neither address is mapped into IPv6.
pub fn connect(
    local: &Address,
    peer: &Address,
    options: Options,
    timeout: Duration,
) -> abi::Result<(Rsocket, Names)> {
    let is_bound = local.family() == peer.family() && !is_wildcard(local);
    let source = if is_bound { *local } else { net::source_for(peer)?.with_port(local.port()) };
    let socket = Rsocket::open(peer.family(), options)?;
    match socket.bind(&source) {
        Err(Errno::EADDRINUSE) => socket.bind(&source.with_port(0)),
        result => result,
    }?;
    let local = socket.local_address()?;
    let deadline = Instant::now() + timeout;
    loop {
        match socket.connect(peer, Blocking::Until(deadline)) {
            Err(Errno::EINTR) => {}
            result => return result.map(|()| (socket, Names { local, peer: *peer })),
        }
    }
}
