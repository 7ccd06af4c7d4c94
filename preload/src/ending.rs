//! What becomes of connections when their owner exits, calls `exec` or changes its credentials.
//!
//! The keeper does the work of ending. Programs exit from signal handlers, which may have
//! interrupted the holder of any lock, so the thread that exits takes none.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::{Duration, Instant};

use crate::anchor::Label;
use crate::connection::Connection;
use crate::os::{self, events, process, socket, threads};
use crate::slots::{self, CALLER, Caller, Role};
use crate::state::{self, CHANGED, State};
use crate::{config, sharing};
use sys::exit::flush_streams;
use sys::log::warning;
use sys::{cancel, fd::Fd, heap};

/// While the process ends, the keeper reports this often. One that has stopped is given up on.
const REPORT_EVERY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(6);
/// For an exit that has interrupted an rsocket call, which may hold a lock that the keeper needs.
const HANDLERS_PATIENCE: Duration = Duration::from_secs(1);
/// How long the end waits for an idle connection that no other process has taken up.
const LINGER: Duration = Duration::from_secs(10);

/// The keeper's, if this process has one.
pub static ALARM: AtomicI32 = AtomicI32::new(-1);
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static MAIN_HAS_LEFT: AtomicBool = AtomicBool::new(false);
static REPORTS: AtomicU32 = AtomicU32::new(0);
static MAY_END: AtomicBool = AtomicBool::new(false);

pub fn forget_parent() {
    ALARM.store(-1, SeqCst);
    [&IS_ENDING, &MAY_END, &MAIN_HAS_LEFT].into_iter().for_each(|flag| flag.store(false, SeqCst));
}

fn owns_rdma() -> bool {
    ALARM.load(SeqCst) >= 0 && slots::is_program() && slots::is_owner()
}

fn is_single_threaded() -> bool {
    threads::of_program() == Some(1)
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
    fn let_go(&mut self) {
        self.answer_claims();
        while let Some(fd) = self.listeners.first().and_then(|it| it.holders.fds.first().copied()) {
            self.close_listener(fd);
        }
        let is_alone = self.connections.values().next().is_some() && is_single_threaded();
        for rsocket in self.rsockets() {
            let Some(connection) = self.connections.get(rsocket as u64) else { continue };
            // Other threads would see their calls fail, and complain. librdmacm ends theirs last.
            if is_alone || self.may_be_shared(connection) {
                self.close_connection(rsocket);
            }
        }
        let Some(null) =
            self.has_relay().then(|| Fd::open(c"/dev/null", libc::O_RDWR).ok()).flatten()
        else {
            return;
        };
        for fd in open_descriptors().filter(|&fd| fd != null.raw()) {
            let is_relayed = || slots::get(fd) == Role::Plain && Label::of(fd).is_some();
            if is_alone || is_relayed() {
                let _ = os::replace(fd, null.raw());
            }
        }
    }

    /// Whether a relay has yet to send something, or serves another process.
    fn is_needed(&self, connection: &Connection) -> bool {
        let relay = connection.relay.as_ref();
        relay.is_some_and(|relay| self.may_be_shared(connection) || relay.has_unsent())
    }

    /// For the keeper, once the process is ending. Says whether it may.
    pub fn wind_down(&mut self, now: Instant) -> Option<bool> {
        IS_ENDING.load(SeqCst).then_some(())?;
        if self.ending_since.is_none() {
            self.let_go();
        }
        let since = *self.ending_since.get_or_insert(now);
        let limit = config::number(c"RS_LINGER_MS").map(|it| Duration::from_millis(it as u64));
        let mut may_end = true;
        for rsocket in self.rsockets() {
            let Some(connection) = self.connections.get(rsocket as u64) else { continue };
            let Some(relay) = &connection.relay else { continue };
            if self.is_needed(connection) {
                let limit = limit.or((!sharing::is_wanted(connection.label)).then_some(LINGER));
                may_end &= limit.is_some_and(|limit| now - relay.active.max(since) >= limit);
            } else {
                self.end_connection(rsocket);
            }
        }
        Some(may_end)
    }

    /// Whether `exec` would cut a connection that is still in use.
    fn must_outlive_exec(&mut self) -> bool {
        self.answer_claims();
        let in_use = |it: &Connection| {
            it.relay
                .as_ref()
                .is_some_and(|relay| sharing::is_wanted(it.label) || relay.has_unsent())
        };
        self.connections.values().any(in_use) || !self.inheritable_relays().is_empty()
    }
}

/// For the keeper, when it has closed what [`State::wind_down`] left. Says when to report again.
pub fn report(may_end: bool) -> Instant {
    if may_end && !MAY_END.load(SeqCst) {
        REPORTS.fetch_add(1, SeqCst);
        socket::end_streams(true);
    }
    MAY_END.store(may_end, SeqCst);
    REPORTS.fetch_add(1, SeqCst);
    if may_end {
        CHANGED.notify();
    }
    Instant::now() + REPORT_EVERY
}

fn begin() {
    IS_ENDING.store(true, SeqCst);
    cancel::with_cancel_disabled(|| events::give(ALARM.load(SeqCst), 1));
}

fn await_keeper() {
    let patience = if slots::caller() == Caller::Rsocket { HANDLERS_PATIENCE } else { PATIENCE };
    let (mut reports, mut deadline) = (REPORTS.load(SeqCst), Instant::now() + patience);
    loop {
        let ticket = CHANGED.listen();
        if reports != REPORTS.load(SeqCst) {
            (reports, deadline) = (REPORTS.load(SeqCst), Instant::now() + patience);
        }
        if MAY_END.load(SeqCst) || Instant::now() >= deadline {
            return;
        }
        // The inner shield finds cancellation off, and so keeps it off in the wait.
        let _ = cancel::never(|| CHANGED.wait(ticket, Some(deadline)));
    }
}

pub fn before_exit(is_orderly: bool) {
    if owns_rdma() {
        // A stream may be on a relayed connection, and `exit` would flush it too late.
        if is_orderly {
            flush_streams();
        }
        begin();
        await_keeper();
    }
}

pub fn before_thread_exit() {
    if process::is_main_thread() {
        MAIN_HAS_LEFT.store(true, SeqCst);
        if owns_rdma() {
            state::inside(exit_with_last_thread);
        }
    }
}

/// A process whose main thread has left ends with its last thread, and ours must not count.
pub fn exit_with_last_thread() {
    extern "C" fn watch(_: *mut c_void) -> *mut c_void {
        loop {
            std::thread::sleep(REPORT_EVERY);
            if process::main_thread_is_gone() && is_single_threaded() {
                // The exit handlers are the program's.
                CALLER.set(Caller::Program);
                std::process::exit(0)
            }
        }
    }
    if MAIN_HAS_LEFT.swap(false, SeqCst) {
        let _ = threads::spawn(c"rspreload", watch);
    }
}

/// `daemon` ends the parent without us. So we fork first, and it is our child that calls it.
pub fn before_daemon() {
    if owns_rdma() && process::fork().is_ok_and(|child| child != 0) {
        before_exit(false);
        process::end_like(0);
    }
}

/// RDMA connections do not outlive `exec`. So the process stays behind to relay those that are
/// still in use, and returns in a child, which takes its place.
pub fn before_exec() {
    sharing::before_new_program();
    if !owns_rdma() || !state::with(State::must_outlive_exec) {
        return;
    }
    if !state::inside(is_single_threaded) {
        return warning!("exec in a process with threads resets its RDMA connections");
    }
    let _blocked = process::Signals::all().block();
    if let Ok(child @ 1..) = process::fork_successor() {
        begin();
        let status = process::stand_in_for(child);
        await_keeper();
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
