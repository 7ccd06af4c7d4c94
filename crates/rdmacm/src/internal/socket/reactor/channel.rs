//! The event channel that the sockets share, their ids on it, and its events.
//!
//! The kernel ties a channel to the credentials of the thread that opened it, and compares them by
//! address. `setuid` gives each thread its own, so from then on only threads that descend from
//! the opener may use it.

use std::cell::Cell;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use abi::Result;
use abi::cma::{rdma_cm_event_type, rdma_port_space};
use os::heap::Shared;
use os::sync::Mutex;
use os::table::Table;

use super::id::SharedId;
use super::token::Token;
use crate::internal::cm::{self, Channel, Event, Id, RawEvent, device, explain};
use crate::internal::diagnose;

thread_local! {
    /// The serial number of the channel that this thread last tried, and whether it was admitted.
    static ADMISSION: Cell<(u32, bool)> = const { Cell::new((0, false)) };
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// `context_set` counts the changes of user, after each of which devices are opened anew.
pub fn become_worker(context_set: u32) {
    IS_WORKER.set(true);
    device::use_context_set(context_set);
}

pub struct EventChannel {
    channel: Channel,
    /// By uid, each with the source that gets its events.
    ids: Mutex<Table<(SharedId, Token)>>,
    serial: u32,
    is_lost: AtomicBool,
}

impl EventChannel {
    pub fn open() -> diagnose::Result<Shared<Self>> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let channel = Channel::open_nonblocking().map_err(explain::logged_alone)?;
        let (ids, serial) = (Mutex::default(), NEXT.fetch_add(1, Ordering::Relaxed));
        Ok(Shared::new(Self { channel, ids, serial, is_lost: AtomicBool::new(false) })?)
    }

    pub fn fd(&self) -> RawFd {
        self.channel.fd()
    }

    pub fn admits_this_thread(&self) -> bool {
        let admits = !self.channel.refuses_this_thread();
        ADMISSION.set((self.serial, admits));
        admits
    }

    /// No more events can be had from it. Returns false if that was known.
    pub fn lose(&self) -> bool {
        !self.is_lost.swap(true, Ordering::Relaxed)
    }
}

/// An id that is destroyed when this is dropped, which can take long. That rejects a request.
pub struct SocketId {
    id: SharedId,
    channel: Shared<EventChannel>,
}

impl SocketId {
    pub(super) fn create(
        channel: Shared<EventChannel>,
        owner: Token,
        port_space: rdma_port_space,
    ) -> diagnose::Result<Self> {
        let id =
            Id::create(channel.fd(), cm::fresh_uid(), port_space, cm::usual_qp_type(port_space));
        Ok(Self::new(id.map_err(explain::logged_alone)?, channel, owner)?)
    }

    fn new(id: Id, channel: Shared<EventChannel>, owner: Token) -> Result<Self> {
        let id = SharedId::new(id)?;
        channel.ids.lock().insert(id.uid(), (id.clone(), owner))?;
        Ok(Self { id, channel })
    }

    /// Makes its events go to another source.
    pub fn set_owner(&self, owner: Token) {
        if let Some(entry) = self.channel.ids.lock().get_mut(self.id.uid()) {
            entry.1 = owner;
        }
    }

    /// For commands that are given without the socket's lock.
    pub fn share(&self) -> SharedId {
        self.id.clone()
    }

    /// The process has changed user, and the id will report nothing more.
    pub fn is_lost(&self) -> bool {
        self.channel.is_lost.load(Ordering::Relaxed)
    }

    /// A software device checks credentials on each post, as the channel does on each command.
    #[inline]
    pub fn leaves_posts_to_workers(&self) -> bool {
        let (serial, admits) = ADMISSION.get();
        let admits =
            if serial == self.channel.serial { admits } else { self.channel.admits_this_thread() };
        !admits && !IS_WORKER.get()
    }
}

impl Deref for SocketId {
    type Target = SharedId;

    fn deref(&self) -> &SharedId {
        &self.id
    }
}

impl Drop for SocketId {
    fn drop(&mut self) {
        self.channel.ids.lock().remove(self.id.uid());
        self.id.destroy();
    }
}

/// What an event brings its source, once the library has done its part.
pub enum Delivery<'a> {
    /// With its private data.
    Request(SocketId, &'a [u8]),
    Event(&'a SharedId, Event<'a>),
}

/// An event on its way to a worker. Dropping a request rejects it, which can take long.
pub struct QueuedEvent {
    raw: RawEvent,
    /// None if the id has been destroyed. For a request it is the listener's.
    target: Option<(SharedId, Token)>,
    channel: Shared<EventChannel>,
    is_handled: bool,
}

impl QueuedEvent {
    /// It takes no id's lock.
    pub(super) fn fetch(channel: &Shared<EventChannel>) -> Result<Self> {
        let raw = RawEvent::fetch(channel.fd())?;
        let target = channel.ids.lock().get(raw.uid()).cloned();
        Ok(Self { raw, target, channel: channel.clone(), is_handled: false })
    }

    pub(super) fn owner(&self) -> Option<Token> {
        self.target.as_ref().map(|&(_, owner)| owner)
    }

    /// As the kernel names it.
    pub(super) fn kind(&self) -> rdma_cm_event_type {
        self.raw.kind()
    }

    pub(super) fn is_request(&self) -> bool {
        self.raw.is_request()
    }

    /// Does the library's part, which can be slow. `None` if there is nothing for the source.
    pub fn handle(&mut self) -> Option<Delivery<'_>> {
        let (id, owner) = self.target.as_ref().filter(|_| !self.is_handled)?;
        self.is_handled = true;
        if !self.raw.is_request() {
            return Some(Delivery::Event(id, id.handle_event(&self.raw)?));
        }
        let new = SocketId::new(id.admit(&self.raw).ok()?, self.channel.clone(), *owner).ok()?;
        Some(Delivery::Request(new, self.raw.decode(false).private_data()))
    }
}

impl Drop for QueuedEvent {
    fn drop(&mut self) {
        if !self.is_handled {
            self.raw.reject();
        }
    }
}
