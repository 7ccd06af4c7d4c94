//! One stay of a connection away from plain TCP: the state machine, run on the socket and the link.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

use abi::{Errno, Result};
use libc::{POLLHUP, POLLIN, POLLOUT, POLLPRI, POLLRDHUP, SOL_SOCKET};
use os::pages::Pages;
use os::time::now_ms;
use proto::migration::stall::StallTimer;
use proto::migration::wire::FRAME_SIZE;
use proto::migration::{Cause, Effects, Facts, Migration, Phase, Route, WINDOW, Wish, Write};

use crate::journal::Journal;
use crate::link::Link;
use crate::reason::Reason;
use crate::settings;
use crate::sys::buffers::{Buffers, Bytes, Source};
use crate::sys::tcp::{self, RESET_ON_CLOSE, Tcp};
use crate::usage::{Direction, Usage};

pub const IDLE_MS: u64 = 9000;
/// How long a step of the move may take, or sent bytes stay unread.
const STEP_MS: u64 = 1000;
const OFFER_MS: u64 = 3000;
/// TCP's longest pause between retransmissions.
const GUARD_MS: u64 = 120_000;
/// Half of what a peer that closes waits for our answer.
const FRESH_MS: u64 = 125;
const QUIET_MS: u64 = 500;
/// With no more unread, the peer's kernel has room to send.
const OPEN_WINDOW: u64 = 32 * 1024;
/// With more queued on TCP, bytes that we held back might not fit behind them.
const MAX_QUEUED: u64 = 64 * 1024;
/// The socket is writable with so much room.
const LOW_WATER: u64 = WINDOW / 4;

pub const READABLE: i16 = POLLIN | libc::POLLRDNORM;
pub const WRITABLE: i16 = POLLOUT | libc::POLLWRNORM;

/// The worker has handled all that came on TCP before this time.
static CAUGHT_UP: AtomicU64 = AtomicU64::new(0);

pub fn note_caught_up(time: u64) {
    CAUGHT_UP.store(time, Ordering::Relaxed);
}

/// Each phase begins them anew.
#[derive(Default)]
struct Timers {
    /// While the peer has bytes of ours to read.
    acked: StallTimer,
    moved: StallTimer,
    /// On TCP, while the peer has room to send.
    arrived: StallTimer,
}

pub struct Session {
    machine: Migration,
    /// When the phase began. Draining counts from the link's start.
    since: u64,
    timers: Timers,
    reason: Option<Reason>,
    /// It was begun by a relative that has died.
    is_resumed: bool,
    has_moved: bool,
    has_offered: bool,
    /// Whether no call on plain TCP is under way, and we have the epoll registrations.
    is_alone: bool,
    overrides_linger: bool,
    is_read_shut: bool,
    /// The poll events that may have become true.
    news: i16,
    /// A copy of the receive ring, if the link has gone while that had unread bytes.
    ring: Option<Pages>,
}

impl Session {
    pub fn new(machine: Migration) -> Self {
        Self {
            // Only a resumed one starts so, and its last user has set the option.
            overrides_linger: machine.keeps_bytes(),
            machine,
            since: now_ms(),
            timers: Timers::default(),
            reason: None,
            is_resumed: machine.wish().is_some(),
            has_moved: false,
            has_offered: false,
            is_alone: false,
            is_read_shut: false,
            news: 0,
            ring: None,
        }
    }

    #[inline]
    pub fn machine(&self) -> &Migration {
        &self.machine
    }

    /// Why it is leaving RDMA, or not going there.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        Some(match self.machine.cause()? {
            _ if let Some(reason) = self.reason => reason,
            Cause::Wish | Cause::Peer => Reason::Peer,
            Cause::LinkLost => Reason::LinkLost,
            Cause::TimedOut if self.has_moved => Reason::Stalled,
            Cause::TimedOut => Reason::Slow,
            Cause::Unproven | Cause::Impostor => Reason::Unproven,
            Cause::Reset => Reason::Reset,
        })
    }

    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Whether a peer that has proved nothing has seen our digests, or has tried its own.
    pub fn has_risked_digests(&self) -> bool {
        !self.has_moved && (self.has_offered || self.machine.cause() == Some(Cause::Impostor))
    }

    /// Whether the link is of no more use. A reader that pauses must not keep its device open.
    pub fn let_go_of(&mut self, link: &Link) -> bool {
        if !self.machine.needs_link() && self.machine.readable() > 0 {
            self.ring = link.receive_ring().duplicate().ok();
        }
        !self.machine.needs_link() && (self.machine.readable() == 0 || self.ring.is_some())
    }

    pub fn set_alone(&mut self) {
        self.is_alone = true;
    }

    /// The kernel's socket is shut down when we no longer read it.
    pub fn shut_reading(&mut self) {
        self.is_read_shut = true;
        self.news = !0;
    }

    pub fn is_read_shut(&self) -> bool {
        self.is_read_shut
    }

    #[inline]
    pub fn take_news(&mut self) -> i16 {
        std::mem::take(&mut self.news)
    }
}

/// A session with all that it works on.
pub struct Driver<'a> {
    tcp: Tcp,
    usage: &'a Usage,
    journal: &'a Journal,
    link: Option<&'a mut Link>,
    session: &'a mut Session,
}

impl<'a> Driver<'a> {
    #[inline]
    pub fn new(
        tcp: Tcp,
        usage: &'a Usage,
        journal: &'a Journal,
        link: Option<&'a mut Link>,
        session: &'a mut Session,
    ) -> Self {
        Self { tcp, usage, journal, link, session }
    }

    #[inline]
    pub fn machine(&self) -> &Migration {
        &self.session.machine
    }

    #[inline]
    fn save(&self) {
        self.journal.save(&self.machine().checkpoint());
    }

    /// After an event of the link's CQ.
    #[inline]
    pub fn on_completion(&mut self) {
        if let Some(link) = &mut self.link {
            link.rearm(&mut self.session.machine);
        }
        self.refresh();
    }

    pub fn on_tcp_event(&mut self) {
        self.poll_link();
        self.step();
        if self.machine().phase() != Phase::Rdma {
            self.session.news = !0;
        }
    }

    /// Takes in what has come. On RDMA that needs no system call.
    #[inline]
    pub fn refresh(&mut self) {
        let needs_step = self.poll_link();
        self.flush(false);
        if needs_step || self.machine().phase() != Phase::Rdma || self.machine().cause().is_some() {
            self.step();
        }
    }

    #[inline]
    fn poll_link(&mut self) -> bool {
        let (Some(link), machine) = (&mut self.link, &mut self.session.machine) else {
            return false;
        };
        let (readable, room) = (machine.readable(), machine.room());
        let needs_step = link.poll(machine);
        if machine.readable() > readable {
            self.session.news |= READABLE;
        }
        if room < LOW_WATER && machine.room() >= LOW_WATER {
            self.session.news |= WRITABLE;
        }
        needs_step
    }

    #[inline]
    fn flush(&mut self, reports_all: bool) {
        if let Some(link) = &mut self.link {
            link.flush(&mut self.session.machine, reports_all);
        }
    }

    /// Saves and posts what a call of the program's has changed.
    #[inline]
    fn commit(&mut self) {
        self.save();
        self.flush(false);
        if self.machine().cause().is_some() {
            self.step();
        }
    }

    /// Whether the link's events must be handled even while the program does not wait.
    #[inline]
    pub fn needs_events(&self) -> bool {
        self.link.is_some()
            && match self.machine().phase() {
                Phase::Linked | Phase::Draining | Phase::Offered => true,
                phase => phase == Phase::Rdma && self.unposted() > 0,
            }
    }

    #[inline]
    pub fn unposted(&self) -> u64 {
        let posted = self.link.as_ref().map_or(0, |link| link.posted());
        if self.machine().keeps_bytes() { self.machine().sent() - posted } else { 0 }
    }

    pub fn leave(&mut self, wish: Wish, reason: Reason) {
        self.poll_link();
        if self.machine().cause().is_none() {
            self.session.reason = Some(reason);
        }
        self.session.machine.leave(wish);
        self.step();
    }

    pub fn lose_link(&mut self) {
        self.poll_link();
        // A peer that leaves writes its record first, and that is the truer cause.
        self.step();
        self.session.machine.lose_link();
        self.step();
    }

    /// For a close that can wait no longer.
    pub fn give_up_offer(&mut self) {
        if self.machine().phase() == Phase::Offered {
            self.session.machine.expire();
            self.step();
        }
    }

    pub fn tick(&mut self) {
        let began = now_ms();
        self.poll_link();
        self.flush(true);
        let (now, session) = (now_ms(), &mut *self.session);
        if session.machine.phase() == Phase::Rdma {
            let (sent, acked) = (session.machine.sent(), session.machine.acked());
            let moved = sent + session.machine.consumed();
            let waited = session.timers.acked.observe((sent > acked).then_some(acked), began..now);
            let idle = session.timers.moved.observe(Some(moved), began..now);
            if waited > STEP_MS {
                session.machine.expire();
            }
            if idle > IDLE_MS && session.machine.cause().is_none() {
                session.reason = Some(Reason::Idle);
                session.machine.expire();
            }
        }
        self.refresh();
    }

    fn step(&mut self) {
        let mut head = [0; 2 * FRAME_SIZE];
        loop {
            let phase = self.machine().phase();
            // If the process is stopped here, a leader must give up, and a follower must not.
            let had_overstayed = self.has_overstayed();
            let (facts, is_dead) = self.observe(&mut head);
            if had_overstayed || phase == Phase::Draining && self.has_overstayed() {
                self.session.machine.expire();
            }
            let Some(effects) = self.session.machine.step(&facts) else { break };
            self.apply(effects, is_dead);
            if self.machine().phase() != phase {
                self.note_phase();
            }
        }
        self.flush(false);
    }

    fn has_overstayed(&self) -> bool {
        let limit = match self.machine().phase() {
            Phase::Linked | Phase::Draining | Phase::Proposed => STEP_MS,
            Phase::Offered => OFFER_MS,
            Phase::Guarded if self.machine().wish() == Some(Wish::HandOver) => OFFER_MS,
            Phase::Guarded => GUARD_MS,
            _ => return false,
        };
        now_ms() - self.session.since > limit
    }

    fn note_phase(&mut self) {
        let (now, session) = (now_ms(), &mut *self.session);
        let phase = session.machine.phase();
        if phase != Phase::Draining {
            session.since = now;
        }
        session.timers = Timers::default();
        session.has_offered |= phase == Phase::Offered;
        session.has_moved |= phase == Phase::Rdma;
        session.news = !0;
    }

    /// Also says whether the socket has failed, so that a write would only take its error away.
    fn observe<'h>(&mut self, head: &'h mut [u8]) -> (Facts<'h>, bool) {
        let caught_up = CAUGHT_UP.load(Ordering::Relaxed);
        let (phase, now, events) = (self.machine().phase(), now_ms(), self.tcp.events());
        let counts =
            matches!(phase, Phase::Linked | Phase::Draining | Phase::Stripping | Phase::Owing);
        let offsets = counts.then(|| self.tcp.offsets().ok()).flatten();
        let (arrived, unread) = (offsets.map_or(0, |it| it.arrived), self.tcp.unread());
        let length = match unread > 0 && !counts {
            true => self.tcp.peek(head, libc::MSG_DONTWAIT).unwrap_or(0),
            false => 0,
        };
        let has_ended = events & (POLLRDHUP | POLLHUP) != 0;
        let written = offsets.filter(|_| self.session.is_alone).map(|it| it.written);
        let is_accounted = match phase {
            Phase::Linked => written.is_none_or(|it| self.usage.align(Direction::Out, it)),
            Phase::Draining if unread == 0 && !has_ended => {
                self.usage.align(Direction::In, arrived)
            }
            _ => true,
        };
        if !is_accounted && self.machine().cause().is_none() {
            self.session.reason = Some(Reason::UnseenCalls);
            self.session.machine.leave(Wish::Stay);
        }
        // A stop since `now` must make nothing look fresher, or quiet for longer, than it is.
        let later = now_ms();
        let open_at = (counts && unread <= OPEN_WINDOW).then_some(arrived);
        let evidence = (phase == Phase::Draining)
            .then(|| self.usage.evidence(self.machine().tag(), settings::get().is_eager()));
        let facts = Facts {
            has_ended,
            head: head.split_at(length).0,
            unread,
            arrived,
            written,
            evidence: evidence.unwrap_or_default(),
            is_fresh: later.saturating_sub(caught_up) < FRESH_MS,
            is_quiet: self.session.timers.arrived.observe(open_at, now..later) > QUIET_MS,
        };
        (facts, tcp::has_failed(events))
    }

    fn apply(&mut self, mut effects: Effects, is_dead: bool) {
        self.journal.invalidate();
        let write = effects.write.filter(|_| !is_dead);
        let done =
            write.map_or(Ok(()), |it| self.write(it)).and_then(|()| self.discard(effects.discard));
        if done.is_err() {
            effects = self.session.machine.fail();
        }
        if effects.resets {
            self.tcp.reset();
        }
        self.guard_close();
        self.save();
        for message in effects.posts.into_iter().flatten() {
            if let Some(link) = &mut self.link {
                link.post_message(&mut self.session.machine, message);
            }
        }
    }

    fn discard(&self, count: u64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.usage.skip(Direction::In, count);
        self.tcp.discard(count)
    }

    fn write(&self, write: Write) -> Result<()> {
        let frame: &[u8] = write.frame.as_ref().map_or(&[], |frame| frame);
        let [first, second] = self.journal.parts(write.start, write.end);
        self.usage.skip(Direction::Out, frame.len() as u64 + (write.end - write.start));
        let frame =
            libc::iovec { iov_base: frame.as_ptr().cast_mut().cast(), iov_len: frame.len() };
        self.tcp.write_all([frame, first, second])
    }

    /// While we keep bytes, the death of the socket's last holder must be a reset.
    fn guard_close(&mut self) {
        let keeps_bytes = self.machine().keeps_bytes();
        match (std::mem::replace(&mut self.session.overrides_linger, keeps_bytes), keeps_bytes) {
            (false, true) => self.override_linger(),
            (true, false) => {
                self.restore_linger();
                self.journal.free_ring();
            }
            _ => {}
        }
    }

    fn override_linger(&self) {
        self.journal.set_linger(self.tcp.option(SOL_SOCKET, libc::SO_LINGER).unwrap_or_default());
        self.tcp.set(SOL_SOCKET, libc::SO_LINGER, RESET_ON_CLOSE);
    }

    fn restore_linger(&self) {
        // The kernel takes the time only together with the switch.
        let [is_on, time] = self.journal.linger();
        if time > 0 {
            self.tcp.set(SOL_SOCKET, libc::SO_LINGER, [1, time]);
        }
        self.tcp.set(SOL_SOCKET, libc::SO_LINGER, [is_on, time]);
    }

    /// Runs the program's call on `SO_LINGER`.
    pub fn with_own_linger<R>(&self, call: impl FnOnce() -> R) -> R {
        if !self.session.overrides_linger {
            return call();
        }
        self.restore_linger();
        let result = call();
        self.override_linger();
        result
    }

    #[inline]
    fn room(&self) -> u64 {
        let is_throttled =
            self.machine().phase() == Phase::Draining && self.tcp.unacknowledged() > MAX_QUEUED;
        if is_throttled { 0 } else { self.machine().room() }
    }

    /// Does not wait. `None` if the bytes are for the kernel.
    #[inline]
    pub fn send(&mut self, source: &mut impl Source) -> Option<Result<usize>> {
        if self.machine().send_route() == Route::Undecided {
            self.leave(Wish::Stay, Reason::Peer);
        }
        (self.machine().send_route() == Route::Ring).then(|| self.fill_ring(source))
    }

    #[inline]
    fn fill_ring(&mut self, source: &mut impl Source) -> Result<usize> {
        let (room, mut count) = (self.room(), 0);
        while count < room && source.left() > 0 {
            let offset = self.machine().sent() % WINDOW;
            let limit = (room - count).min(WINDOW - offset) as usize;
            match source.copy_to(self.journal.ring(), offset as usize, limit) {
                Ok(copied) => {
                    self.session.machine.send(copied as u64);
                    count += copied as u64;
                }
                Err(error) if count == 0 => return Err(error),
                Err(_) => break,
            }
        }
        self.commit();
        if count == 0 && !source.has_ended() { Err(Errno::EAGAIN) } else { Ok(count as usize) }
    }

    /// Does not wait. `None` if the bytes are the kernel's.
    #[inline]
    pub fn receive(&mut self, buffers: &mut Buffers<'_>, flags: c_int) -> Option<Result<usize>> {
        let result = match self.machine().receive_route() {
            Route::Kernel => return None,
            _ if self.machine().readable() > 0 => self.drain_ring(buffers, flags),
            _ if self.session.is_read_shut => Ok(0),
            _ => Err(Errno::EAGAIN),
        };
        Some(result)
    }

    #[inline]
    fn drain_ring(&mut self, buffers: &mut Buffers<'_>, flags: c_int) -> Result<usize> {
        let of_link = self.link.as_ref().map(|link| &**link.receive_ring());
        let ring = of_link.or(self.session.ring.as_ref()).ok_or(Errno::EAGAIN)?;
        let (start, readable, mut count) =
            (self.machine().consumed(), self.machine().readable(), 0);
        while count < readable && buffers.left() > 0 {
            let offset = (start + count) % WINDOW;
            let limit = (readable - count).min(WINDOW - offset) as usize;
            count += buffers.copy_from(ring, offset as usize, limit)? as u64;
        }
        if flags & libc::MSG_PEEK == 0 {
            self.session.machine.consume(count);
            self.commit();
        }
        Ok(count as usize)
    }

    /// As `FIONREAD`.
    pub fn unread(&self) -> u64 {
        match self.machine().receive_route() {
            Route::Kernel => self.tcp.unread(),
            _ => self.machine().readable(),
        }
    }

    /// The poll events that hold now.
    #[inline]
    pub fn events(&self) -> i16 {
        let machine = self.machine();
        let kernel = if machine.phase() == Phase::Rdma { 0 } else { self.tcp.events() };
        let flag = |events, holds| if holds { events } else { 0 };
        let input = match machine.receive_route() {
            Route::Kernel => kernel & !POLLOUT | flag(READABLE, kernel & POLLIN != 0),
            _ if machine.phase() == Phase::Broken => kernel & !(POLLOUT | POLLPRI) | READABLE,
            _ => flag(READABLE, machine.readable() > 0),
        };
        let is_writable = match machine.send_route() {
            Route::Ring => self.room() >= LOW_WATER,
            _ => kernel & POLLOUT != 0,
        };
        input | flag(WRITABLE, is_writable) | flag(READABLE | POLLRDHUP, self.session.is_read_shut)
    }
}
