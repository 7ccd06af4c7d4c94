//! What the rest of the library can ask of the reactor and the workers.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::Instant;

use abi::cma::rdma_port_space;
use abi::{Errno, Result};
use os::heap::{self, Lent, Shared};
use os::job::{self, Job};
use os::poll::{Epoll, EventFd};
use os::sync::{Guard, Mutex};
use os::wake::WakeFlag;
use verbs::{CompletionQueue, Context};

use super::channel::{EventChannel, SocketId};
use super::releases::Releases;
use super::spare_cqs::SpareCqs;
use super::timers::Timers;
use super::token::Token;
use super::work_queues::Lane;
use super::workers::Workers;
use crate::internal::diagnose;

pub type LentCq = Lent<CompletionQueue, &'static Reactor>;

pub struct Reactor {
    timers: Timers,
    workers: Workers,
    releases: Releases,
    spare_cqs: SpareCqs,
    /// None until the threads have started.
    channel: Mutex<Option<Shared<EventChannel>>>,
    /// Commands of threads that the channel refuses, on their way to a worker.
    delegated: Mutex<Vec<Job>>,
    epoll: Epoll,
    wakeup: Shared<EventFd>,
    /// The sources that want ticks. Under this lock a source's is only ever tried.
    ticking: Mutex<Vec<Token>>,
    /// Armed before a tick locks the sockets, so that a send is either seen by it or sees this.
    slow_tick: WakeFlag,
}

impl Reactor {
    pub fn new() -> Result<Self> {
        let (timers, epoll, wakeup) =
            (Timers::new()?, Epoll::new()?, Shared::new(EventFd::new()?)?);
        let reactor = Self {
            timers,
            workers: Workers::new(wakeup.clone()),
            releases: Releases::default(),
            spare_cqs: SpareCqs::default(),
            channel: Mutex::default(),
            delegated: Mutex::default(),
            epoll,
            wakeup,
            ticking: Mutex::default(),
            slow_tick: WakeFlag::default(),
        };
        reactor.watch_always(reactor.timers.fd(), Token::TIMERS)?;
        reactor.watch_always(reactor.wakeup.fd(), Token::WAKEUP)?;
        Ok(reactor)
    }

    /// Runs `call`, which gives the connection manager commands, on a thread that may give them:
    /// this one if it can, and otherwise a worker. Hold no lock.
    pub fn command<R: Send>(&self, call: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        if self.channel()?.admits_this_thread() {
            return call();
        }
        job::delegate(call, |job| {
            heap::push(&mut self.delegated.lock(), job)?;
            self.wakeup.set();
            Ok(())
        })
    }

    /// Has a worker drop `value`, whose destructor calls the device or the connection manager.
    pub fn retire<T: Send + 'static>(&'static self, value: T) {
        let release = self.releases.begin();
        if let Ok(job) = heap::boxed(move || drop((value, release))) {
            self.workers.submit(job, Lane::Release);
        }
    }

    /// A CQ with a channel of its own, to be dropped after its QP. Both can be slow.
    pub fn lend_cq(&'static self, context: &Context, entries: u32) -> Result<LentCq> {
        let spare = self.spare_cqs.take(context, entries);
        let cq = spare.map_or_else(|| CompletionQueue::new(context, entries), Ok)?;
        Ok(Lent::new(cq, self, Self::take_back_cq))
    }

    fn take_back_cq(&self, cq: CompletionQueue) {
        let _ = self.epoll.control(libc::EPOLL_CTL_DEL, cq.fd(), 0, 0);
        self.spare_cqs.keep(cq, &self.timers);
    }

    /// Repeats a `call` that lacks what retired values may still hold, once they are dropped.
    pub fn retrying<R, E: Copy + Into<Errno>>(
        &self,
        mut call: impl FnMut() -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let is_lack = |error: Errno| error.is_shortage() || error == Errno::EADDRINUSE;
        let finished = self.releases.finished();
        let result = call();
        if !result.as_ref().is_err_and(|&error| is_lack(error.into())) {
            return result;
        }
        let has_released = self.releases.await_begun(finished);
        let had_spares = !self.spare_cqs.take_all().is_empty();
        if has_released || had_spares { call() } else { result }
    }

    pub(super) fn spare_cqs(&self) -> &SpareCqs {
        &self.spare_cqs
    }

    pub(super) fn timers(&self) -> &Timers {
        &self.timers
    }

    pub(super) fn workers(&self) -> &Workers {
        &self.workers
    }

    pub(super) fn epoll(&self) -> &Epoll {
        &self.epoll
    }

    pub(super) fn ticking(&self) -> Guard<'_, Vec<Token>> {
        self.ticking.lock()
    }

    pub(super) fn slow_tick(&self) -> &WakeFlag {
        &self.slow_tick
    }

    pub(super) fn channel_slot(&self) -> Guard<'_, Option<Shared<EventChannel>>> {
        self.channel.lock()
    }

    pub(super) fn channel(&self) -> Result<Shared<EventChannel>> {
        self.channel.lock().clone().ok_or(Errno::ENODEV)
    }

    /// Clears the wake-up, and returns the commands that other threads have left.
    pub(super) fn take_delegated(&self) -> Vec<Job> {
        self.wakeup.clear();
        std::mem::take(&mut *self.delegated.lock())
    }

    pub(super) fn watch_always(&self, fd: RawFd, token: Token) -> Result<()> {
        self.epoll.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN as u32, token.pack(0))
    }
}

/// The reactor, on behalf of one source.
#[derive(Clone, Copy)]
pub struct Handle {
    reactor: &'static Reactor,
    token: Token,
}

impl Handle {
    /// For a source that is about to be made.
    pub fn new(reactor: &'static Reactor) -> Self {
        Self { reactor, token: Token::fresh() }
    }

    pub fn reactor(self) -> &'static Reactor {
        self.reactor
    }

    pub fn token(self) -> Token {
        self.token
    }

    /// Has a worker run the source. It cannot fail.
    pub fn schedule(self, lane: Lane) {
        self.reactor.workers.schedule(self.token, lane);
    }

    /// Has a worker run the source at `to`, and no longer at `from`. It cannot fail.
    pub fn move_timer(self, from: Option<Instant>, to: Option<Instant>) {
        self.reactor.timers.replace(self.token, from, to);
    }

    /// An id whose events come to this source. For a worker, or within [`Reactor::command`].
    pub fn create_id(self, port_space: rdma_port_space) -> diagnose::Result<SocketId> {
        SocketId::create(self.reactor.channel()?, self.token, port_space)
    }

    /// Tells the source once when `fd` is readable, by the number `index`.
    pub fn watch(self, fd: RawFd, index: u16) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, index)
    }

    pub fn watch_again(self, fd: RawFd, index: u16) -> Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, index)
    }

    fn control(self, operation: c_int, fd: RawFd, index: u16) -> Result<()> {
        let events = (libc::EPOLLIN | libc::EPOLLONESHOT) as u32;
        self.reactor.epoll.control(operation, fd, events, self.token.pack(index))
    }

    /// Tells the source of each event on a completion channel, unless a thread that sleeps in an
    /// epoll set which had the channel earlier is woken for it.
    pub fn listen_to(self, channel: RawFd) -> Result<()> {
        self.reactor.epoll.add_exclusive(channel, self.token.pack(0))
    }

    pub fn stop_listening_to(self, channel: RawFd) {
        let _ = self.reactor.epoll.control(libc::EPOLL_CTL_DEL, channel, 0, 0);
    }

    /// Has the reactor tick for the source until that wants no more.
    pub fn start_ticks(self) -> Result<()> {
        let mut ticking = self.reactor.ticking();
        heap::push(&mut ticking, self.token)?;
        let is_first = ticking.len() == 1;
        drop(ticking);
        // It may have bytes that were kept back for merging.
        if self.reactor.slow_tick.take() || is_first {
            self.reactor.wakeup.set();
        }
        Ok(())
    }

    /// Makes the next tick a fast one, and wakes the reactor if it sleeps for a slow one.
    /// Hold the source's lock.
    #[inline]
    pub fn request_fast_tick(self) {
        if self.reactor.slow_tick.take() {
            self.reactor.wakeup.set();
        }
    }

    /// As [`Self::request_fast_tick`], on the reactor's thread.
    pub fn keep_fast_tick(self) {
        self.reactor.slow_tick.disarm();
    }
}
