//! The worker's part for one connection, from the request to the end of the session.

use std::time::{Duration, Instant};

use os::heap;
use proto::migration::wire::{Frame, Tuple};
use proto::migration::{Migration, Phase, Wish};
use rdmacm::internal::cm::RawEvent;

use super::meeting::{self, Meeting, Met, Venue};
use super::turns::Turns;
use crate::connection::{Connection, Flags, Locked, Request};
use crate::link::Link;
use crate::reason::Reason;
use crate::session::IDLE_MS;
use crate::sys::slab::Ref;
use crate::sys::wait;
use crate::{claims, holders, settings};

pub const TICK: Duration = Duration::from_millis(50);
/// For a connection that only waits for its peer, or for the program.
const SLOW_TICK: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY: Duration = Duration::from_millis(4);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// After a fault that the peer cannot mend.
const FIRST_RETRY_MS: u64 = 500;

/// The members are dropped in this order.
pub struct Job {
    /// A spent link, which stays until `retry_at` so that its last message gets out.
    spent: Option<Box<Link>>,
    meeting: Option<Meeting>,
    connection: Ref<Connection>,
    /// What the meeting is for.
    request: Option<Request>,
    began: Instant,
    /// When the meeting begins again, or is given up.
    retry_at: Instant,
    has_link: bool,
    awaits_turn: bool,
    /// The socket's descriptor in the worker's set.
    watched: Option<i32>,
}

impl Job {
    pub fn new(connection: Ref<Connection>) -> Self {
        let now = Instant::now();
        Self {
            spent: None,
            meeting: None,
            connection,
            request: None,
            began: now,
            retry_at: now,
            has_link: false,
            awaits_turn: false,
            watched: None,
        }
    }

    pub fn key(&self) -> u32 {
        self.connection.key()
    }

    pub fn has_link(&self) -> bool {
        self.has_link
    }

    pub fn has_meeting(&self) -> bool {
        self.meeting.is_some()
    }

    /// Whether its link is being connected.
    pub fn needs_turn(&self) -> bool {
        self.has_meeting() && !self.has_link && self.spent.is_none()
    }

    /// It is no longer in the queue for a turn.
    pub fn dequeue(&mut self) {
        self.awaits_turn = false;
    }

    /// Does what is due. Returns when to come again, or `None` if the job is done.
    pub fn poll(
        &mut self,
        venue: Venue<'_>,
        turns: &mut Turns,
        has_unknown_set: &mut dyn FnMut() -> bool,
    ) -> Option<Instant> {
        let (connection, now) = (self.connection.clone(), Instant::now());
        let mut locked = Locked::new(&connection, venue.critical);
        self.mind(venue, &mut locked, now);
        let (phase, request) = (locked.phase(), locked.request());
        let is_idle = phase.is_none() && connection.usage().idle_ms() > IDLE_MS;
        if is_idle {
            locked.withdraw();
        }
        drop(locked);

        if self.spent.is_some() {
            if now < self.retry_at {
                return Some(self.retry_at);
            }
            (self.spent, self.meeting) = (None, None);
        }
        if phase.is_some() {
            return Some(now + if self.has_link { TICK } else { SLOW_TICK });
        }
        let request = request.filter(|_| !is_idle)?;
        if self.request.replace(request) != Some(request) {
            (self.meeting, self.began, self.retry_at) = (None, now, now);
            if let Err(reason) = check_others(&request, has_unknown_set) {
                self.fail(venue, reason);
                return Some(now);
            }
        }
        match self.meeting.as_ref().map(Meeting::is_listening) {
            Some(true) => return Some(now + SLOW_TICK),
            _ if now < self.retry_at => {}
            Some(false) => self.fail(venue, Reason::Silent),
            None if self.take_turn(turns, &request) => self.begin(venue, &request),
            None => return Some(now + SLOW_TICK),
        }
        Some(self.retry_at.min(now + SLOW_TICK))
    }

    /// The session's timers, and its link's end.
    fn mind(&mut self, venue: Venue<'_>, locked: &mut Locked<'_>, now: Instant) {
        if let Some(mut driver) = locked.driver() {
            driver.tick();
        }
        if locked.phase().is_some_and(|phase| phase != Phase::Rdma) {
            self.answer_claim(locked);
        }
        locked.publish();
        self.watch(venue, locked);
        if let Some(link) = locked.take_spent_link() {
            (self.spent, self.retry_at, self.has_link) = (Some(link), now + TICK / 5, false);
            self.connection.listing().drop_link();
        }
    }

    /// Has the worker's set report on the socket for as long as there is a session.
    fn watch(&mut self, venue: Venue<'_>, locked: &Locked<'_>) {
        let fd = locked.phase().map(|_| self.connection.tcp().0);
        // A registration that is left behind only wakes us in vain, and goes with the socket.
        if let Some(old) =
            self.watched.filter(|&old| fd.is_none() && old == self.connection.tcp().0)
        {
            let _ = wait::control(venue.set, libc::EPOLL_CTL_DEL, old, 0, 0);
        }
        if let Some(new) = fd.filter(|_| self.watched != fd) {
            let events =
                libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLOUT | libc::EPOLLRDHUP | libc::EPOLLET;
            let key = self.connection.key().into();
            let _ = wait::control(venue.set, libc::EPOLL_CTL_ADD, new, events as u32, key);
        }
        self.watched = fd;
    }

    fn answer_claim(&self, locked: &mut Locked<'_>) {
        if self.connection.is(Flags::SHARED) && claims::is_requested(self.connection.tcp()) {
            locked.leave(Wish::HandOver, Reason::OtherUser);
        }
    }

    pub fn on_tcp_event(&self, venue: Venue<'_>) {
        let mut locked = Locked::new(&self.connection, venue.critical);
        if let Some(mut driver) = locked.driver() {
            driver.on_tcp_event();
            self.answer_claim(&mut locked);
        }
    }

    /// The end that listens needs none.
    fn take_turn(&mut self, turns: &mut Turns, request: &Request) -> bool {
        let (listens, host) = (Tuple::new(request.local, request.peer).1, request.peer.ip());
        let may_begin = listens || turns.take(self.key(), host);
        if !may_begin && !std::mem::replace(&mut self.awaits_turn, true) {
            turns.queue(self.key(), host);
        }
        may_begin
    }

    fn begin(&mut self, venue: Venue<'_>, request: &Request) {
        let server = if self.connection.is(Flags::INCOMING) { request.local } else { request.peer };
        match Meeting::begin(venue, self.connection.key(), request, server.port()) {
            Ok(meeting) => {
                if meeting.is_listening() && self.began.elapsed() < SLOW_TICK {
                    Locked::new(&self.connection, venue.critical).log(Err(Reason::Waiting));
                }
                self.meeting = Some(meeting);
                self.retry_at = Instant::now() + CONNECT_TIMEOUT;
            }
            Err(reason) => self.fail(venue, reason),
        }
    }

    pub fn fail(&mut self, venue: Venue<'_>, reason: Reason) {
        self.meeting = None;
        // The peer comes when its own end is busy, or at once if it is eager.
        let share = if settings::get().is_eager() { 8 } else { 1 };
        self.retry_at = Instant::now() + (self.began.elapsed() / share).clamp(MIN_RETRY, MAX_RETRY);
        let mut locked = Locked::new(&self.connection, venue.critical);
        match reason {
            _ if locked.request() != self.request => {}
            Reason::Refused
            | Reason::Silent
            | Reason::PortTaken
            | Reason::NotYet
            | Reason::OneShot => locked.log(Err(reason)),
            Reason::Iwarp => locked.refuse(reason, None),
            _ => locked.back_off(reason, FIRST_RETRY_MS),
        }
    }

    pub fn on_cm_event(&mut self, venue: Venue<'_>, raw: &RawEvent) {
        let Some(meeting) = self.meeting.as_mut().filter(|it| it.owns(raw)) else {
            return raw.reject();
        };
        if self.has_link || self.spent.is_some() {
            if meeting.ends_link(raw) {
                self.lose_link(venue);
            }
            return;
        }
        let was_listening = meeting.is_listening();
        match meeting.on_event(venue, raw) {
            Ok(None) if was_listening => self.retry_at = Instant::now() + CONNECT_TIMEOUT,
            Ok(None) => {}
            Ok(Some(met)) => {
                if let Err(reason) = self.attach(venue, met) {
                    Locked::new(&self.connection, venue.critical).cancel_session();
                    self.fail(venue, reason);
                }
            }
            Err(reason) => self.fail(venue, reason),
        }
    }

    pub fn lose_link(&self, venue: Venue<'_>) {
        if let Some(mut driver) = Locked::new(&self.connection, venue.critical).driver() {
            driver.lose_link();
        }
    }

    fn attach(&mut self, venue: Venue<'_>, met: Met) -> Result<(), Reason> {
        let (connection, request) = (self.connection.clone(), self.request.ok_or(Reason::NotYet)?);
        let ring = Locked::new(&connection, venue.critical).prepare_session(&request)?;
        let rings = met.queues.register(ring).map_err(meeting::reason_for)?;
        let link = heap::boxed(Link::new(met.queues, rings)).map_err(meeting::reason_for)?;
        let marker =
            Frame::marker([link.qp().number(), met.peer_qp], link.receive_ring().remote(0, 0));
        let pinned = link.pinned();
        let (machine, mut link) = (Migration::new(met.role, met.tag, marker), Some(link));
        let mut locked = Locked::new(&connection, venue.critical);
        locked.start_session(&request, machine, &mut link)?;
        self.has_link = true;
        self.meeting.as_ref().inspect(|it| connection.listing().set_link(it.route(), pinned));
        self.watch(venue, &locked);
        Ok(())
    }

    /// The worker is to end as soon as it can.
    pub fn retire(&self, venue: Venue<'_>) {
        Locked::new(&self.connection, venue.critical).leave(Wish::Stay, Reason::Credentials);
    }
}

fn check_others(
    request: &Request,
    has_unknown_set: &mut dyn FnMut() -> bool,
) -> Result<(), Reason> {
    if request.exposed_inode.is_some_and(holders::has_stranger) {
        Err(Reason::OtherHolder)
    } else if request.has_unseen_waits && has_unknown_set() {
        Err(Reason::UnseenWaits)
    } else {
        Ok(())
    }
}
