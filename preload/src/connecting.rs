//! `connect`: an rsocket tries first, while the program's own socket waits to take over.

use std::ffi::c_int;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::keeper::{Keeper, Topic};
use crate::os::socket::{Kernel, Rdma};
use crate::os::{self, quietly};
use crate::sets::{Holders, Place};
use crate::slots::{self, Role};
use crate::startup::{self, Reason, Verdict};
use crate::state::{self, CHANGED, State};
use crate::{config, options, polling, rendezvous, restrictions};
use abi::{Errno, Result};
use proto::address::Address;
use sys::log::info;
use sys::{cancel, heap, net};

/// For a host that is known to speak RDMA, and so is only busy.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long we go by what a host last did.
const MEMORY: Duration = Duration::from_secs(60);
const HOSTS: usize = 256;

pub struct Attempt {
    rsocket: c_int,
    pub holders: Holders,
    peer: Address,
    deadline: Instant,
}

/// Whether each of the latest hosts answered over RDMA, so that few connects wait for one in vain.
#[derive(Default)]
pub struct Hosts(Vec<(Option<IpAddr>, bool, Instant)>);

impl Hosts {
    fn answers(&self, peer: &Address) -> Option<bool> {
        let (_, answered, when) = self.0.iter().find(|(ip, ..)| *ip == peer.ip())?;
        (when.elapsed() < MEMORY).then_some(*answered)
    }

    fn note(&mut self, peer: &Address, answered: bool) {
        self.0.retain(|(ip, ..)| *ip != peer.ip());
        if self.0.len() == HOSTS {
            self.0.remove(0);
        }
        let _ = heap::push(&mut self.0, (peer.ip(), answered, Instant::now()));
    }
}

/// Begins to connect a fresh socket. Returns false if that is left to the kernel.
pub fn begin(fd: c_int, peer: &Address) -> bool {
    let Ok(local) = quietly(|| Kernel(fd).name()) else { return false };
    let is_whole = local.family() == peer.family() && local.length() <= peer.length();
    if !is_whole || options::tcp_state(fd) != Some(options::UNCONNECTED) || !slots::is_owner() {
        return false;
    }
    // The outcome of an earlier connect comes first.
    if quietly(|| cancel::with_cancel_disabled(|| Kernel(fd).poll(libc::POLLIN, 0))) & libc::POLLIN
        != 0
    {
        return false;
    }
    let verdict = startup::permit(peer).and_then(|()| {
        let forks = slots::slot(fd).map(|slot| slot.forks.load(Relaxed));
        if forks != Some(slots::FORKS.load(Relaxed)) {
            return Err(Reason::Because("the socket was made before a fork, and may be shared"));
        }
        if rendezvous::is_wanted() {
            slots::change(fd, Role::Invited);
            return Ok(false);
        }
        state::with(|state| state.begin_attempt(fd, &local, peer)).map(|()| true)
    });
    verdict.unwrap_or_else(|reason| {
        info!("connection to {peer} uses TCP: {reason}");
        slots::change(fd, Role::Plain);
        false
    })
}

/// Waits for the choice of transport, if the socket blocks. Fails with EAGAIN if it is not made.
pub fn await_choice(fd: c_int, flags: c_int, timeout: c_int) -> Result<()> {
    let chosen = || match slots::get(fd) {
        Role::Connecting(_) => Err(Errno::EAGAIN),
        _ => Ok(()),
    };
    // With the lock, since the keeper lifts the flag for a moment to start the kernel's connect.
    let (nonblocking, deadline) =
        state::with(|_| (os::is_nonblocking(fd), options::deadline(fd, timeout)));
    if nonblocking || flags & libc::MSG_DONTWAIT != 0 {
        return Err(Errno::EAGAIN);
    }
    state::wait_for(deadline, chosen)
}

impl State {
    fn begin_attempt(&mut self, fd: c_int, local: &Address, peer: &Address) -> Verdict {
        let keeper = self.keeper_for(fd)?;
        let answers = self.hosts.answers(peer);
        if answers == Some(false) {
            return Err(Reason::Because("the host did not answer over RDMA a moment ago"));
        }
        let routed = net::source_for(peer)?;
        let is_bound = local.ip().is_some_and(|ip| !ip.to_canonical().is_unspecified());
        let source = if is_bound { *local } else { routed.with_port(local.port()) };
        let mut wait = config::duration(c"RS_CONNECT_TIMEOUT_MS", 1000);
        if answers == Some(true) || is_this_host(peer) {
            wait = wait.max(PATIENCE);
        }

        let holders = Holders::of_fresh(fd)?;
        let rsocket = options::rsocket_like(fd)?;
        let attempt = Attempt { rsocket, holders, peer: *peer, deadline: Instant::now() + wait };
        let started = Rdma(rsocket)
            .bind(&source)
            .and_then(|()| Rdma(rsocket).connect(peer))
            .or_else(|error| if error == Errno::EINPROGRESS { Ok(()) } else { Err(error) })
            .and_then(|()| keeper.watch(rsocket, libc::EPOLLOUT, Topic::Attempt, rsocket))
            .and_then(|()| self.attempts.insert(rsocket as u64, attempt).map(drop));
        started.inspect_err(|_| Rdma(rsocket).close())?;
        if let Some(attempt) = self.attempts.get_mut(rsocket as u64) {
            attempt.holders.suspend_watches();
            attempt.holders.assign(Role::Connecting(rsocket));
        }
        keeper.wake();
        Ok(())
    }

    /// The keeper, if the socket can use RDMA.
    pub fn keeper_for(&mut self, fd: c_int) -> Verdict<Keeper> {
        if self.changed_credentials {
            return Err(Reason::Because("the process changed its credentials"));
        }
        restrictions::check(fd)?;
        if options::needs_tcp(fd) {
            return Err(Reason::Because("the socket has SO_MARK or SO_ZEROCOPY"));
        }
        Ok(self.keeper()?)
    }

    pub fn check_attempt(&mut self, rsocket: c_int) {
        let Some(peer) = self.attempts.get(rsocket as u64).map(|it| it.peer) else { return };
        if Rdma(rsocket).poll(libc::POLLOUT, 0) == 0 {
            return;
        }
        // A connection that was made and then reset must not be made a second time.
        let error = match Rdma(rsocket).peer() {
            Ok(_) => Errno(0),
            Err(unnamed) => {
                let error = Rdma(rsocket).option(libc::SOL_SOCKET, libc::SO_ERROR);
                error.ok().filter(|&error| error != 0).map_or(unnamed, Errno)
            }
        };
        match error {
            Errno(0) | Errno::ECONNREFUSED => self.hosts.note(&peer, true),
            Errno::ETIMEDOUT | Errno::EHOSTUNREACH => self.hosts.note(&peer, false),
            _ => {}
        }
        if error != Errno(0) {
            return self.fall_back(rsocket, error.into());
        }
        let Some(Attempt { mut holders, .. }) = self.end_attempt(rsocket) else { return };
        match self.adopt(rsocket, &mut holders) {
            Ok(()) => info!("connection to {peer} uses RDMA"),
            Err(error) => self.start_tcp(rsocket, holders, &peer, error.into()),
        }
        announce_choice();
    }

    fn end_attempt(&mut self, rsocket: c_int) -> Option<Attempt> {
        self.keeper.inspect(|keeper| keeper.ignore(rsocket));
        self.attempts.remove(rsocket as u64)
    }

    pub fn fall_back(&mut self, rsocket: c_int, reason: Reason) {
        if let Some(attempt) = self.end_attempt(rsocket) {
            self.start_tcp(rsocket, attempt.holders, &attempt.peer, reason);
            announce_choice();
        }
    }

    fn start_tcp(&mut self, rsocket: c_int, mut holders: Holders, peer: &Address, reason: Reason) {
        info!("connection to {peer} uses TCP: {reason}");
        self.close_later(rsocket);
        let Some(&fd) = holders.fds.first() else { return };
        let was_nonblocking = os::is_nonblocking(fd);
        Kernel(fd).set_nonblocking(true);
        let outcome = Kernel(fd).connect(peer);
        Kernel(fd).set_nonblocking(was_nonblocking);
        holders.assign(match outcome {
            // If TCP is refused too, the program may try again.
            Ok(()) | Err(Errno::EINPROGRESS) if holders.watches.is_empty() => {
                holders
                    .fds
                    .iter()
                    .filter_map(|&fd| slots::slot(fd))
                    .for_each(|it| it.set_early_watch(None));
                Role::Fresh
            }
            Ok(()) | Err(Errno::EINPROGRESS) => Role::Plain,
            Err(error) => Role::Failed(error.0),
        });
        self.place_watches(&mut holders, Place::Kernel);
    }

    pub fn cancel_attempt(&mut self, rsocket: c_int) {
        self.end_attempt(rsocket);
        self.close_later(rsocket);
        CHANGED.notify();
    }

    pub fn abandon_attempts(&mut self, reason: &'static str) {
        let any = |state: &Self| state.attempts.values().next().map(|attempt| attempt.rsocket);
        while let Some(rsocket) = any(self) {
            self.fall_back(rsocket, Reason::Because(reason));
        }
    }

    /// Returns the next deadline.
    pub fn expire_attempts(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let first = self.attempts.values().min_by_key(|attempt| attempt.deadline)?;
            let (rsocket, peer) = (first.rsocket, first.peer);
            if first.deadline > now {
                return Some(first.deadline);
            }
            self.check_attempt(rsocket);
            if self.attempts.get(rsocket as u64).is_some() {
                if self.hosts.answers(&peer).is_none() {
                    self.hosts.note(&peer, false);
                }
                self.fall_back(
                    rsocket,
                    Reason::Because("the host did not answer over RDMA in time"),
                );
            }
        }
    }
}

fn announce_choice() {
    CHANGED.notify();
    polling::CHOSEN.fire();
}

fn is_this_host(peer: &Address) -> bool {
    use crate::os::socket;
    let probe = socket::open(peer.family(), libc::SOCK_DGRAM).map(crate::descriptors::Own);
    probe.is_ok_and(|probe| Kernel(probe.0).bind(&peer.with_port(0)).is_ok())
}
