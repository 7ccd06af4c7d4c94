//! The one thread that keeps every socket going while the program is elsewhere.
//!
//! It sleeps until a descriptor or a timer needs it, and ticks only while some socket is hot.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::config::Config;
use super::socket::Socket;
use super::wait::Waker;
use crate::abi::cma::rdma_port_space;
use crate::abi::{Errno, Result};
use crate::cm::channel::{self, Channel};
use crate::cm::event;
use crate::cm::id::{Id, Tentative, usual_qp_type};
use crate::sys::fork::PerProcess;
use crate::sys::heap::{self, Shared};
use crate::sys::log::warning;
use crate::sys::memory::Cookie;
use crate::sys::poll::{Alarm, Epoll};
use crate::sys::sync::Mutex;
use crate::sys::table::Table;
use crate::sys::{cancel, fd, thread};

/// Between ticks while merged bytes may be waiting for one, and otherwise.
const QUICK_TICK: Duration = Duration::from_millis(2);
const SLOW_TICK: Duration = Duration::from_millis(16);
/// So many connection events are handled before data gets a turn.
const EVENTS_PER_TURN: usize = 32;

static SERVICE: PerProcess<Service> = PerProcess::new();

/// Names a socket for as long as the process lives, unlike its descriptor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(usize);

impl Token {
    const CHANNEL: Self = Self(0);
    const ALARM: Self = Self(1);

    pub fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(2);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn key(self) -> u64 {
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
    /// Also those that await an accept, or finish after their close.
    sockets: Mutex<Table<Shared<Socket>>>,
    /// The earliest is last.
    timers: Mutex<Vec<(Instant, Token)>>,
    alarm: Alarm,
    channel: Channel,
    epoll: Epoll,
    has_thread: Mutex<bool>,
    /// Set before a tick locks the sockets, so that a send is either seen by it or sees this.
    ticks_slowly: AtomicBool,
}

impl Service {
    pub fn running() -> Result<&'static Self> {
        let service = SERVICE.get_or_make(Self::new)?;
        let mut has_thread = service.has_thread.lock();
        if !*has_thread {
            thread::spawn(c"rsocket", || SERVICE.existing().map_or((), Self::run))?;
            thread::at_exit(finish_sending);
            *has_thread = true;
        }
        Ok(service)
    }

    fn new() -> Result<Self> {
        let service = Self {
            channel: channel::open()?,
            config: Config::read()?,
            spare_wakers: Mutex::new(heap::collect([Waker::new()?])?),
            sockets: Mutex::default(),
            timers: Mutex::default(),
            alarm: Alarm::new()?,
            epoll: Epoll::new()?,
            has_thread: Mutex::new(false),
            ticks_slowly: AtomicBool::new(false),
        };
        let channel = service.channel.handle().fd();
        fd::set_nonblocking(channel)?;
        for (fd, token) in [(channel, Token::CHANNEL), (service.alarm.fd(), Token::ALARM)] {
            service.epoll.control(
                libc::EPOLL_CTL_ADD,
                fd,
                libc::EPOLLIN as u32,
                token.key() << 16,
            )?;
        }
        Ok(service)
    }

    pub fn adopt(&self, socket: &Shared<Socket>) -> Result<()> {
        self.sockets.lock().insert(socket.token.key(), socket.clone()).map(drop)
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

    fn find(&self, token: Token) -> Option<Shared<Socket>> {
        self.sockets.lock().get(token.key()).cloned()
    }

    pub fn create_id(&self, owner: Token, ps: rdma_port_space) -> Result<Tentative> {
        Id::create(Some(self.channel.handle()), Cookie(owner.0), ps, usual_qp_type(ps))
            .map(Tentative::new)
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

    /// Replaces the one timer that a socket can have. A removed timer wakes nobody.
    pub fn move_timer(
        &self,
        owner: Token,
        from: Option<Instant>,
        to: Option<Instant>,
    ) -> Result<()> {
        let mut timers = self.timers.lock();
        timers.try_reserve(1)?;
        let earliest = timers.last().copied();
        let place =
            |timers: &[(Instant, Token)], time| timers.binary_search_by(|it| (time, owner).cmp(it));
        if let Some(Ok(at)) = from.map(|time| place(&timers, time)) {
            timers.remove(at);
        }
        if let Some(time) = to {
            let (Ok(at) | Err(at)) = place(&timers, time);
            timers.insert(at, (time, owner));
        }
        if timers.last().copied() != earliest {
            self.alarm.set(timers.last().map(|timer| timer.0));
        }
        Ok(())
    }

    /// Makes the next tick a quick one, and wakes the thread if it sleeps for a slow one.
    #[inline]
    pub fn hurry(&self) {
        if self.ticks_slowly.load(Ordering::Relaxed)
            && self.ticks_slowly.swap(false, Ordering::Relaxed)
        {
            self.alarm.set(Some(Instant::now()));
        }
    }

    /// As [`Self::hurry`], on the service thread.
    pub fn keep_pace(&self) {
        self.ticks_slowly.store(false, Ordering::Relaxed);
    }

    fn run(&self) {
        let (mut hot, mut last_tick) = (Vec::<Shared<Socket>>::new(), Instant::now());
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        loop {
            let is_slow = self.ticks_slowly.load(Ordering::Relaxed);
            let next_tick = last_tick + if is_slow { SLOW_TICK } else { QUICK_TICK };
            let left =
                || next_tick.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
            let count = match self
                .epoll
                .wait(&mut events, if hot.is_empty() { -1 } else { left() as c_int })
            {
                Ok(count) => count,
                Err(Errno::EINTR) => 0,
                Err(error) => {
                    return warning!(
                        "rsockets have stopped: {error}; the program closed a descriptor of ours"
                    );
                }
            };
            let now = Instant::now();
            if hot.is_empty() || now >= next_tick {
                self.ticks_slowly.store(true, Ordering::Relaxed);
                hot.retain(|socket| socket.lock_politely().on_tick());
                last_tick = now;
            }
            for data in events.iter().take(count).map(|event| event.u64) {
                match Token((data >> 16) as usize) {
                    Token::CHANNEL => self.deliver_events(),
                    Token::ALARM => self.fire_timers(now),
                    owner => {
                        let Some(socket) = self.find(owner) else { continue };
                        let has_room = hot.try_reserve(1).is_ok();
                        if socket.lock_politely().on_readable(data as u16, now, has_room) {
                            hot.push(socket);
                            self.keep_pace();
                        }
                    }
                }
            }
        }
    }

    fn deliver_events(&self) {
        let channel = self.channel.handle().fd();
        for _ in 0..EVENTS_PER_TURN {
            let deliver = |event: event::Event| {
                self.deliver(&event);
                Ok(())
            };
            match event::next(channel, deliver) {
                Ok(()) => {}
                Err(Errno::EAGAIN) => return,
                Err(error) => {
                    // It would stay readable for ever.
                    let _ = self.epoll.control(libc::EPOLL_CTL_DEL, channel, 0, 0);
                    return warning!(
                        "rsockets can no longer connect: {error}; change user before the first rsocket, not after"
                    );
                }
            }
        }
    }

    fn deliver(&self, event: &event::Event) {
        // A request's id is destroyed, which rejects it, unless a listener takes it.
        let request = event.listener().map(|_| Tentative::new(event.id.clone()));
        let Some(socket) = self.find(Token(Cookie::new(event.id.public.context().get()).0)) else {
            return;
        };
        let listener = socket.lock().on_event(event, request);
        if let Some(listener) = listener.and_then(|token| self.find(token)) {
            listener.lock().on_handshake_end(socket.token);
        }
    }

    fn fire_timers(&self, now: Instant) {
        loop {
            let mut timers = self.timers.lock();
            let Some((time, owner)) = timers.pop_if(|timer| timer.0 <= now) else {
                return self.alarm.set(timers.last().map(|timer| timer.0));
            };
            drop(timers);
            self.find(owner).inspect(|socket| socket.lock().on_timer(time));
        }
    }
}

/// The kernel goes on sending for a process that has exited. We have to finish first.
extern "C" fn finish_sending() {
    const PATIENCE: Duration = Duration::from_secs(5);
    cancel::shielded(|| {
        let deadline = Instant::now() + PATIENCE;
        for socket in
            SERVICE.existing().into_iter().flat_map(|service| service.all_sockets(deadline))
        {
            socket.finish_sending(deadline);
        }
    });
}
