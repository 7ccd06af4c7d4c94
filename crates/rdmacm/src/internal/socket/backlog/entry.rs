//! The place of a server's socket in its listener's backlog.

use std::time::Instant;

use abi::Result;
use os::heap::Shared;
use os::sync::Mutex;

use super::requests::Backlog;
use crate::internal::socket::reactor::{Handle, Lane, Token};

/// Its methods take no socket's lock.
#[derive(Clone)]
pub struct BacklogEntry {
    backlog: Shared<Mutex<Backlog>>,
    listener: Handle,
    token: Token,
}

impl BacklogEntry {
    pub fn new(backlog: Shared<Mutex<Backlog>>, listener: Handle, token: Token) -> Self {
        Self { backlog, listener, token }
    }

    pub fn backlog(&self) -> &Mutex<Backlog> {
        &self.backlog
    }

    /// The request is being answered.
    pub fn begin(&self) -> Result<()> {
        self.backlog.lock().begin(self.token)
    }

    /// The reply is about to leave.
    pub fn answer(&self) {
        self.backlog.lock().answer(self.token, Instant::now());
    }

    /// The client is connected, or was.
    pub fn confirm(&self) {
        if self.backlog.lock().confirm(self.token, Instant::now()) {
            self.schedule_listener();
        }
    }

    /// Leaves the backlog if the client has not confirmed. Says whether it did.
    pub fn withdraw(&self) -> bool {
        let has_left = self.backlog.lock().withdraw(self.token);
        if has_left {
            self.schedule_listener();
        }
        has_left
    }

    /// Has the listener look for room, and for a client that is ready.
    pub fn schedule_listener(&self) {
        self.listener.schedule(Lane::Events);
    }
}
