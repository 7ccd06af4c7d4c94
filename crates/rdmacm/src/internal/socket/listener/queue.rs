//! A listener's port, and the requests that wait for room in its backlog.
//!
//! A request beyond the backlog is left unanswered until there is room, as TCP leaves a SYN.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;

use super::request::Request;
use crate::internal::socket::backlog::{Backlog, BacklogEntry, Room};
use crate::internal::socket::reactor::{Handle, SocketId, Token};

/// The kernel's default for `somaxconn`.
const MAX_BACKLOG: usize = 4096;
/// Unanswered requests: enough for the largest backlog. Each costs an id and no more.
const MAX_WAITING: usize = MAX_BACKLOG + 1;
const RELISTEN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Listener {
    /// None while its address has no device.
    id: Option<SocketId>,
    /// The process has changed user, so no more requests will come.
    is_lost: bool,
    waiting: VecDeque<Request>,
    /// Which end of `waiting` was last served.
    served_newest: bool,
    backlog: Shared<Mutex<Backlog>>,
    owner: Handle,
}

/// What a listener needs done next.
pub enum Step {
    Answer(Request),
    /// Drop the clients that have not confirmed in time.
    DropSilent,
    /// Nothing, until a change or this time.
    Wait(Option<Instant>),
}

impl Listener {
    /// It has no id yet.
    pub fn new(owner: Handle) -> Result<Self> {
        let backlog = Shared::new(Mutex::default())?;
        Ok(Self {
            id: None,
            is_lost: false,
            waiting: VecDeque::new(),
            served_newest: false,
            backlog,
            owner,
        })
    }

    /// `backlog` is the argument of `listen`.
    pub fn set_backlog(&self, backlog: c_int) {
        let backlog = usize::try_from(backlog).map_or(MAX_BACKLOG, |it| it.min(MAX_BACKLOG));
        self.backlog.lock().set_capacity(backlog + 1);
    }

    pub fn backlog(&self) -> &Mutex<Backlog> {
        &self.backlog
    }

    pub fn entry_for(&self, socket: Token) -> BacklogEntry {
        BacklogEntry::new(self.backlog.clone(), self.owner, socket)
    }

    pub fn id(&self) -> Option<&SocketId> {
        self.id.as_ref()
    }

    pub fn needs_id(&self) -> bool {
        self.id.is_none() && !self.is_lost
    }

    pub fn set_id(&mut self, id: SocketId) {
        self.id = Some(id);
    }

    pub fn take_id(&mut self) -> Option<SocketId> {
        self.id.take()
    }

    /// Whether an accept would return at once.
    pub fn is_ready(&self) -> bool {
        self.next_client() != Err(Errno::EAGAIN)
    }

    /// The socket that an accept would return.
    pub fn next_client(&self) -> Result<Token> {
        let none = if self.is_lost { Errno::EACCES } else { Errno::EAGAIN };
        self.backlog.lock().first_ready().ok_or(none)
    }

    /// Rejects the requests that wait unanswered, and gives up the id.
    fn stop(&mut self) -> Option<SocketId> {
        self.is_lost = true;
        if !self.waiting.is_empty() {
            self.owner.reactor().retire(std::mem::take(&mut self.waiting));
        }
        self.id.take()
    }

    /// Returns a request that is to be rejected.
    pub fn enqueue(&mut self, request: Request) -> Option<Request> {
        if self.is_lost {
            return Some(request);
        }
        let mut rejected = None;
        // Those that have queued behind silent clients must not keep a newcomer out.
        if self.waiting.len() >= MAX_WAITING && self.backlog.lock().silent(Instant::now()) > 0 {
            rejected = self.waiting.pop_front();
        }
        if self.waiting.len() < MAX_WAITING && self.waiting.try_reserve(1).is_ok() {
            self.waiting.push_back(request);
        } else {
            rejected = Some(request);
        }
        if let Some(request) = &rejected {
            let (id, count) = (&**request.id(), self.waiting.len());
            warning!("{id}: a request was rejected: {count} more wait for room; accept sooner");
        }
        rejected
    }

    pub fn next_step(&mut self, now: Instant) -> Step {
        if self.id.as_ref().is_some_and(SocketId::is_lost) {
            let id = self.stop();
            self.owner.reactor().retire(id);
        }
        let relisten = self.needs_id().then(|| now + RELISTEN_INTERVAL);
        if self.waiting.is_empty() {
            return Step::Wait(relisten);
        }
        let backlog = self.backlog.lock();
        let (room, has_silent) = (backlog.room(now), backlog.silent(now) > 0);
        drop(backlog);
        match room {
            Room::Free => self.next_request(has_silent).map_or(Step::Wait(relisten), Step::Answer),
            Room::HeldBySilent => Step::DropSilent,
            Room::None(time) => Step::Wait(relisten.into_iter().chain(time).min()),
        }
    }

    /// Behind silent clients there may be thousands more, so then the newest has every other turn.
    fn next_request(&mut self, has_silent: bool) -> Option<Request> {
        self.served_newest = has_silent && !self.served_newest;
        if self.served_newest { self.waiting.pop_back() } else { self.waiting.pop_front() }
    }
}
