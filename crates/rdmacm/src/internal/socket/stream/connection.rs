//! A connection: its transport, with the poll mode, keep-alive and iomaps that steer it.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use abi::Result;
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::log::warning;
use proto::address::Address;
use proto::stream::wire::Iomap;
use verbs::ProgramMemory;

use super::host::{HostRef, Hosts};
use super::iomaps::{Iomaps, Mapping};
use super::keep_alive::{Action, Prober, Progress};
use super::poll_mode::{PollMode, Polling};
use super::reason::Reason;
use super::transfer;
use super::transport::Transport;
use crate::internal::socket::options::Liveness;
use crate::internal::socket::readiness::Events;

/// How long a closed connection may live on in all.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(60);

/// What all connections of a process share.
#[derive(Default)]
pub struct Streams {
    hosts: Hosts,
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
    polling: Polling,
    prober: Prober,
    streams: &'static Streams,
    /// Once the program has closed it.
    orphan_deadline: Option<Instant>,
}

impl Connection {
    pub fn new(mut transport: Transport, streams: &'static Streams) -> Self {
        transport.progress();
        Self {
            iomaps: Iomaps::default(),
            transport,
            polling: Polling::default(),
            prober: Prober::default(),
            streams,
            orphan_deadline: None,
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

    #[inline]
    pub fn events(&self, low_water: usize) -> Events {
        if self.is_exiting() {
            return Events::empty();
        }
        let transport = &self.transport;
        let (status, machine) = (transport.status(), transport.machine());
        let no_input = status.is_read_shut() || transport.peer_has_ended();
        let no_output = status.is_write_shut() || status.is_reset();
        (Events::IN | Events::READ_HANGUP).when(no_input)
            | Events::IN.when(machine.unread_count() >= transfer::enough(transport, low_water))
            | Events::OUT.when(no_output || transport.peer_has_closed() || machine.is_writable())
            | Events::HANGUP.when(no_input && no_output)
            | Events::ERROR.when(status.has_error())
    }

    /// This and the next two are the steps in [`transfer`].
    #[inline]
    pub fn send(&mut self, data: &mut SendBuffers<'_>, count: &mut usize) -> Result<bool> {
        let is_exiting = &self.streams.is_exiting;
        self.on_call(count, |transport, count| transfer::send(transport, data, is_exiting, count))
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
        self.polling.note_call();
        let before = *count;
        let result = step(&mut self.transport, count);
        // A busy connection reads the clock only for its completions.
        if !self.polling.is_by_caller() && *count > before {
            self.transport.meter().note_activity();
        }
        if self.awaits_tick() {
            self.polling.note_merge();
            self.transport.owner().request_fast_tick();
        }
        result
    }

    /// Whether there are bytes that only a tick may send.
    #[inline]
    fn awaits_tick(&self) -> bool {
        self.polling.is_by_caller() && self.transport.machine().waiting() > 0
    }

    pub fn is_caller_polled(&self) -> bool {
        self.polling.is_by_caller() && !self.transport.status().is_dead()
    }

    /// For the reactor, which sets the mode next. Returns whether the connection is busy.
    pub fn on_completion_event(&mut self, now: Instant) -> bool {
        self.transport.take_event();
        self.polling.note_event(now)
    }

    /// Returns whether that is a change.
    pub fn set_poll_mode(&mut self, mode: PollMode) -> bool {
        let is_change = self.polling.set_mode(mode);
        self.transport.save_completions(mode == PollMode::Caller);
        match mode {
            PollMode::Caller => self.transport.progress(),
            PollMode::Reactor => self.transport.watch_again(),
        }
        is_change
    }

    /// For a tick. Returns whether the program has used the connection since the last.
    pub fn take_use(&mut self) -> bool {
        self.polling.take_call() && !self.transport.status().is_dead()
    }

    /// For a tick that leaves the connection to the caller.
    pub fn on_tick(&mut self) {
        // Taking a completion from under a sleeper would cost a second wake-up.
        if !self.polling.has_cq_waiters() {
            self.transport.progress();
        }
        if self.polling.take_merge() || self.awaits_tick() {
            self.transport.owner().keep_fast_tick();
        }
    }

    /// Sends what was kept for merging, and arms the CQ if the reactor does not.
    pub fn prepare_to_wait(&mut self) {
        self.transport.pump(true);
        if self.polling.is_by_caller() {
            self.transport.arm_and_progress();
        }
    }

    /// Returns the channel that a sleeper must watch, after which [`Self::end_cq_wait`] is due.
    pub fn begin_cq_wait(&mut self) -> Option<RawFd> {
        self.is_caller_polled().then(|| {
            self.polling.add_cq_waiter();
            self.transport.link().channel()
        })
    }

    pub fn end_cq_wait(&mut self, was_readable: bool) {
        self.polling.remove_cq_waiter();
        if !was_readable {
            return;
        }
        self.transport.take_event();
        if self.polling.is_by_caller() && !self.polling.has_cq_waiters() {
            self.transport.progress();
        } else {
            // The reactor or another sleeper still needs an event.
            self.transport.arm_and_progress();
        }
    }

    /// Whether a change to the iomaps need not wait for room to announce it.
    pub fn can_change_iomaps(&mut self) -> bool {
        self.transport.progress();
        self.transport.machine().can_start() || !self.transport.status().is_working()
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

    /// Returns when it is to be freed even if it has not delivered everything.
    pub fn close(&mut self, aborts: bool) -> Instant {
        self.transport.close(aborts);
        *self.orphan_deadline.insert(Instant::now() + ORPHAN_TIMEOUT)
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.orphan_deadline.is_some_and(|deadline| now >= deadline)
    }

    /// For a worker: does what is due, and returns when more will be.
    pub fn maintain(&mut self, options: &Liveness, now: Instant) -> Option<Instant> {
        let deadlines =
            [self.transport.maintain(now), self.keep_alive(options, now), self.orphan_deadline];
        deadlines.into_iter().flatten().min()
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
        works_started: machine.works_started(),
        works_finished: machine.works_finished(),
        bytes_accepted: machine.accepted(),
    }
}
