//! What becomes of connections when their owner exits, calls `exec` or changes its credentials.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use crate::anchor::Label;
use crate::os::{self, process};
use crate::slots::{self, Caller, Role};
use crate::state::{self, CHANGED, State};
use crate::sys::log::warning;
use crate::sys::{fd::Fd, heap};
use crate::{config, sharing};

/// The keeper, and librdmacm's service thread.
const OUR_THREADS: usize = 2;

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static CLOSERS: AtomicU32 = AtomicU32::new(0);

pub fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

/// A thread that is closing rsockets, which the end of the process must not cut short.
pub struct Closer(());

impl Closer {
    pub fn begin() -> Self {
        CLOSERS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        CLOSERS.fetch_sub(1, SeqCst);
        if has_begun() {
            CHANGED.notify();
        }
    }
}

/// In a forked child.
pub fn forget_closers() {
    CLOSERS.store(0, SeqCst);
    HAS_BEGUN.store(false, SeqCst);
}

fn owns_rdma() -> bool {
    slots::in_use()
        && matches!(slots::caller(), Caller::Program | Caller::Poll)
        && slots::is_owner()
        && state::with(|state| state.keeper.is_some())
}

fn is_single_threaded() -> bool {
    process::status_figure("Threads:").is_some_and(|threads| threads <= 1 + OUR_THREADS)
}

/// The program's open descriptors.
fn open_descriptors() -> impl Iterator<Item = c_int> {
    let end = process::status_figure("FDSize:").unwrap_or(libc::FD_SETSIZE) as c_int;
    (0..end).filter(|&fd| slots::get(fd) != Role::Hidden && os::fcntl(fd, libc::F_GETFD, 0).is_ok())
}

impl State {
    fn rsockets(&self) -> Vec<c_int> {
        heap::collect(self.connections.values().map(|it| it.label.rsocket())).unwrap_or_default()
    }

    fn has_relay(&self) -> bool {
        self.connections.values().any(|connection| connection.relay.is_some())
    }

    /// The relayed connections that a new program would inherit.
    pub fn inheritable_relays(&self) -> Vec<c_int> {
        let labels = self.has_relay().then(open_descriptors).into_iter().flatten();
        let labels = labels.filter(|&fd| os::survives_exec(fd)).filter_map(Label::of);
        let ours = labels.filter(|&label| {
            self.connections.get(label.rsocket() as u64).is_some_and(|it| it.label == label)
        });
        heap::collect(ours.map(|label| label.rsocket())).unwrap_or_default()
    }

    /// Lets go of all that the program holds, as the kernel is about to. Others can then see
    /// the end of a pipe, bind a port, or be the last holder of an anchor while we still relay.
    fn let_go(&mut self, closes_direct: bool) {
        self.answer_claims();
        while let Some(fd) = self.listeners.first().and_then(|it| it.holders.fds.first().copied()) {
            self.close_listener(fd);
        }
        for rsocket in self.rsockets() {
            let Some(connection) = self.connections.get(rsocket as u64) else { continue };
            if closes_direct || self.may_be_shared(connection) {
                self.close_connection(rsocket);
            }
        }
        let Some(null) =
            self.has_relay().then(|| Fd::open(c"/dev/null", libc::O_RDWR).ok()).flatten()
        else {
            return;
        };
        let is_alone = is_single_threaded();
        for fd in open_descriptors().filter(|&fd| fd != null.raw()) {
            let is_relayed = || slots::get(fd) == Role::Plain && Label::of(fd).is_some();
            if is_alone || is_relayed() {
                let _ = os::replace(fd, null.raw());
            }
        }
    }

    /// When a relay that still has work last moved a byte.
    fn last_needed(&mut self) -> Option<Instant> {
        for rsocket in self.rsockets() {
            let connection = self.connections.get(rsocket as u64)?;
            let is_drained = connection.relay.as_ref().is_some_and(|relay| !relay.has_unsent());
            if is_drained && !self.may_be_shared(connection) {
                self.end_connection(rsocket);
            }
        }
        self.connections.values().filter_map(|it| Some(it.relay.as_ref()?.active)).max()
    }
}

/// Returns once the relays have ended, or have all been idle for too long.
fn finish_relays() {
    HAS_BEGUN.store(true, SeqCst);
    let (began, idle) = (Instant::now(), config::duration(c"RS_LINGER_MS", 10_000));
    loop {
        let ticket = CHANGED.listen();
        let active = state::with(State::last_needed);
        let deadline = active.map_or(began, |active| active.max(began)) + idle;
        if (active.is_none() && CLOSERS.load(SeqCst) == 0) || Instant::now() >= deadline {
            return;
        }
        let _ = crate::sys::cancel::shielded(|| CHANGED.wait(ticket, Some(deadline)));
    }
}

/// `exit` goes on to librdmacm's own flush and to stdio's, and `_exit` to neither.
pub fn before_exit(is_orderly: bool) {
    if !owns_rdma() {
        return;
    }
    let may_relay = |state: &mut State| {
        state.has_relay() || state.connections.values().any(|it| state.may_be_shared(it))
    };
    if is_orderly && state::with(may_relay) {
        process::flush_streams();
    }
    state::with(|state| state.let_go(!is_orderly));
    finish_relays();
}

/// RDMA connections do not outlive `exec`. So the process stays behind to relay those that the
/// new program inherits, and returns in a child, which takes its place.
pub fn before_exec() {
    sharing::before_new_program();
    if !owns_rdma() || state::with(|state| state.inheritable_relays().is_empty()) {
        return;
    }
    if !state::inside(is_single_threaded) {
        return warning!("exec in a process with threads resets its RDMA connections");
    }
    let _blocked = process::Signals::all().block();
    if let Ok(child @ 1..) = process::fork_successor() {
        state::with(|state| state.let_go(true));
        let status = process::stand_in_for(child);
        finish_relays();
        process::end_like(status);
    }
}

/// The kernel is about to refuse every call on the RDMA files that this process has open.
pub fn before_new_credentials() {
    if owns_rdma() {
        state::with(|state| {
            if !std::mem::replace(&mut state.changed_credentials, true) {
                warning!("the process changes its credentials after using RDMA; now using TCP");
            }
            state.abandon_attempts("the process changed its credentials");
            let keeper = state.keeper;
            state.listeners.iter_mut().for_each(|listener| listener.drop_port(keeper));
        });
    }
}
