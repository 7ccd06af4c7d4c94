//! The event channel that the sockets share, and their ids on it.
//!
//! The kernel ties a channel to the credentials of the thread that opened it, and compares them by
//! address. `setuid` gives each thread its own, so from then on only threads that descend from
//! the opener may use it.

use std::cell::Cell;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::cm::channel::{self, Channel};
use crate::cm::event::{Event, Pending};
use crate::cm::id::{Id, usual_qp_type};
use crate::memory::Cookie;
use abi::cma::rdma_port_space;
use abi::{Errno, Result};
use os::fd;
use os::heap::Shared;

thread_local! {
    /// The serial number of the channel that this thread last tried, and whether it was admitted.
    static VERDICT: Cell<(u32, bool)> = const { Cell::new((0, false)) };
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn become_worker() {
    IS_WORKER.set(true);
}

pub struct EventChannel {
    channel: Channel,
    serial: u32,
    is_lost: AtomicBool,
}

impl EventChannel {
    pub(super) fn open() -> Result<Shared<Self>> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let channel = channel::open()?;
        fd::set_nonblocking(channel.handle().fd())?;
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        Shared::new(Self { channel, serial, is_lost: AtomicBool::new(false) })
    }

    pub(super) fn fd(&self) -> RawFd {
        self.channel.handle().fd()
    }

    pub(super) fn admits_this_thread(&self) -> bool {
        let admits = !self.channel.handle().refuses_this_thread();
        VERDICT.set((self.serial, admits));
        admits
    }

    /// No more events can be had from it. Returns false if that was known.
    pub(super) fn lose(&self) -> bool {
        !self.is_lost.swap(true, Ordering::Relaxed)
    }
}

/// An event on its way to a worker.
pub struct CmEvent {
    pub(super) pending: Pending,
    channel: Shared<EventChannel>,
}

impl CmEvent {
    pub(super) fn fetch(channel: &Shared<EventChannel>) -> Result<Self> {
        Ok(Self { pending: Pending::fetch(channel.fd())?, channel: channel.clone() })
    }

    /// Does the library's part of the event, and shows it to `receive`, with a request's new id.
    pub fn deliver(mut self, receive: impl FnOnce(&Event, Option<SocketId>)) {
        if let Some(event) = self.pending.interpret() {
            let own = |_| SocketId { id: event.id.clone(), channel: self.channel.clone() };
            receive(&event, event.listener().map(own));
        }
    }
}

/// An id that is destroyed when this is dropped, which can take long. That rejects a request.
pub struct SocketId {
    id: Shared<Id>,
    channel: Shared<EventChannel>,
}

impl SocketId {
    pub(super) fn create(
        channel: Shared<EventChannel>,
        context: Cookie,
        ps: rdma_port_space,
    ) -> Result<Self> {
        let id = Id::create(Some(channel.channel.handle()), context, ps, usual_qp_type(ps))?;
        Ok(Self { id, channel })
    }

    /// For commands that are given without the socket's lock. They fail once the id is destroyed.
    pub fn share(&self) -> Shared<Id> {
        self.id.clone()
    }

    pub fn is(&self, other: &Id) -> bool {
        self.id.uid() == other.uid()
    }

    /// The process has changed user, and the id will report nothing more.
    pub fn is_lost(&self) -> bool {
        self.channel.is_lost.load(Ordering::Relaxed)
    }

    /// A software device checks credentials on each post, as the channel does on each command.
    #[inline]
    pub fn leaves_posts_to_workers(&self) -> bool {
        let (serial, admits) = VERDICT.get();
        let admits =
            if serial == self.channel.serial { admits } else { self.channel.admits_this_thread() };
        !admits && !IS_WORKER.get()
    }
}

impl Deref for SocketId {
    type Target = Id;

    fn deref(&self) -> &Id {
        &self.id
    }
}

impl Drop for SocketId {
    fn drop(&mut self) {
        if self.id.abandon() == Err(Errno::EACCES) {
            self.id.disown();
        }
    }
}
