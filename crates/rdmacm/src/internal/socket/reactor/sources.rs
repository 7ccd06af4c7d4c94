//! What the reactor and the workers serve.

use std::time::{Duration, Instant};

use abi::Result;
use os::heap::{self, Shared};
use os::sync::Mutex;
use os::table::Table;

use super::handle::{Handle, Reactor};
use super::token::Token;
use super::work_queues::Lane;
use super::workers::{Dispatch, Inbox};

/// How long the reactor waits for a source's lock.
#[derive(Clone, Copy)]
pub enum LockWait {
    No,
    /// Without sleeping on it, which would make the holder's unlock a system call.
    Yielding(Duration),
    Forever,
}

/// All but [`Self::run`] are called on the reactor's thread, and must not be slow.
pub trait Source: Send + Sync + 'static {
    fn handle(&self) -> Handle;

    /// The descriptor that it knows by `index` is readable. Returns false if it stayed locked.
    fn on_readable(&self, index: u16, wait: LockWait) -> bool;

    /// Returns whether the source wants more ticks, or `None` if it is locked.
    fn on_tick(&self) -> Option<bool>;

    /// One of its ids is connected, or was. The event itself follows through [`Self::run`].
    fn on_peer_confirmed(&self);

    /// For one worker at a time: handles the events in order, then whatever else is due.
    fn run(&self, inbox: Inbox);
}

/// Keeps each source alive until it is removed.
pub struct Sources<S> {
    reactor: Reactor,
    table: Mutex<Table<Shared<S>>>,
}

impl<S> Sources<S> {
    pub fn new() -> Result<Self> {
        Ok(Self { reactor: Reactor::new()?, table: Mutex::default() })
    }

    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    /// Also reserves what scheduling it and setting its timer need.
    pub fn insert(&self, token: Token, source: &Shared<S>) -> Result<()> {
        let mut table = self.table.lock();
        // The reactor has a timer too.
        self.reactor.timers().make_room_for(table.count() + 2)?;
        self.reactor.workers().add_source(token)?;
        let inserted = table.insert(token.key(), source.clone());
        if inserted.is_err() {
            self.reactor.workers().remove_source(token);
        }
        inserted.map(drop)
    }

    pub fn remove(&self, token: Token) {
        self.table.lock().remove(token.key());
        self.reactor.workers().remove_source(token);
    }

    pub fn find(&self, token: Token) -> Option<Shared<S>> {
        self.table.lock().get(token.key()).cloned()
    }

    /// None, if the table or the memory cannot be had by `deadline`.
    pub fn all(&self, deadline: Instant) -> Option<Vec<Shared<S>>> {
        heap::collect(self.table.lock_until(deadline)?.values().cloned()).ok()
    }
}

impl<S: Source> Sources<S> {
    pub(super) fn schedule_all(&self) {
        for source in self.table.lock().values() {
            source.handle().schedule(Lane::Events);
        }
    }
}

impl<S: Source> Dispatch for Sources<S> {
    fn run(&self, token: Token, inbox: Inbox) {
        if let Some(source) = self.find(token) {
            source.run(inbox);
        }
    }
}
