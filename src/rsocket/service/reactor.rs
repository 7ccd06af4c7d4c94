//! The thread that takes in completions and wakes readers.
//!
//! It sleeps until a descriptor or a timer needs it, and ticks only while some socket is hot.
//! It calls no control verb, gives no command but to fetch an event, and waits for no socket's lock.

use std::ffi::c_int;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::channel::{CmEvent, EventChannel};
use super::{Lane, Service, Token};
use crate::rsocket::socket::{Locked, Socket};
use abi::Errno;
use abi::cma::*;
use os::heap::Shared;
use os::log::warning;

/// Between ticks while merged bytes may be waiting for one, and otherwise.
const QUICK_TICK: Duration = Duration::from_millis(2);
const SLOW_TICK: Duration = Duration::from_millis(16);
/// How long it yields to the holder of a socket's lock, and then how soon it tries again.
const LOCK_WAIT: Duration = Duration::from_millis(1);
/// So many connection events are fetched before data gets a turn.
const EVENTS_PER_TURN: usize = 32;

struct Reactor {
    service: &'static Service,
    hot: Vec<Shared<Socket>>,
    last_tick: Instant,
    /// Sockets that were locked when one of their sources was readable.
    deferred: Vec<(Shared<Socket>, u16)>,
}

pub fn run(service: &'static Service) {
    let mut reactor =
        Reactor { service, hot: Vec::new(), last_tick: Instant::now(), deferred: Vec::new() };
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
    let mut timeout_ms = -1;
    loop {
        let count = match service.epoll.wait(&mut events, timeout_ms) {
            Ok(count) => count,
            Err(Errno::EINTR) => 0,
            Err(error) => {
                return warning!(
                    "rsockets have stopped: {error}; the program closed a descriptor of ours"
                );
            }
        };
        let now = Instant::now();
        reactor.tick(now);
        reactor.retry_deferred(now);
        for data in events.iter().take(count).map(|event| event.u64) {
            reactor.dispatch(Token((data >> 16) as usize), data as u16, now);
        }
        let deadlines = [
            service.workers.supervise(service, now),
            (!reactor.hot.is_empty()).then(|| reactor.next_tick()),
            (!reactor.deferred.is_empty()).then(|| now + LOCK_WAIT),
        ];
        timeout_ms = deadlines.into_iter().flatten().min().map_or(-1, |deadline| {
            deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000) as c_int
        });
    }
}

/// If the reactor slept on the lock, the program's unlock would be a system call. And the holder
/// may be held up itself, by a page fault or a signal handler.
fn lock_soon(socket: &Socket) -> Option<Locked<'_>> {
    socket.try_lock().or_else(|| socket.lock_until(Instant::now() + LOCK_WAIT))
}

impl Reactor {
    fn next_tick(&self) -> Instant {
        let is_slow = self.service.ticks_slowly.load(Ordering::Relaxed);
        self.last_tick + if is_slow { SLOW_TICK } else { QUICK_TICK }
    }

    fn tick(&mut self, now: Instant) {
        if self.hot.is_empty() || now >= self.next_tick() {
            self.service.ticks_slowly.store(true, Ordering::Relaxed);
            self.hot.retain(|socket| match socket.try_lock() {
                Some(mut locked) => locked.on_tick(),
                None => {
                    // Its holder may leave merged bytes.
                    socket.service.keep_pace();
                    true
                }
            });
            self.last_tick = now;
        }
    }

    fn dispatch(&mut self, token: Token, source: u16, now: Instant) {
        let service = self.service;
        match token {
            Token::CHANNEL => self.fetch_events(),
            Token::TIMERS => {
                while let Some(owner) = service.timers.take_due(now) {
                    service.schedule(owner, Lane::Events);
                }
            }
            Token::BELL => {
                service.bell.clear();
                self.pass_on_commands();
            }
            owner => {
                let Some(socket) = service.find(owner) else { return };
                let can_defer = self.deferred.try_reserve(1).is_ok();
                match lock_soon(&socket).or_else(|| (!can_defer).then(|| socket.lock())) {
                    Some(locked) => serve(&mut self.hot, &socket, locked, source, now),
                    None => self.deferred.push((socket.clone(), source)),
                }
            }
        }
    }

    fn retry_deferred(&mut self, now: Instant) {
        self.deferred.retain(|(socket, source)| {
            let locked = socket.try_lock();
            locked.map(|locked| serve(&mut self.hot, socket, locked, *source, now)).is_none()
        });
    }

    fn fetch_events(&self) {
        let Ok(channel) = self.service.channel() else { return };
        for _ in 0..EVENTS_PER_TURN {
            match CmEvent::fetch(&channel) {
                Ok(event) => self.route(event),
                Err(Errno::EAGAIN) => return,
                Err(error) => return self.replace_channel(&channel, error),
            }
        }
    }

    fn route(&self, event: CmEvent) {
        let service = self.service;
        let socket = event.pending.context().and_then(|context| service.find(Token(context.0)));
        let Some(socket) = socket else { return service.retire(event) };
        let kind = event.pending.kind();
        // Here, so that clients are accepted in the order in which they confirmed.
        if matches!(kind, RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_DISCONNECTED) {
            socket.confirm();
        }
        let lane = match kind {
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => Lane::Setup,
            _ => Lane::Events,
        };
        if let Err(event) = socket.inbox.push(event, kind == RDMA_CM_EVENT_CONNECT_REQUEST) {
            service.retire(event);
        }
        service.schedule_found(socket, lane);
    }

    fn pass_on_commands(&self) {
        let jobs = std::mem::take(&mut *self.service.delegated.lock());
        if !jobs.is_empty()
            && let Ok(channel) = self.service.channel()
            && !channel.admits_this_thread()
        {
            self.replace_channel(&channel, Errno::EACCES);
        }
        jobs.into_iter().for_each(|job| self.service.run_later(job, Lane::Events));
    }

    /// The process has changed user. New sockets get a new channel, and the old one stays open
    /// for the connections that are on it.
    fn replace_channel(&self, old: &EventChannel, error: Errno) {
        let service = self.service;
        if old.lose() {
            warning!(
                "earlier rsockets can no longer connect or accept: {error}; change user before the first rsocket"
            );
            // It would stay readable for ever.
            let _ = service.epoll.control(libc::EPOLL_CTL_DEL, old.fd(), 0, 0);
            for socket in service.sockets.lock().values() {
                service.schedule_found(socket.clone(), Lane::Events);
            }
        }
        if let Ok(new) = service.open_channel(true) {
            let old = service.channel.lock().replace(new);
            service.retire(old);
        }
    }
}

fn serve(
    hot: &mut Vec<Shared<Socket>>,
    socket: &Shared<Socket>,
    mut locked: Locked<'_>,
    source: u16,
    now: Instant,
) {
    let has_room = hot.try_reserve(1).is_ok();
    if locked.on_readable(source, now, has_room) {
        hot.push(socket.clone());
        socket.service.keep_pace();
    }
}
