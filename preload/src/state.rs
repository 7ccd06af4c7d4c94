//! Everything that changes under the one lock, and what `fork` does to it.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::connecting::{Attempt, Hosts};
use crate::connection::Connection;
use crate::keeper::Keeper;
use crate::listener::Listener;
use crate::os::process::{Blocked, Signals};
use crate::os::socket::Rdma;
use crate::os::{self, quietly};
use crate::sets::Set;
use crate::slots::{self, CALLER, Caller, Role};
use abi::{Errno, Result};
use sys::cancel;
use sys::sync::{Guard, Mutex, Notifier};
use sys::table::Table;

#[derive(Default)]
pub struct State {
    pub keeper: Option<Keeper>,
    /// Both by rsocket.
    pub attempts: Table<Attempt>,
    pub connections: Table<Connection>,
    pub listeners: Vec<Listener>,
    pub sets: Vec<Set>,
    pub hosts: Hosts,
    /// Which kind of client the latest `accept` looked for first.
    pub prefers_tcp: bool,
    /// Counts anchors.
    pub serial: u16,
    /// When to try again for claims that found no descriptor free.
    pub claims_due: Option<Instant>,
    /// How often this process has forked.
    pub forks: u64,
    /// The kernel refuses RDMA calls on files that were opened under other credentials.
    pub changed_credentials: bool,
    /// When the keeper learnt that the process is ending.
    pub ending_since: Option<Instant>,
    /// Rsockets to close once the lock is free, since closing may wait for the peer.
    pub closing: Vec<c_int>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
/// Wakes threads that are blocked in `accept` or `connect`, or wait for the process to end.
pub static CHANGED: LazyLock<Notifier> = LazyLock::new(Notifier::default);

/// While it lives, this thread runs no handler and its calls pass through our exports.
struct Inside {
    caller: Caller,
    _signals: Blocked,
}

impl Inside {
    fn enter(caller: Caller) -> Self {
        let signals = Signals::all().block();
        Self { caller: CALLER.replace(caller), _signals: signals }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        CALLER.set(self.caller);
    }
}

/// Runs `body` as librdmacm's caller: undisturbed, and leaving errno as it was.
pub fn inside<R>(body: impl FnOnce() -> R) -> R {
    quietly(|| {
        cancel::with_cancel_disabled(|| {
            let _inside = Inside::enter(Caller::Library);
            body()
        })
    })
}

/// Runs `body` with the lock. It must not wait for anything slow.
pub fn with<R>(body: impl FnOnce(&mut State) -> R) -> R {
    inside(|| {
        let mut state = STATE.lock();
        let result = body(&mut state);
        let closing = mem::take(&mut state.closing);

        drop(state);
        closing.into_iter().for_each(|rsocket| Rdma(rsocket).close());

        result
    })
}

/// Repeats `attempt` while it says EAGAIN, sleeping as a blocking socket call does.
pub fn wait_for<R>(deadline: Option<Instant>, mut attempt: impl FnMut() -> Result<R>) -> Result<R> {
    loop {
        let ticket = CHANGED.listen();
        match attempt() {
            Err(Errno::EAGAIN) => {}
            result => return result,
        }
        match quietly(|| cancel::with_cancel_disabled(|| CHANGED.wait(ticket, deadline))) {
            Err(Errno::ETIMEDOUT) => return Err(Errno::EAGAIN),
            woken => woken?,
        }
    }
}

impl State {
    pub fn close_later(&mut self, rsocket: c_int) {
        if sys::heap::push(&mut self.closing, rsocket).is_err() {
            Rdma(rsocket).close();
        }
    }
}

/// The lock, as it is held across a fork.
type Held = ManuallyDrop<(Guard<'static, State>, Inside)>;

thread_local! {
    static FORKING: Cell<Option<Held>> = const { Cell::new(None) };
}

pub extern "C" fn count_fork() {
    slots::FORKS.fetch_add(1, SeqCst);
}

pub extern "C" fn before_fork() {
    let inside = Inside::enter(Caller::Library);
    let mut state = STATE.lock();
    quietly(|| cancel::with_cancel_disabled(|| state.abandon_attempts("the process forked")));
    state.forks += 1;
    CALLER.set(Caller::Fork);
    FORKING.set(Some(ManuallyDrop::new((state, inside))));
}

pub extern "C" fn after_fork_in_parent() {
    let Some(held) = FORKING.take() else { return };
    let (state, _inside) = ManuallyDrop::into_inner(held);
    // Clients that wait may now be another process's to accept.
    if let Some(keeper) = state.keeper.filter(|_| !state.listeners.is_empty()) {
        quietly(|| cancel::with_cancel_disabled(|| keeper.wake()));
    }
    drop(state);
}

/// The child has no RDMA side. It keeps its listeners, to serve them if it comes to that.
pub extern "C" fn after_fork_in_child() {
    slots::take_ownership();
    let Some(held) = FORKING.take() else { return };
    let (mut parent, _inside) = ManuallyDrop::into_inner(held);
    let mut listeners = mem::take(&mut parent.listeners);
    listeners.iter_mut().for_each(Listener::forget_parent);
    let is_kept = |fd| listeners.iter().any(|listener| listener.mailbox.contains(&fd));
    for (fd, role) in slots::all() {
        let role = match role {
            // These would keep the parent's RDMA ports bound after its death.
            Role::Hidden if !is_kept(fd) => {
                quietly(|| cancel::with_cancel_disabled(|| os::close(fd)));
                Role::Plain
            }
            Role::Direct(_) => {
                slots::slot(fd).inspect(|it| it.brokers_user.store(crate::broker::user(), SeqCst));
                Role::Inherited
            }
            Role::Set(_) | Role::ListenerSet => Role::InheritedSet,
            role => role,
        };
        slots::change(fd, role);
        slots::slot(fd).inspect(|slot| slot.users.store(0, SeqCst));
    }
    crate::polling::forget_sleepers();
    crate::ending::forget_parent();
    // Dropping the rest would close descriptors a second time.
    let child = State { listeners, forks: parent.forks, ..State::default() };
    mem::forget(mem::replace(&mut *parent, child));
    drop(parent);
}
