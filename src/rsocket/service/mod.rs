//! What keeps every socket going while the program is elsewhere.
//!
//! One thread, the reactor, takes in completions and wakes readers, and waits for nothing else.
//! Whatever can be slow is done by workers, which hold no socket's lock meanwhile.

mod channel;
mod reactor;
mod releases;
mod timers;
mod workers;

pub use channel::{CmEvent, SocketId};
pub use workers::{Lane, Turn};

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use super::config::Config;
use super::socket::Socket;
use super::stream::Hosts;
use super::wait::Waker;
use crate::cm::id::Id;
use crate::memory::Cookie;
use crate::verbs;
use abi::cma::rdma_port_space;
use abi::{Errno, Result};
use channel::EventChannel;
use os::fork::PerProcess;
use os::heap::{self, Shared};
use os::poll::{Epoll, EventFd};
use os::sync::Mutex;
use os::table::Table;
use os::thread::{self, Job};
use releases::Releases;
use timers::Timers;
use workers::Workers;

static SERVICE: PerProcess<Service> = PerProcess::new();

/// Names a socket for as long as the process lives, unlike its descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(usize);

impl Token {
    const CHANNEL: Self = Self(0);
    const TIMERS: Self = Self(1);
    const BELL: Self = Self(2);

    pub fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(3);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    fn key(self) -> u64 {
        self.0 as u64
    }

    /// Makes the id's events come to this socket.
    pub fn claim(self, id: &Id) {
        id.public.context().set(Cookie(self.0).as_ptr());
    }
}

pub struct Service {
    pub config: Config,
    /// Kept for the next wait, to spare it two system calls.
    pub spare_wakers: Mutex<Vec<Shared<Waker>>>,
    pub timers: Timers,
    pub hosts: Hosts,
    pub is_exiting: AtomicBool,
    /// Also those that await an accept, or finish after their close.
    sockets: Mutex<Table<Shared<Socket>>>,
    workers: Workers,
    releases: Releases,
    /// None until the threads have started.
    channel: Mutex<Option<Shared<EventChannel>>>,
    /// Commands of threads that the channel refuses, on their way to a worker.
    delegated: Mutex<Vec<Job>>,
    epoll: Epoll,
    /// Wakes the reactor.
    bell: EventFd,
    /// Set before a tick locks the sockets, so that a send is either seen by it or sees this.
    ticks_slowly: AtomicBool,
}

impl Service {
    pub fn existing() -> Option<&'static Self> {
        SERVICE.existing()
    }

    pub fn running() -> Result<&'static Self> {
        let service = SERVICE.get_or_make(Self::new)?;
        let mut channel = service.channel.lock();
        if channel.is_none() {
            verbs::fork::protect_queues();
            let opened = service.open_channel(false)?;
            thread::spawn(c"rsocket", || reactor::run(service))?;
            *channel = Some(opened);
        }
        Ok(service)
    }

    fn new() -> Result<Self> {
        let service = Self {
            config: Config::read()?,
            spare_wakers: Mutex::new(heap::collect([Waker::new()?])?),
            timers: Timers::new()?,
            hosts: Hosts::default(),
            is_exiting: AtomicBool::new(false),
            sockets: Mutex::default(),
            workers: Workers::default(),
            releases: Releases::default(),
            channel: Mutex::default(),
            delegated: Mutex::default(),
            epoll: Epoll::new()?,
            bell: EventFd::new()?,
            ticks_slowly: AtomicBool::new(false),
        };
        service.watch_always(service.timers.fd(), Token::TIMERS)?;
        service.watch_always(service.bell.fd(), Token::BELL)?;
        Ok(service)
    }

    /// A new thread shares its creator's credentials, so the channel's opener starts the workers.
    fn open_channel(&'static self, is_new_user: bool) -> Result<Shared<EventChannel>> {
        let channel = EventChannel::open()?;
        self.watch_always(channel.fd(), Token::CHANNEL)?;
        self.workers.replace_all(self, is_new_user)?;
        Ok(channel)
    }

    fn channel(&self) -> Result<Shared<EventChannel>> {
        self.channel.lock().clone().ok_or(Errno::ENODEV)
    }

    pub fn adopt(&self, socket: &Shared<Socket>) -> Result<()> {
        let mut sockets = self.sockets.lock();
        self.timers.make_room_for(sockets.count() + 1)?;
        sockets.insert(socket.token.key(), socket.clone()).map(drop)
    }

    pub fn forget(&self, token: Token) {
        self.sockets.lock().remove(token.key());
    }

    /// None, if the table or the memory cannot be had by `deadline`.
    pub fn all_sockets(&self, deadline: Instant) -> Vec<Shared<Socket>> {
        let sockets = self.sockets.lock_until(deadline);
        sockets
            .and_then(|sockets| heap::collect(sockets.values().cloned()).ok())
            .unwrap_or_default()
    }

    pub fn find(&self, token: Token) -> Option<Shared<Socket>> {
        self.sockets.lock().get(token.key()).cloned()
    }

    /// For a worker, or within [`Self::command`].
    pub fn create_id(&self, owner: Token, ps: rdma_port_space) -> Result<SocketId> {
        SocketId::create(self.channel()?, Cookie(owner.0), ps)
    }

    /// Runs `call`, which gives the connection manager commands, on a thread that may give them:
    /// this one if it can, and otherwise a worker. Hold no lock.
    pub fn command<R: Send>(&self, call: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        if self.channel()?.admits_this_thread() {
            return call();
        }
        thread::delegate(call, |job| {
            heap::push(&mut self.delegated.lock(), job).inspect(|()| self.bell.set())
        })
    }

    /// Has a worker give the socket a turn. It cannot fail.
    pub fn schedule(&self, owner: Token, lane: Lane) {
        if let Some(socket) = self.find(owner) {
            self.schedule_found(socket, lane);
        }
    }

    fn schedule_found(&self, socket: Shared<Socket>, lane: Lane) {
        if self.workers.schedule(socket, lane) {
            self.bell.set();
        }
    }

    /// Without memory to queue it, the job runs here.
    fn run_later(&self, job: Job, lane: Lane) {
        match self.workers.submit(job, lane) {
            Ok(true) => self.bell.set(),
            Ok(false) => {}
            Err(job) => job(),
        }
    }

    /// Has a worker drop `value`, whose destructor calls the device or the connection manager.
    pub fn retire<T: Send + 'static>(&'static self, value: T) {
        let release = self.releases.begin();
        if let Ok(job) = heap::boxed(move || drop((value, release))) {
            self.run_later(job, Lane::Release);
        }
    }

    /// Repeats a `call` that lacks what retired values may still hold, once they are dropped.
    pub fn retrying<R>(&self, mut call: impl FnMut() -> Result<R>) -> Result<R> {
        let finished = self.releases.finished();
        match call() {
            Err(error)
                if (error.is_shortage() || error == Errno::EADDRINUSE)
                    && self.releases.await_begun(finished) =>
            {
                call()
            }
            result => result,
        }
    }

    fn watch_always(&self, fd: RawFd, token: Token) -> Result<()> {
        self.epoll.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN as u32, token.key() << 16)
    }

    /// Tells `owner` once when `fd` is readable, by the number `source`.
    pub fn watch(&self, fd: RawFd, owner: Token, source: u16) -> Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, owner, source)
    }

    pub fn watch_again(&self, fd: RawFd, owner: Token, source: u16) -> Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, owner, source)
    }

    fn control(&self, operation: c_int, fd: RawFd, owner: Token, source: u16) -> Result<()> {
        let events = (libc::EPOLLIN | libc::EPOLLONESHOT) as u32;
        self.epoll.control(operation, fd, events, owner.key() << 16 | u64::from(source))
    }

    /// Makes the next tick a quick one, and wakes the reactor if it sleeps for a slow one.
    #[inline]
    pub fn hurry(&self) {
        if self.ticks_slowly.load(Ordering::Relaxed)
            && self.ticks_slowly.swap(false, Ordering::Relaxed)
        {
            self.bell.set();
        }
    }

    /// As [`Self::hurry`], on the reactor's thread.
    pub fn keep_pace(&self) {
        self.ticks_slowly.store(false, Ordering::Relaxed);
    }
}
