//! The reactor's thread.
//!
//! It sleeps until a descriptor or a timer needs it, and ticks only while some source wants that.
//! It calls no control verb, gives no command but to fetch an event, and waits for no source's lock.

use std::time::{Duration, Instant};

use abi::Errno;
use abi::cma::*;
use os::heap::Shared;
use os::log::warning;
use os::thread;
use os::time::milliseconds_until;

use super::channel::{EventChannel, QueuedEvent};
use super::handle::Reactor;
use super::sources::{LockWait, Source, Sources};
use super::token::Token;
use super::work_queues::Lane;
use crate::internal::diagnose::Failure;

/// Between ticks while merged bytes may be waiting for one, and otherwise.
const FAST_TICK: Duration = Duration::from_millis(2);
const SLOW_TICK: Duration = Duration::from_millis(16);
/// How long it yields to the holder of a source's lock, and then how soon it tries again.
/// The holder may be held up itself, by a page fault or a signal handler.
const LOCK_WAIT: Duration = Duration::from_millis(1);
/// So many connection events are fetched before data gets a turn.
const EVENT_BATCH: usize = 32;

/// Starts the reactor and its first worker, unless they run already.
pub fn start<S: Source>(sources: &'static Sources<S>) -> Result<(), Failure> {
    let reactor = sources.reactor();
    let mut channel = reactor.channel_slot();
    if channel.is_none() {
        verbs::fork::protect_queues();
        let event_loop = EventLoop::new(sources)?;
        let opened = open_channel(sources, false)?;
        thread::spawn(c"rsocket", move || event_loop.run())?;
        *channel = Some(opened);
    }
    Ok(())
}

/// A new thread shares its creator's credentials, so the channel's opener starts the workers.
fn open_channel<S: Source>(
    sources: &'static Sources<S>,
    is_new_user: bool,
) -> Result<Shared<EventChannel>, Failure> {
    let (reactor, channel) = (sources.reactor(), EventChannel::open()?);
    reactor.watch_always(channel.fd(), Token::CHANNEL)?;
    reactor.workers().replace_all(sources, is_new_user)?;
    Ok(channel)
}

struct EventLoop<S: 'static> {
    sources: &'static Sources<S>,
    reactor: &'static Reactor,
    last_tick: Instant,
    /// Sources that were locked when the descriptor with this index was readable.
    deferred: Vec<(Shared<S>, u16)>,
}

impl<S: Source> EventLoop<S> {
    fn new(sources: &'static Sources<S>) -> abi::Result<Self> {
        // Now, so that what an idle process holds does not depend on who took its completions.
        let mut deferred = Vec::new();
        deferred.try_reserve(1)?;
        Ok(Self { sources, reactor: sources.reactor(), last_tick: Instant::now(), deferred })
    }

    fn run(mut self) {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        let mut timeout_ms = -1;
        loop {
            let count = match self.reactor.epoll().wait(&mut events, timeout_ms) {
                Ok(count) => count,
                Err(Errno::EINTR) => 0,
                Err(error) => {
                    return warning!(
                        "rsockets have stopped: {error}; the program closed a descriptor of ours"
                    );
                }
            };
            let now = Instant::now();
            self.tick(now);
            self.deferred.retain(|(source, index)| !source.on_readable(*index, LockWait::No));
            for event in events.iter().take(count) {
                let (token, index) = Token::unpack(event.u64);
                self.dispatch(token, index, now);
            }
            let deadlines = [
                self.reactor.workers().supervise(self.sources, now),
                (!self.reactor.ticking().is_empty()).then(|| self.next_tick()),
                (!self.deferred.is_empty()).then(|| now + LOCK_WAIT),
            ];
            timeout_ms = deadlines.into_iter().flatten().min().map_or(-1, milliseconds_until);
        }
    }

    fn next_tick(&self) -> Instant {
        self.last_tick + if self.reactor.slow_tick().is_armed() { SLOW_TICK } else { FAST_TICK }
    }

    fn tick(&mut self, now: Instant) {
        if now < self.next_tick() {
            return;
        }
        self.last_tick = now;
        self.reactor.slow_tick().arm();
        let mut ticking = self.reactor.ticking();
        ticking.retain(|&token| {
            let Some(source) = self.sources.find(token) else { return false };
            source.on_tick().unwrap_or_else(|| {
                // The lock's holder may leave merged bytes.
                source.handle().keep_fast_tick();
                true
            })
        });
        if ticking.is_empty() {
            *ticking = Vec::new();
        }
    }

    fn dispatch(&mut self, token: Token, index: u16, now: Instant) {
        match token {
            Token::CHANNEL => self.fetch_events(),
            Token::TIMERS => {
                while let Some(owner) = self.reactor.timers().take_due(now) {
                    match owner {
                        Token::SPARES => self.reactor.retire(self.reactor.spare_cqs().expire()),
                        _ => self.reactor.workers().schedule(owner, Lane::Events),
                    }
                }
            }
            Token::WAKEUP => self.pass_on_commands(),
            owner => {
                let Some(source) = self.sources.find(owner) else { return };
                let can_defer = self.deferred.try_reserve(1).is_ok();
                let wait =
                    if can_defer { LockWait::Yielding(LOCK_WAIT) } else { LockWait::Forever };
                if !source.on_readable(index, wait) {
                    self.deferred.push((source, index));
                }
            }
        }
    }

    fn fetch_events(&self) {
        let Ok(channel) = self.reactor.channel() else { return };
        for _ in 0..EVENT_BATCH {
            match QueuedEvent::fetch(&channel) {
                Ok(event) => self.route(event),
                Err(Errno::EAGAIN) => return,
                Err(error) => return self.replace_channel(&channel, error),
            }
        }
    }

    fn route(&self, event: QueuedEvent) {
        let Some(owner) = event.owner() else { return self.reactor.retire(event) };
        // Here, so that clients are accepted in the order in which they confirmed.
        if matches!(event.kind(), RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_DISCONNECTED)
            && let Some(source) = self.sources.find(owner)
        {
            source.on_peer_confirmed();
        }
        let lane = match event.kind() {
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => Lane::Setup,
            _ => Lane::Events,
        };
        if let Some(refused) = self.reactor.workers().deliver(owner, lane, event) {
            self.reactor.retire(refused);
        }
    }

    fn pass_on_commands(&self) {
        let jobs = self.reactor.take_delegated();
        if !jobs.is_empty()
            && let Ok(channel) = self.reactor.channel()
            && !channel.admits_this_thread()
        {
            self.replace_channel(&channel, Errno::EACCES);
        }
        for job in jobs {
            self.reactor.workers().submit(job, Lane::Events);
        }
    }

    /// The process has changed user. New sockets get a new channel, and the old one stays open
    /// for the connections that are on it.
    fn replace_channel(&self, old: &EventChannel, error: Errno) {
        if old.lose() {
            warning!(
                "earlier rsockets can no longer connect or accept: {error}; change user before the first rsocket"
            );
            // It would stay readable for ever.
            let _ = self.reactor.epoll().control(libc::EPOLL_CTL_DEL, old.fd(), 0, 0);
            self.sources.schedule_all();
        }
        if let Ok(new) = open_channel(self.sources, true) {
            let old = self.reactor.channel_slot().replace(new);
            self.reactor.retire(old);
        }
    }
}
