//! A service: the thread that takes direct clients for one listener, or stands by to.

use std::num::NonZeroU32;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::Errno;
use libc::{POLLIN, uid_t};
use os::log::{info, warning};
use os::poll::{self, readable};
use os::thread;
use proto::address::Address;

use super::dispatcher::{RelayPermit, ServicePermit, State};
use super::names::{Names, Reason, is_routable, is_wildcard, reason};
use super::port_lock::{PortLock, Standing};
use super::relay::Relay;
use super::reply::{self, Sender};
use super::rsocket::{self, Options, PAUSE, Rsocket};
use super::sys::Kernel;
use crate::sys::process::sees_rdma_device;

/// How long the program waits for a service to start.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long the port of a process that has gone may stay taken, for a new listener and for an heir.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const HEIRS_WAIT: Duration = Duration::from_secs(3);

type Permits = fn(local: &Address, peer: &Address) -> bool;

struct Service {
    address: Address,
    is_v6_only: bool,
    owner: Option<uid_t>,
    options: Options,
    permits: Permits,
    /// Until the program has been told.
    started: Option<Sender<Result<(), Reason>>>,
    permit: ServicePermit,
}

/// Takes the direct clients that `permits` for a listening TCP socket. Returns a number for `stop`
/// once they can connect, to this process or to another that shares the address.
pub fn serve(listener: RawFd, permits: Permits) -> Result<NonZeroU32, Reason> {
    let (listener, deadline) = (Kernel(listener), Instant::now() + PATIENCE);
    let address = listener.local_address().map_err(reason)?;
    if !is_routable(&address) && !is_wildcard(&address) {
        return Err("the address is loopback or link-local");
    }
    if !sees_rdma_device() {
        return Err("the machine has no RDMA device");
    }
    let state = State::get()?;
    // One of them may have this address.
    state.wait_until(Some(deadline), || !state.has_stopping_service());
    let (started, outcome) = reply::channel().map_err(reason)?;
    let (permit, number) =
        ServicePermit::take(state).ok_or("the process has too many listeners")?;
    let mut service = Service {
        address,
        is_v6_only: listener.option(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) == Ok([1]),
        owner: listener.owner(),
        options: Options::of(listener),
        permits,
        started: Some(started),
        permit,
    };
    state.start(c"rspreload-port", move || match (service.run(), service.started.take()) {
        (outcome, Some(started)) => started.send(outcome),
        (Err(why), None) => info!("the listener on {address} takes no direct clients: {why}"),
        (Ok(()), None) => {}
    })?;
    match outcome.receive(deadline) {
        // It may yet start, so it must be stopped like any other.
        Err(Errno::ETIMEDOUT) => Ok(number),
        outcome => outcome.map_err(reason)?.map(|()| number),
    }
}

impl Service {
    fn report_start(&mut self) {
        if let Some(started) = self.started.take() {
            started.send(Ok(()));
        }
    }

    fn run(&mut self) -> Result<(), Reason> {
        rsocket::check_transport()?;
        let alarm = self.permit.open_alarm().map_err(reason)?;
        while !self.permit.must_stop() {
            match PortLock::take(&self.address, self.owner).map_err(reason)? {
                Standing::Holder(mut lock) => self.hold(&mut lock, alarm).map_err(reason)?,
                Standing::Heir(socket) => {
                    self.report_start();
                    let _ = poll::poll(&mut [socket.entry(POLLIN), readable(alarm)], None);
                }
            }
        }
        Ok(())
    }

    /// Returns when it must stop, or must listen anew because the process has changed user.
    fn hold(&mut self, lock: &mut PortLock, alarm: RawFd) -> abi::Result<()> {
        let deadline =
            Instant::now() + if self.started.is_some() { FIRST_WAIT } else { HEIRS_WAIT };
        let listener = Rsocket::listening(&self.address, self.is_v6_only, self.options, deadline)?;
        self.report_start();
        while !self.permit.must_stop() {
            match listener.next_client() {
                Ok((client, names)) => self.admit(client, names),
                Err(Errno::EAGAIN) => {
                    let mut list = [Rsocket::entry(POLLIN), lock.entry(), readable(alarm)];
                    listener.poll(&mut list, None);
                    if list[1].revents != 0 && lock.admit_heir().is_err_and(Errno::is_shortage) {
                        std::thread::sleep(PAUSE);
                    }
                }
                Err(Errno::EACCES) => break,
                Err(_) => std::thread::sleep(PAUSE),
            }
        }
        // This frees the port at once, for whoever gets the lock.
        listener.close();
        Ok(())
    }

    fn admit(&self, client: Rsocket, names: Names) {
        let Names { local, peer } = names;
        if !(is_routable(&local) && is_routable(&peer) && (self.permits)(&local, &peer)) {
            return info!("the direct client {peer} is reset: it may not use RDMA");
        }
        let started = RelayPermit::take(self.permit.state()).and_then(|permit| {
            let relay = move || {
                if let Err(error) = Relay::serve(client, names, permit) {
                    info!("the direct client {peer} is reset: it was not accepted: {error}");
                }
            };
            thread::spawn(c"rspreload-relay", relay).map_err(reason)
        });
        if let Err(why) = started {
            warning!("the direct client {peer} is reset: {why}");
        }
    }
}
