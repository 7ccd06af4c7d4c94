//! A socket under its lock. Unlocking tells the waiters what has changed, and ends a session that
//! has nothing left to do.

use std::net::SocketAddr;
use std::sync::MutexGuard;
use std::time::Duration;

use libc::{IPPROTO_TCP, SO_RCVTIMEO, SO_SNDTIMEO};
use os::pages::Pages;
use proto::migration::{Migration, Phase, WINDOW, Wish};

use super::record::{Connection, Flags, Request, State, next_epoch};
use crate::completions::{self, Demand};
use crate::journal::{Journal, Journals};
use crate::link::Link;
use crate::reason::Reason;
use crate::session::{Driver, Session};
use crate::set::Watch;
use crate::sys::signals::Critical;
use crate::sys::slab::{Pooled, Ref};
use crate::sys::{fd, tcp};
use crate::usage::Direction;
use crate::{claims, settings};

/// Each lets an impostor see or guess 48 bits of digests.
const MAX_FAILED_PROOFS: u8 = 4;
const FIRST_RETRY_MS: u64 = 100;
const FIRST_RETRY_AFTER_RDMA_MS: u64 = 2000;
const MAX_RETRY_MS: u64 = 60_000;

/// Takes in the events of one completion channel.
#[inline]
pub fn deliver_completions(critical: &Critical, channel: usize) {
    completions::drain(critical, channel, |key| {
        if let Some(connection) = Connection::slab().get(key)
            && let Some(mut driver) = Locked::new(&connection, critical).driver()
        {
            driver.on_completion();
        }
    });
}

pub struct Locked<'a> {
    connection: &'a Connection,
    critical: &'a Critical,
    state: MutexGuard<'a, State>,
    news: i16,
}

impl<'a> Locked<'a> {
    #[inline]
    pub fn new(connection: &'a Connection, critical: &'a Critical) -> Self {
        let mut locked = Self { connection, critical, state: connection.state(critical), news: 0 };
        if locked.phase() == Some(Phase::Linked) {
            locked.take_over();
        }
        locked
    }

    #[inline]
    pub fn phase(&self) -> Option<Phase> {
        self.machine().map(Migration::phase)
    }

    #[inline]
    pub fn machine(&self) -> Option<&Migration> {
        self.state.session.as_ref().map(Session::machine)
    }

    /// Whether TCP has yet to bring bytes that the program has already had from the ring.
    pub fn is_behind(&self) -> bool {
        self.machine().is_some_and(Migration::is_behind)
    }

    pub fn session(&mut self) -> Option<&mut Session> {
        self.state.session.as_mut()
    }

    #[inline]
    pub fn driver(&mut self) -> Option<Driver<'_>> {
        let State { journal, link, session, .. } = &mut *self.state;
        let (tcp, usage) = (self.connection.tcp(), self.connection.usage());
        Some(Driver::new(tcp, usage, journal.as_ref()?, link.as_deref_mut(), session.as_mut()?))
    }

    /// The poll events that hold now. `None` if the kernel knows them.
    #[inline]
    pub fn events(&mut self) -> Option<i16> {
        if self.state.is_dialing {
            return Some(0);
        }
        let mut driver = self.driver()?;
        driver.refresh();
        Some(driver.events())
    }

    pub fn log(&self, transport: Result<&str, Reason>) {
        let peer = self.state.names.map(|[_, peer]| peer).or(self.state.request.map(|it| it.peer));
        self.connection.log(self.critical, peer, transport);
    }

    pub fn names(&self) -> Option<[SocketAddr; 2]> {
        self.state.names
    }

    /// The socket now leads to a relay, and never moves.
    pub fn set_names(&mut self, names: [SocketAddr; 2]) {
        self.state.names = Some(names);
        self.connection.set(Flags::RELAYED);
        self.connection.listing().set_relayed();
        self.connection.set_pin(Reason::Loopback);
        self.withdraw();
        self.log(Ok("the peer speaks plain rsockets, through a relay"));
    }

    #[inline]
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        let [receive, send] = self.state.timeouts;
        if direction == Direction::In { receive } else { send }
    }

    #[inline]
    pub fn reports_unread(&self) -> bool {
        self.state.reports_unread
    }

    /// Reads the options that a call must obey without the kernel.
    pub fn read_options(&mut self) {
        let tcp = self.connection.tcp();
        self.state.timeouts = [SO_RCVTIMEO, SO_SNDTIMEO].map(|name| tcp.timeout(name));
        self.state.reports_unread = tcp.number(IPPROTO_TCP, libc::TCP_INQ) == Ok(1);
        self.connection.set_nonblocking(fd::is_nonblocking(tcp.0));
    }
}

// Asking for a move, and calling it off.
impl Locked<'_> {
    pub fn request(&self) -> Option<Request> {
        self.state.request
    }

    /// False if the socket has been closed.
    pub fn set_request(&mut self, request: Request) -> bool {
        self.state.serial = self.state.serial.wrapping_add(1);
        self.state.request = Some(Request { serial: self.state.serial, ..request });
        let is_open = !self.connection.set(Flags::REQUESTED).contains(Flags::CLOSED);
        if !is_open {
            self.withdraw();
        }
        is_open
    }

    pub fn withdraw(&mut self) {
        if self.state.request.take().is_some() {
            self.connection.clear(Flags::REQUESTED);
            self.connection.changed().notify();
        }
    }

    /// Leaves it on TCP for a while, or with `None` for good.
    pub fn refuse(&mut self, reason: Reason, milliseconds: Option<u64>) {
        match milliseconds {
            Some(time) => self.connection.postpone(time),
            None => self.connection.set_pin(reason),
        }
        if !self.connection.is(Flags::RELAYED | Flags::LISTENING) {
            self.log(Err(reason));
        }
        self.withdraw();
    }

    /// As [`Self::refuse`], for twice as long as the last time.
    pub fn back_off(&mut self, reason: Reason, first_ms: u64) {
        let time = (first_ms << self.state.failures.min(16)).min(MAX_RETRY_MS);
        self.state.failures = self.state.failures.saturating_add(1);
        self.refuse(reason, Some(time));
    }

    /// Begins the return, and does not wait for it.
    pub fn leave(&mut self, wish: Wish, reason: Reason) {
        if let Some(mut driver) = self.driver() {
            driver.leave(wish, reason);
        }
        self.log_session();
        self.withdraw();
    }
}

// Other processes.
impl Locked<'_> {
    pub fn lacks_journal(&self) -> bool {
        self.state.journal.is_none()
            && self.connection.pin().is_none()
            && !self.connection.is(Flags::LISTENING)
    }

    /// For a fork. A socket that gets no journal could not be recovered, so it does not move.
    pub fn give_journal(&mut self, journals: Option<&mut Journals>) {
        if self.lacks_journal() {
            self.state.journal = journals.and_then(Journals::take);
        }
        if self.lacks_journal() {
            self.refuse(Reason::NoMemory, None);
        }
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.state.journal.as_ref()
    }

    pub fn is_exposed(&self) -> bool {
        self.connection.is(Flags::EXPOSED) || self.journal().is_some_and(Journal::is_exposed)
    }

    /// Lets another process have the socket without asking, unless this one is in the midst of
    /// using it. A thread that only sleeps is woken by the marker, and then claims it again.
    pub fn release_claim(&mut self) {
        let (connection, tcp) = (self.connection, self.connection.tcp());
        let before = connection.set(Flags::SHARED);
        if before.intersects(Flags::MANAGED | Flags::UNCLAIMED | Flags::LISTENING) {
            return;
        }
        self.withdraw();
        connection.set(Flags::UNCLAIMED);
        if connection.has_calls() || connection.is(Flags::STDIO) {
            claims::share(tcp);
            connection.clear(Flags::UNCLAIMED);
        } else if before.contains(Flags::SHARED) || self.state.serial != 0 {
            claims::release(tcp);
        }
    }

    /// False while another process has yet to return the connection. If that one has died, this
    /// leaves a session that finishes its work.
    pub fn try_claim(&mut self) -> bool {
        let (connection, tcp) = (self.connection, self.connection.tcp());
        if !connection.is(Flags::UNCLAIMED) {
            return true;
        }
        if !claims::share(tcp) {
            return false;
        }
        if claims::is_moved(tcp) {
            if !claims::begin_recovery(tcp) {
                return false;
            }
            self.recover();
        }
        if let Ok(offsets) = tcp.offsets() {
            connection.usage().align(Direction::Out, offsets.written);
            connection.usage().align(Direction::In, offsets.arrived.wrapping_sub(tcp.unread()));
        }
        connection.set_nonblocking(fd::is_nonblocking(tcp.0));
        connection.clear(Flags::UNCLAIMED);
        true
    }

    fn recover(&mut self) {
        let tcp = self.connection.tcp();
        let saved =
            self.journal().and_then(Journal::checkpoint).and_then(|it| Migration::resume(&it));
        match saved {
            // Another heir has been quicker.
            _ if !claims::is_moved(tcp) => claims::end_recovery(tcp),
            Some(machine) => {
                self.state.session = Some(Session::new(machine));
                self.connection.set(Flags::MANAGED);
                self.read_options();
                // The kernel's registrations may be silenced.
                self.connection.watches().for_each(|watch| watch.take_over());
                self.leave(Wish::HandOver, Reason::OtherUser);
            }
            None => {
                tcp.reset();
                self.connection.watches().for_each(|watch| watch.restore());
                claims::mark_returned(tcp);
                self.refuse(Reason::Reset, None);
            }
        }
    }

    /// After one of several descriptors is closed, which has ended our record locks.
    pub fn claim_again(&mut self) {
        let (connection, tcp) = (self.connection, self.connection.tcp());
        let is_ours = match self.state.session {
            Some(_) => claims::take(tcp),
            None => {
                !connection.is(Flags::SHARED)
                    || connection.is(Flags::UNCLAIMED)
                    || claims::share(tcp)
            }
        };
        if !is_ours {
            self.abandon();
            connection.set(Flags::UNCLAIMED);
        }
    }

    /// Leaves what remains of a return to the socket's other holders.
    pub fn abandon(&mut self) {
        self.state.session = None;
        self.state.is_dialing = false;
        self.connection.watches().for_each(|watch| watch.forget());
        self.stop_managing();
    }

    /// No relative may see the ring through a process that has closed the socket.
    pub fn drop_journal(&mut self) {
        self.state.journal = None;
    }
}

// The start and the end of a session.
impl Locked<'_> {
    /// Makes sure that the request stands, and takes the socket for this process.
    fn reserve(&mut self, request: &Request) -> Result<(), Reason> {
        let tcp = self.connection.tcp();
        if self.request() != Some(*request) || self.connection.is(Flags::MANAGED | Flags::UNCLAIMED)
        {
            return Err(Reason::NotYet);
        }
        if let Some(reason) = self.connection.pin().or_else(|| self.journal()?.pin()) {
            self.refuse(reason, None);
            return Err(reason);
        }
        let peer = tcp.peer().ok().and_then(|it| it.socket_addr()).map(|it| (it.ip(), it.port()));
        if tcp.state() != Ok(tcp::ESTABLISHED)
            || peer != Some((request.peer.ip(), request.peer.port()))
        {
            return Err(Reason::NotYet);
        }
        if !self.connection.watches().all(|watch| watch.can_be_taken()) {
            return Err(Reason::OneShot);
        }
        if self.is_exposed() && request.exposed_inode.is_none() || !claims::take(tcp) {
            return Err(Reason::OtherUser);
        }
        Ok(())
    }

    /// The first half of starting a session: the send ring, to be registered without the lock.
    pub fn prepare_session(&mut self, request: &Request) -> Result<Pages, Reason> {
        self.reserve(request)?;
        if self.state.journal.is_none() {
            self.state.journal = Journals::new(1).ok().and_then(|mut it| it.take());
        }
        let ring = self.journal().and_then(|it| it.ring().alias(WINDOW as usize).ok());
        ring.ok_or(Reason::NoMemory)
    }

    /// Instead of the second half.
    pub fn cancel_session(&mut self) {
        if !self.connection.is(Flags::MANAGED | Flags::UNCLAIMED | Flags::CLOSED) {
            claims::share(self.connection.tcp());
        }
    }

    /// It takes the link if it succeeds.
    pub fn start_session(
        &mut self,
        request: &Request,
        machine: Migration,
        link: &mut Option<Box<Link>>,
    ) -> Result<(), Reason> {
        self.reserve(request)?;
        self.journal().inspect(|journal| journal.save(&machine.checkpoint()));
        claims::mark_moved(self.connection.tcp());
        self.state.link = link.take();
        self.state.session = Some(Session::new(machine));
        self.read_options();
        self.connection.set(Flags::MANAGED);
        self.take_over();
        if let Some(mut driver) = self.driver() {
            driver.on_completion();
        }
        Ok(())
    }

    /// The link, once it is of no more use.
    pub fn take_spent_link(&mut self) -> Option<Box<Link>> {
        let State { link, session, .. } = &mut *self.state;
        link.take_if(|link| session.as_mut().is_none_or(|session| session.let_go_of(link)))
    }

    /// Takes over the epoll registrations, once no call is under way.
    fn take_over(&mut self) {
        if self.connection.has_calls() {
            return;
        }
        for watch in self.connection.watches().filter(|it| !it.is_taken() && it.set().is_waited()) {
            self.take_over_watch(&watch);
        }
        if let Some(session) = self.session() {
            session.set_alone();
        }
    }

    pub fn take_over_watch(&self, watch: &Ref<Watch>) {
        watch.take_over();
        Watch::enqueue(watch, self.critical);
    }

    pub fn is_dialing(&self) -> bool {
        self.state.is_dialing
    }

    /// While a direct peer is tried, the socket has no events.
    pub fn begin_dialing(&mut self) {
        self.state.is_dialing = true;
        self.read_options();
        self.connection.set(Flags::MANAGED);
        self.connection.watches().for_each(|watch| watch.take_over());
    }

    pub fn end_dialing(&mut self) {
        if std::mem::take(&mut self.state.is_dialing) {
            self.restore_watches();
            self.stop_managing();
        }
    }

    fn restore_watches(&self) {
        self.connection.watches().filter(|it| it.is_taken()).for_each(|watch| watch.restore());
    }

    fn stop_managing(&mut self) {
        self.connection.clear(Flags::MANAGED);
        self.connection.listing().end_session();
        self.state.demand = None;
        self.connection.watches().for_each(|watch| watch.set().wakers().wake());
        self.news = !0;
    }

    fn log_session(&self) {
        match self.state.session.as_ref().map(|it| (it.reason(), it.has_moved())) {
            Some((Some(Reason::Closed), _) | (None, false)) | None => {}
            Some((Some(reason), _)) => self.log(Err(reason)),
            Some((None, true)) if settings::get().is_eager() => self.log(Ok("RS_RDMA is eager")),
            Some((None, true)) => self.log(Ok("it is busy")),
        }
    }

    #[cold]
    fn end_session(&mut self) {
        let Some(session) = self.state.session.take() else { return };
        let tcp = self.connection.tcp();
        if session.is_read_shut() {
            let _ = tcp.shut_down(libc::SHUT_RD);
        }
        self.restore_watches();
        claims::mark_returned(tcp);
        self.connection.usage().restart();
        self.stop_managing();

        let reason = session.reason().unwrap_or(Reason::Peer);
        self.state.failed_proofs += u8::from(session.has_risked_digests());
        if session.has_moved() {
            self.state.failed_proofs = 0;
        }
        let first_ms = if session.has_moved() { FIRST_RETRY_AFTER_RDMA_MS } else { FIRST_RETRY_MS };
        match (reason, self.request()) {
            _ if self.state.failed_proofs >= MAX_FAILED_PROOFS => {
                self.refuse(Reason::Unproven, None)
            }
            (Reason::Stalled | Reason::LinkLost | Reason::Slow, _)
            | (Reason::Unproven | Reason::UnseenCalls, _) => self.back_off(reason, first_ms),
            // The peer may be about to wait for the next move, in another process.
            (Reason::Peer, Some(request)) if settings::get().is_eager() => {
                _ = self.set_request(request)
            }
            // Unless this process goes on using it, the other may move it.
            (Reason::OtherUser, _) if !session.is_resumed() => {
                self.release_claim();
                next_epoch();
            }
            (Reason::Idle, _) => {
                self.state.failures = 0;
                self.withdraw();
            }
            _ => self.withdraw(),
        }
    }
}

// Telling the waiters.
impl Locked<'_> {
    pub fn is_managed(&self) -> bool {
        self.state.session.is_some() || self.state.is_dialing
    }

    /// A sleeper does this before it listens, so that its own news does not wake it.
    #[inline]
    pub fn publish(&mut self) {
        self.publish_except(None);
    }

    #[inline]
    pub fn publish_except(&mut self, skipped: Option<&Ref<Watch>>) {
        if let Some(session) = self.session() {
            let news = session.take_news();
            self.news |= news;
            if news == !0 {
                self.log_session();
            }
            let listing = self.connection.listing();
            let needs_events = self.driver().is_some_and(|driver| {
                listing.follow(driver.machine(), driver.unposted());
                driver.needs_events()
            });
            if needs_events != self.state.demand.is_some() {
                self.state.demand = needs_events.then(|| Demand::new(self.critical));
            }
            if self.phase() == Some(Phase::Tcp) {
                self.end_session();
            }
        }
        if self.news != 0 {
            self.connection.changed().notify();
            self.connection.wakers().wake();
            let events = std::mem::take(&mut self.news).cast_unsigned().into();
            for watch in self.connection.watches().filter(|it| it.wanted(events) != 0) {
                if skipped.map(Ref::key) != Some(watch.key()) {
                    Watch::enqueue(&watch, self.critical);
                }
            }
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.publish();
    }
}
