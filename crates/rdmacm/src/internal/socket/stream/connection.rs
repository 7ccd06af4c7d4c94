//! A connection: its transport, with the pace, listeners, keep-alive and iomaps that steer it.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use abi::Result;
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::log::warning;
use proto::address::Address;
use proto::stream::wire::Iomap;
use verbs::{CompletionChannel, ProgramMemory};

use super::host::{HostRef, Hosts};
use super::iomaps::{Iomaps, Mapping};
use super::keep_alive::{Action, Prober, Progress};
use super::listeners::{Listen, Listeners, ReadTicket, arm_and_drain};
use super::pace::Pace;
use super::reason::Reason;
use super::transfer;
use super::transport::Transport;
use crate::internal::socket::link::{LocalEvent, Quota};
use crate::internal::socket::options::Liveness;
use crate::internal::socket::readiness::Events;

/// How long a closed connection may live on in all.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(60);

/// What all connections of a process share.
#[derive(Default)]
pub struct Streams {
    hosts: Hosts,
    pub quota: Quota,
    is_exiting: AtomicBool,
}

impl Streams {
    pub fn host_of(&'static self, peer: Option<Address>) -> Result<HostRef> {
        self.hosts.join(peer)
    }

    /// Other threads see nothing of an exit, as with the kernel's sockets: their calls just wait.
    pub fn begin_exit(&self) {
        self.is_exiting.store(true, Ordering::Relaxed);
    }
}

pub struct Connection {
    iomaps: Iomaps,
    transport: Transport,
    pace: Pace,
    listeners: Listeners,
    prober: Prober,
    streams: &'static Streams,
    /// Once the program has closed it.
    orphan_deadline: Option<Instant>,
    /// The next deadline but for the dialogue's, as a worker last found it.
    next_maintenance: Option<Instant>,
    has_new_deadline: bool,
}

impl Connection {
    pub fn new(mut transport: Transport, streams: &'static Streams) -> Self {
        transport.progress();
        Self {
            iomaps: Iomaps::default(),
            transport,
            pace: Pace::default(),
            listeners: Listeners::default(),
            prober: Prober::default(),
            streams,
            orphan_deadline: None,
            next_maintenance: None,
            has_new_deadline: false,
        }
    }

    #[inline]
    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    #[inline]
    pub fn transport_mut(&mut self) -> &mut Transport {
        &mut self.transport
    }

    #[inline]
    pub fn is_exiting(&self) -> bool {
        self.streams.is_exiting.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn events(&self, low_water: usize) -> Events {
        if self.is_exiting() {
            return Events::empty();
        }
        let transport = &self.transport;
        let (status, machine) = (transport.status(), transport.machine());
        let no_input = status.is_read_shut() || transport.peer_has_ended();
        let no_output = status.is_write_shut() || status.is_reset();
        (Events::IN | Events::READ_HANGUP).when(no_input)
            | Events::IN
                .when(machine.inbound.unread_count() >= transfer::enough(transport, low_water))
            | Events::OUT.when(no_output || transport.peer_has_closed() || machine.is_writable())
            | Events::HANGUP.when(no_input && no_output)
            | Events::ERROR.when(status.has_error())
    }

    /// This and the next two are the steps in [`transfer`].
    #[inline]
    pub fn send(
        &mut self,
        data: &mut SendBuffers<'_>,
        can_wait: bool,
        count: &mut usize,
    ) -> Result<bool> {
        if !self.pace.is_busy() && self.transport.machine().is_answering() {
            self.has_new_deadline |= self.pace.note_answer(Instant::now());
            self.transport.save_completions(self.pace.saves_completions());
        }
        let is_exiting = &self.streams.is_exiting;
        self.on_call(count, |transport, count| {
            transfer::send(transport, data, can_wait, is_exiting, count)
        })
    }

    #[inline]
    pub fn receive(
        &mut self,
        room: &mut ReceiveBuffers<'_>,
        flags: c_int,
        least: usize,
        count: &mut usize,
    ) -> Result<bool> {
        self.on_call(count, |transport, count| {
            transfer::receive(transport, room, flags, least, count)
        })
    }

    pub fn write_mapped(
        &mut self,
        data: &mut SendBuffers<'_>,
        offset: u64,
        count: &mut usize,
    ) -> Result<bool> {
        self.on_call(count, |transport, count| {
            transfer::write_mapped(transport, data, offset, count)
        })
    }

    #[inline]
    fn on_call(
        &mut self,
        count: &mut usize,
        step: impl FnOnce(&mut Transport, &mut usize) -> Result<bool>,
    ) -> Result<bool> {
        self.pace.note_call();
        let before = *count;
        let result = step(&mut self.transport, count);
        // A busy connection reads the clock only for its completions.
        if !self.pace.is_busy() && *count > before {
            self.transport.meter().note_activity();
        }
        if self.awaits_tick() {
            self.pace.note_merge();
            self.transport.owner().request_fast_tick();
        }
        result
    }

    /// Whether there are bytes that only a tick may send.
    #[inline]
    fn awaits_tick(&self) -> bool {
        self.pace.is_busy() && self.transport.machine().outbound.waiting() > 0
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.pace.is_busy()
    }

    /// Due after each completion event. Returns whether the connection is to become busy.
    #[inline]
    pub fn wants_ticks(&mut self) -> bool {
        !self.pace.is_busy()
            && (self.pace.note_event(Instant::now()) || self.listeners.has_late_reader())
            && !self.transport.status().is_dead()
            && self.transport.link().can_await()
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        self.pace.set_busy(is_busy);
        self.has_new_deadline = true;
        self.transport.save_completions(is_busy);
        if !is_busy {
            arm_and_drain(&mut self.transport);
            self.transport.pump(false);
        }
        self.settle();
    }

    /// Returns whether the connection stays busy. `has_unseen_waiter` says that the program may be
    /// waiting for it where we cannot tell.
    pub fn on_tick(&mut self, has_unseen_waiter: bool) -> bool {
        let (calls, is_reader_late) = (self.pace.take_calls(), self.listeners.has_late_reader());
        if (calls == 0 && !is_reader_late) || self.transport.status().is_dead() {
            return false;
        }
        // Taking a completion from under a sleeper would cost a second wake-up.
        if is_reader_late || !self.listeners.is_any_asleep() {
            self.transport.progress();
        }
        if self.pace.take_merge() || self.awaits_tick() {
            self.transport.owner().keep_fast_tick();
        }
        let has_news = self.transport.pending_events().contains(Events::IN);
        !(has_unseen_waiter && has_news && self.pace.note_late_data(calls))
    }

    #[inline]
    fn settle(&mut self) {
        self.listeners.settle(&mut self.transport, self.pace.is_busy());
    }

    /// Sends what was kept for merging, and arms the CQ if it is not kept so.
    #[inline]
    pub fn prepare_to_wait(&mut self) {
        if self.pace.is_busy() {
            arm_and_drain(&mut self.transport);
        }
        if self.transport.pending_events().is_empty() {
            self.transport.spill();
        }
        self.transport.pump(true);
    }

    /// The completion channel was readable.
    pub fn on_readable(&mut self) {
        self.listeners.on_readable(&mut self.transport, self.pace.is_busy());
    }

    /// An epoll set has begun to listen to the channel.
    pub fn on_enrolled(&mut self) {
        self.listeners.put_reactor_last(&mut self.transport);
    }

    /// Counts a sleeper if it has to be, after which [`Self::end_poll`] is due. Then it also returns
    /// the channel, if the sleeper is to poll that.
    #[inline]
    pub fn begin_poll(&mut self, listen: Listen) -> Option<Option<RawFd>> {
        if self.transport.status().is_dead() || (listen == Listen::WhileBusy && !self.is_busy()) {
            return None;
        }
        let polls = self.listeners.begin_poll(&mut self.transport, listen);
        self.settle();
        Some(polls.then(|| self.transport.link().channel()))
    }

    #[inline]
    pub fn end_poll(&mut self, listen: Listen, was_readable: bool) {
        self.listeners.end_poll(listen);
        if was_readable {
            self.on_readable();
        }
        self.settle();
    }

    /// Returns the channel to block on, after which [`Self::end_read`] is due. Without one, the
    /// thread is woken through its futex.
    #[inline]
    pub fn begin_read(&mut self) -> Option<(CompletionChannel, ReadTicket)> {
        if self.transport.status().is_dead() || !self.transport.link().can_await() {
            return None;
        }
        let read = self.listeners.begin_read(&mut self.transport);
        self.settle();
        read
    }

    /// Returns whether the other sleepers must be woken.
    #[inline]
    pub fn end_read(&mut self, ticket: ReadTicket, has_seen_event: bool) -> bool {
        let is_busy = self.pace.is_busy();
        let wakes = self.listeners.end_read(&mut self.transport, ticket, has_seen_event, is_busy);
        self.settle();
        wakes
    }

    pub fn has_reader(&mut self) -> bool {
        self.listeners.has_reader(&mut self.transport)
    }

    /// Takes the events whose waiters should look again, and sees to the reader.
    #[inline]
    pub fn take_pending_events(&mut self) -> Events {
        if self.transport.pending_events().contains(Events::WAKE_ALL) {
            self.listeners.interrupt_reader(&mut self.transport);
        }
        std::mem::take(self.transport.pending_events())
    }

    /// For a worker. Returns whether it is to raise an event now, for [`Self::hold_event`].
    pub fn take_interrupt(&mut self, now: Instant) -> bool {
        self.listeners.take_interrupt(now)
    }

    /// Gives the event back if it is no longer needed.
    pub fn hold_event(&mut self, event: LocalEvent) -> Option<LocalEvent> {
        self.listeners.hold_event(event)
    }

    /// When a worker is next needed, if a call has changed that.
    #[inline]
    pub fn take_new_deadline(&mut self) -> Option<Option<Instant>> {
        std::mem::take(&mut self.has_new_deadline).then(|| self.deadline())
    }

    fn deadline(&self) -> Option<Instant> {
        [self.next_maintenance, self.orphan_deadline, self.pace.dialogue_end()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether a change to the iomaps need not wait for room to announce it.
    pub fn can_change_iomaps(&mut self) -> bool {
        self.transport.progress();
        self.transport.machine().flight().has_room() || !self.transport.status().is_working()
    }

    /// Takes the mapping, unless it fails.
    pub fn map(&mut self, mapping: &mut Option<Mapping>, offset: u64) -> Result<()> {
        let extent = mapping.as_ref().map(Mapping::extent);
        let slot = self.iomaps.insert(mapping, self.transport.machine().peer_iomap_slots())?;
        if let Some((slot, extent)) = slot.zip(extent) {
            self.transport.announce(slot, Iomap { offset, extent });
        }
        Ok(())
    }

    /// The peer is told, so that its next write there fails without harming the connection.
    pub fn unmap(&mut self, memory: ProgramMemory) -> Result<Mapping> {
        let (slot, mapping) = self.iomaps.remove(memory)?;
        if let Some(slot) = slot {
            self.transport.announce(slot, Iomap::default());
        }
        Ok(mapping)
    }

    pub fn take_iomaps(&mut self) -> Iomaps {
        std::mem::take(&mut self.iomaps)
    }

    pub fn restart_keep_alive(&mut self) {
        self.prober.restart();
    }

    /// After a while it is freed even if it has not delivered everything.
    pub fn close(&mut self, aborts: bool) {
        self.transport.close(aborts);
        self.orphan_deadline = Some(Instant::now() + ORPHAN_TIMEOUT);
        self.has_new_deadline = true;
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.orphan_deadline.is_some_and(|deadline| now >= deadline)
    }

    /// For a worker: does what is due, and returns when more will be.
    pub fn maintain(&mut self, options: &Liveness, now: Instant) -> Option<Instant> {
        self.pace.check_dialogue(now);
        self.transport.save_completions(self.pace.saves_completions());
        self.settle();
        let deadlines = [
            self.transport.maintain(now),
            self.keep_alive(options, now),
            self.listeners.interrupt_time(),
        ];
        self.next_maintenance = deadlines.into_iter().flatten().min();
        self.deadline()
    }

    fn keep_alive(&mut self, options: &Liveness, now: Instant) -> Option<Instant> {
        let transport = &mut self.transport;
        if !transport.status().is_working() || transport.peer_has_closed() {
            return None;
        }
        match self.prober.check(options, progress_of(transport), now) {
            Action::None => {}
            Action::Probe => {
                transport.probe();
                self.prober.note_probe(progress_of(transport), now);
            }
            Action::GiveUp => {
                let id = &**transport.id();
                warning!("{id}: a probe had no answer; check the peer and the network");
                transport.fail_for(Reason::UnansweredProbe);
                return None;
            }
        }
        self.prober.next_check(options, now)
    }
}

fn progress_of(transport: &Transport) -> Progress {
    let machine = transport.machine();
    Progress {
        works_started: machine.flight().started(),
        works_finished: machine.flight().finished_in_order(),
        bytes_accepted: machine.outbound.accepted(),
    }
}
