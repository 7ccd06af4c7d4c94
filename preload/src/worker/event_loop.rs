//! The worker's thread.

use std::ffi::c_int;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use abi::cma::RDMA_CM_EVENT_DEVICE_REMOVAL;
use libc::epoll_event;
use os::table::Table;
use os::time::now_ms;
use os::{heap, log};
use rdmacm::internal::cm::{Channel, RawEvent, device};

use super::inbox::{self, Handles, WAKE_TOKEN};
use super::job::{Job, TICK};
use super::meeting::{self, Venue};
use super::turns::Turns;
use crate::connection::{Connection, Locked, deliver_completions};
use crate::reason::Reason;
use crate::set::SETS;
use crate::sys::signals::{self, Critical};
use crate::sys::slab::Pooled;
use crate::sys::{fd, wait};
use crate::{completions, hidden, holders, session, wakers};

const CM_TOKEN: u64 = completions::FIRST_TOKEN - 1;
/// How long the devices stay open after the last job.
const LINGER: Duration = Duration::from_millis(500);
/// How long we go by one look at the process's epoll sets.
const SETS_TTL: Duration = Duration::from_secs(1);
const NO_CHANNEL_RETRY_MS: u64 = 1000;
/// So many events of the connection manager are handled before the sockets have a turn.
const CM_BATCH: usize = 8;

pub fn run(handles: Handles) {
    hidden::become_worker();
    device::use_separate_registry();
    log::expect_failures();
    signals::critical(|critical| {
        loop {
            let mut worker = Worker::new(critical, handles);
            while worker.turn() {}
            worker.close();
            if inbox::stop(critical) {
                break;
            }
        }
    });
}

struct Worker<'a> {
    critical: &'a Critical,
    handles: Handles,
    /// The connection manager's, or -1.
    channel: c_int,
    /// By connection, each with when it is due.
    jobs: Table<(Job, Instant)>,
    turns: Turns,
    next_due: Instant,
    last_busy: Instant,
    last_meeting: Instant,
    unknown_sets: Option<(bool, Instant)>,
    has_lost_device: bool,
}

impl<'a> Worker<'a> {
    fn new(critical: &'a Critical, handles: Handles) -> Self {
        let now = Instant::now();
        Self {
            critical,
            handles,
            channel: -1,
            jobs: Table::default(),
            turns: Turns::default(),
            next_due: now,
            last_busy: now,
            last_meeting: now,
            unknown_sets: None,
            has_lost_device: false,
        }
    }

    fn venue(&self) -> Venue<'a> {
        Venue { critical: self.critical, channel: self.channel, set: self.handles.set }
    }

    /// False when there is nothing more to wait for.
    fn turn(&mut self) -> bool {
        let mut events = [epoll_event { events: 0, u64: 0 }; 64];
        let began = now_ms();
        let timeout = wait::time_until(self.next_due);
        // A process that has been stopped gets EINTR.
        let Ok(count) = wait::wait_on_set(self.handles.set, &mut events, Some(timeout), None)
        else {
            return true;
        };
        // The clock cannot tell when the wait ended: the process may have been stopped since.
        let polled_at = if count == 0 { began + timeout.as_millis() as u64 } else { began };
        let tokens = || events.iter().take(count).map(|event| event.u64);
        // A peer that closes waits for us, so the sockets come before the slow work.
        for token in tokens() {
            match token.checked_sub(completions::FIRST_TOKEN) {
                Some(channel) => {
                    deliver_completions(self.critical, channel as usize);
                    completions::stop_listening_unless_needed(self.critical);
                }
                None => _ = self.jobs.get(token).inspect(|(job, _)| job.on_tcp_event(self.venue())),
            }
        }
        if count < events.len() {
            session::note_caught_up(polled_at);
        }
        for token in tokens() {
            match token {
                WAKE_TOKEN => self.take_requests(),
                CM_TOKEN => self.take_cm_events(),
                _ => {}
            }
        }
        Instant::now() < self.next_due || self.poll_due_jobs()
    }

    fn take_requests(&mut self) {
        fd::clear_event(self.handles.event);
        while let Some(key) = inbox::pop(self.critical) {
            let Some(connection) = Connection::slab().get(key) else { continue };
            let added = self.open_channel().and_then(|()| match self.jobs.get(key.into()) {
                Some(_) => Ok(()),
                None => {
                    let job = (Job::new(connection.clone()), Instant::now());
                    self.jobs.insert(key.into(), job).map(drop).map_err(meeting::reason_for)
                }
            });
            match added {
                Ok(()) => self.poll_job(key.into()),
                Err(reason) => {
                    Locked::new(&connection, self.critical).back_off(reason, NO_CHANNEL_RETRY_MS)
                }
            }
        }
        if inbox::is_retiring(self.critical) {
            self.jobs.values().for_each(|(job, _)| job.retire(self.venue()));
            self.poll_jobs(|_| true);
            self.next_due = Instant::now();
        }
    }

    fn open_channel(&mut self) -> Result<(), Reason> {
        if self.channel < 0 {
            let open = || Channel::open_nonblocking().map(|it| hidden::adopt(it.into_raw()));
            let channel = hidden::opening(open).map_err(meeting::reason_for)?;
            verbs::fork::protect_queues();
            wait::control(
                self.handles.set,
                libc::EPOLL_CTL_ADD,
                channel,
                libc::EPOLLIN as u32,
                CM_TOKEN,
            )
            .inspect_err(|_| hidden::close(channel))
            .map_err(meeting::reason_for)?;
            self.channel = channel;
        }
        Ok(())
    }

    fn take_cm_events(&mut self) {
        for _ in 0..CM_BATCH {
            let Ok(raw) = RawEvent::fetch(self.channel) else { return };
            self.has_lost_device |= raw.kind() == RDMA_CM_EVENT_DEVICE_REMOVAL;
            let (key, venue) = (meeting::key_of(raw.uid()).into(), self.venue());
            match self.jobs.get_mut(key) {
                Some((job, _)) => job.on_cm_event(venue, &raw),
                None => raw.reject(),
            }
            self.poll_job(key);
        }
    }

    fn poll_job(&mut self, key: u64) {
        let Some(host) = self.poll_one_job(key) else { return };
        while let Some(next) = self.turns.next_for(host) {
            self.jobs.get_mut(next.into()).into_iter().for_each(|(job, _)| job.dequeue());
            self.poll_one_job(next.into());
        }
    }

    /// Returns the host for which that has ended a turn.
    fn poll_one_job(&mut self, key: u64) -> Option<IpAddr> {
        let venue = self.venue();
        let (job, due) = self.jobs.get_mut(key)?;
        let mut has_unknown_set = || match self.unknown_sets {
            Some((answer, when)) if when.elapsed() < SETS_TTL => answer,
            _ => {
                self.unknown_sets
                    .insert((holders::has_unknown_set(|fd| SETS.knows(fd)), Instant::now()))
                    .0
            }
        };
        let next = job.poll(venue, &mut self.turns, &mut has_unknown_set);
        let keeps_turn = next.is_some() && job.needs_turn();
        match next {
            Some(time) => {
                *due = time;
                if job.has_meeting() {
                    self.last_meeting = Instant::now();
                }
                self.next_due = self.next_due.min(time);
            }
            None => drop(self.jobs.remove(key)),
        }
        self.last_busy = Instant::now();
        if keeps_turn { None } else { self.turns.give_back(key as u32) }
    }

    fn poll_jobs(&mut self, is_due: impl Fn(Instant) -> bool) {
        let due = self.jobs.values().filter(|(_, time)| is_due(*time)).map(|(job, _)| job.key());
        for key in heap::collect(due).unwrap_or_default() {
            self.poll_job(key.into());
        }
    }

    /// False when the worker may end.
    fn poll_due_jobs(&mut self) -> bool {
        let now = Instant::now();
        // Jobs that are nearly due share this pass.
        self.poll_jobs(|time| time <= now + TICK / 25);
        completions::count_links(self.jobs.values().filter(|(job, _)| job.has_link()).count());
        // The kernel cannot remove Soft-RoCE until we have closed it.
        if self.has_lost_device || now > self.last_meeting + LINGER {
            completions::close_unused(self.critical);
            device::close_unused();
        }
        let linger = if inbox::is_retiring(self.critical) { Duration::ZERO } else { LINGER };
        let first = self.jobs.values().map(|(_, time)| *time).min();
        self.next_due = first.unwrap_or(self.last_busy + linger).max(now + TICK / 25);
        first.is_some() || now < self.last_busy + linger
    }

    fn close(self) {
        completions::close_unused(self.critical);
        device::close_unused();
        wakers::close_unused();
        if self.channel >= 0 {
            hidden::close(self.channel);
        }
    }
}
