//! The client of ibacm, the daemon that caches InfiniBand routes.
//!
//! Each query has a connection of its own. So threads share no lock, a restarted daemon is
//! simply found again, and a late answer cannot be taken for the next one.

use std::ffi::CStr;
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::query_socket::{self, QuerySocket};
use abi::Errno;
use abi::sa::ibv_path_record;
use os::fd;
use os::fork::PerProcess;
use os::log::{debug, warning};
use os::sync::Mutex;
use proto::acm::{self, Answer, NoAnswer, Query};
use proto::address::Address;

const PORT_FILE: &CStr = c"/run/ibacm.port";
const SOCKET: &CStr = c"/run/ibacm.sock";

const TIMEOUT: Duration = Duration::from_secs(1);
/// Until it answers again, so that a hung daemon does not cost every connection a second.
const TIMEOUT_AFTER_SILENCE: Duration = Duration::from_millis(100);

/// After so many looks in a row have found no daemon, the next waits for a while.
const MAX_MISSES: u32 = 4;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// How many looks have found none, and when the last did.
static ABSENCE: PerProcess<Mutex<Option<(u32, Instant)>>> = PerProcess::new();
static WAS_SILENT: AtomicBool = AtomicBool::new(false);

/// Why the daemon gave no route.
pub enum Fault {
    Io(Errno),
    Reply(NoAnswer),
}

impl From<Errno> for Fault {
    fn from(error: Errno) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(out),
            Self::Reply(NoAnswer::Incomplete) => out.write_str("it hung up before it answered"),
            Self::Reply(NoAnswer::Malformed) => out.write_str("its answer is malformed"),
            Self::Reply(NoAnswer::Refused(status)) => write!(out, "it answered status {status}"),
        }
    }
}

/// The query for a route between two addresses of any family.
pub fn query(
    source: Option<Address>,
    destination: Option<Address>,
    known: Option<ibv_path_record>,
) -> Query {
    let mut path = known;
    if let Some(ib) = source.and_then(|address| address.as_ib()) {
        path.get_or_insert_with(FromZeros::new_zeroed).sgid.raw = ib.sib_addr;
    }
    if let Some(ib) = destination.and_then(|address| address.as_ib()) {
        path.get_or_insert_with(FromZeros::new_zeroed).dgid.raw = ib.sib_addr;
    }
    let [source, destination] = [source, destination].map(|address| address?.ip());
    Query { source, destination, path, ..Query::default() }
}

/// Asks the daemon, if there is one. Half of `timeout` is always left for the kernel.
pub fn ask(query: &Query, timeout: Duration) -> Option<Answer> {
    if timeout.is_zero() || (query.destination.is_none() && query.path.is_none()) {
        return None;
    }
    let result = try_ask(query, timeout)?;
    match &result {
        Ok(answer) => debug!("ibacm gave {} path(s)", answer.paths().len()),
        Err(_) if query_socket::is_exiting() => {}
        Err(failure @ (Fault::Io(Errno::ECONNREFUSED) | Fault::Reply(NoAnswer::Refused(_)))) => {
            debug!("no route from ibacm: {failure}");
        }
        Err(failure) => {
            warning!("no route from ibacm, so the kernel resolves: {failure}; restart ibacm")
        }
    }
    result.ok()
}

/// As [`ask`], with the reason for a failure. `None` if no daemon has left its files.
pub fn try_ask(query: &Query, timeout: Duration) -> Option<Result<Answer, Fault>> {
    let daemon = locate_unless_absent()?;
    let limit = if WAS_SILENT.load(Ordering::Relaxed) { TIMEOUT_AFTER_SILENCE } else { TIMEOUT };
    let result = exchange(&daemon, query, Instant::now() + limit.min(timeout / 2));
    WAS_SILENT.store(matches!(result, Err(Fault::Io(Errno::ETIMEDOUT))), Ordering::Relaxed);
    Some(result)
}

fn locate_unless_absent() -> Option<Address> {
    let (now, absence) = (Instant::now(), ABSENCE.lock().ok().and_then(|absence| *absence));
    let (looks, last) = absence.unwrap_or((0, now));
    if looks >= MAX_MISSES && now.saturating_duration_since(last) < LOOK_AGAIN_AFTER {
        return None;
    }
    let daemon = locate();
    if let Ok(mut absence) = ABSENCE.lock() {
        *absence = daemon.is_none().then_some((MAX_MISSES.min(looks + 1), now));
    }
    daemon
}

fn locate() -> Option<Address> {
    let port = fd::read_number(PORT_FILE).ok().and_then(|number| {
        let port = number.and_then(|number| u16::try_from(number).ok());
        if port.is_none() {
            warning!("/run/ibacm.port holds no port number, so it is ignored; restart ibacm");
        }
        port.filter(|&port| port != 0)
    });
    match port {
        Some(port) => Some(Address::from_ip(Ipv4Addr::LOCALHOST.into(), port)),
        None => {
            fd::access(SOCKET, libc::F_OK).and_then(|()| Address::from_path(SOCKET.to_bytes())).ok()
        }
    }
}

fn exchange(daemon: &Address, query: &Query, deadline: Instant) -> Result<Answer, Fault> {
    let socket = QuerySocket::send(daemon, query.encode().bytes(), deadline)?;
    let mut buffer = [0; acm::MAX_MESSAGE];
    let mut length = 0;
    loop {
        let count = socket.read(buffer.get_mut(length..).ok_or(Errno::EIO)?, deadline)?;
        length += count;
        match acm::parse_reply(buffer.get(..length).ok_or(Errno::EIO)?) {
            Err(NoAnswer::Incomplete) if count > 0 => {}
            Err(bad @ (NoAnswer::Incomplete | NoAnswer::Malformed)) => {
                return Err(Fault::Reply(bad));
            }
            result => {
                socket.mark_answered();
                return result.map_err(Fault::Reply);
            }
        }
    }
}
