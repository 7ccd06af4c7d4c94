//! The socket at which the holder of an anchor asks the connection's owner for a relay.
//!
//! Any user can see an abstract name, connect to it, and bind it once it is free. So neither end
//! goes by the name alone: the caller's checks are here, and the owner's in `connection`.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::anchor::{self, Broker, Label};
use crate::descriptors::Own;
use crate::os::socket::{self, Kernel};
use crate::os::{self, process};
use abi::{Errno, Result};
use proto::address::Address;
use sys::log::warning;

/// The kernel queues at most one caller more than this.
pub const BACKLOG: c_int = 4096;
/// How long a caller waits for room in that queue.
const PATIENCE: Duration = Duration::from_secs(10);
const SO_NETNS_COOKIE: c_int = 71;

/// The user that the kernel gives for this process's broker.
static USER: AtomicU32 = AtomicU32::new(0);

pub fn user() -> libc::uid_t {
    USER.load(SeqCst)
}

pub fn open(broker: Broker) -> Result<c_int> {
    let fd = listen(broker)?;
    USER.store(process::user(), SeqCst);
    Ok(fd)
}

fn listen(broker: Broker) -> Result<c_int> {
    let fd = anchor::bound(&broker, libc::SOCK_NONBLOCK)?;
    Kernel(fd).listen(BACKLOG).map(|()| fd).inspect_err(|_| os::close(fd))
}

pub fn new_name() -> Broker {
    let [broker @ .., _, _] = process::random().to_ne_bytes();
    broker
}

/// For the owner, which cannot wait for room at its broker, since it is the one to make room.
/// Connects the anchor `fd` to a new listener. Returns that, and a descriptor that holds a place
/// for the call, which could not be accepted later.
pub fn call_privately(fd: c_int) -> Result<(Own, Own)> {
    let broker = new_name();
    let sockets = (Own(listen(broker)?), Own(os::events::open_counter()?));
    Kernel(fd).connect(&anchor::name_for(&broker)?).map(|()| sockets)
}

/// Connects the anchor `fd` to its owner's broker, unless that has been done.
///
/// If the broker is gone, or is not run by `owner`, the anchor is shut down for all its holders.
pub fn call(label: Label, fd: c_int, owner: libc::uid_t) {
    let Ok(broker) = anchor::name_for(&label.broker()) else { return };
    if Kernel(fd).peer().is_err() && may_call(&broker, fd, owner) {
        let _ = connect(fd, &broker);
    }
    // The name can change hands after the probe. Only the owner connects to any other name.
    let is_safe = |peer: Address| peer.bytes() != broker.bytes() || is_run_by(fd, owner);
    if !Kernel(fd).peer().is_ok_and(is_safe) {
        Kernel(fd).shut_down(libc::SHUT_RDWR);
        while Kernel(fd).receive(&mut [0; 256], 0).is_ok_and(|count| count > 0) {}
        warning!("connection with {} is lost: the process that made it has gone", label.peer());
    }
}

/// Probes with a socket of our own, as other holders can use the anchor once it is connected.
fn may_call(broker: &Address, anchor: c_int, owner: libc::uid_t) -> bool {
    let network = |fd| Kernel(fd).option::<u64>(libc::SOL_SOCKET, SO_NETNS_COOKIE);
    match socket::open(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_NONBLOCK) {
        Ok(probe) => {
            let verdict = network(probe) != network(anchor)
                || connect(probe, broker).is_ok() && is_run_by(probe, owner);
            os::close(probe);
            verdict
        }
        // A sandboxed worker may be unable to probe, and relies on the check afterwards.
        Err(_) => true,
    }
}

fn is_run_by(fd: c_int, owner: libc::uid_t) -> bool {
    Kernel(fd).credentials().is_ok_and(|peer| peer.uid == owner)
}

/// A non-blocking socket does not wait for room in the broker's queue by itself.
fn connect(fd: c_int, broker: &Address) -> Result<()> {
    let began = Instant::now();
    loop {
        match Kernel(fd).connect(broker) {
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) if began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}
