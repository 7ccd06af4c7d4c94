//! The protocol machine, driven over its link: completions go in, and work is posted.

use std::time::Instant;

use abi::verbs::*;
use abi::{Errno, Result};
use os::buffers::{ReceiveBuffers, SendBuffers};
use os::heap;
use os::log::warning;
use proto::stream::wire::{Ending, Hello, Iomap, Violation};
use proto::stream::{Area, Machine, Place, Work};
use verbs::{Batch, Completion, CompletionQueue};

use super::host::{Host, HostRef};
use super::meter::Meter;
use super::opening::Opening;
use super::reason::Reason;
use super::sizing::{Growth, Sizing};
use super::status::Status;
use crate::internal::socket::backlog::BacklogEntry;
use crate::internal::socket::link::{Completed, GrownRing, Link};
use crate::internal::socket::reactor::{Handle, Lane, SocketId};
use crate::internal::socket::readiness::Events;

/// A large send goes out in pieces of this size, so that the copy overlaps the transfer.
const PIECE: usize = 64 * 1024;

/// Disconnecting takes a control verb, so a worker does it.
#[derive(Clone, Copy, PartialEq)]
enum Disconnect {
    Unwanted,
    Due,
    Done,
}

pub struct Transport {
    link: Link,
    /// After the link, so that its memory is free however long the id takes.
    id: SocketId,
    machine: Machine,
    sizing: Sizing,
    /// How much work had finished when a send last waited for the ring in vain.
    stuck_at: Option<u64>,
    status: Status,
    meter: Meter,
    host: HostRef,
    owner: Handle,
    disconnect: Disconnect,
    opening: Opening,
    /// Work that its thread was not allowed to post, or that the opening holds.
    unposted: Vec<Work>,
    /// On the server, until a message shows that the client is connected.
    unconfirmed: Option<BacklogEntry>,
    /// The program has closed it, or is exiting.
    is_closing: bool,
    /// Events whose waiters should look again.
    pending_events: Events,
}

impl Transport {
    /// The link must be watched already. A server has a `backlog_entry`.
    pub fn new(
        owner: Handle,
        (id, link): (SocketId, Link),
        peer: Hello,
        host: HostRef,
        backlog_entry: Option<BacklogEntry>,
    ) -> Self {
        let (own, is_server) = (link.hello(), backlog_entry.is_some());
        let greets = !is_server && own.greets && peer.greets;
        let opening = match is_server {
            true => Opening::of_server(own, &peer, link.is_software()),
            false if greets && link.is_software() => Opening::greeting(),
            false => Opening::Over,
        };
        let mut transport = Self {
            machine: link.machine(peer),
            meter: Meter::new(id.record(), !is_server, link.pinned()),
            link,
            id,
            sizing: Sizing::new(owner),
            stuck_at: None,
            status: Status::default(),
            host,
            owner,
            disconnect: Disconnect::Unwanted,
            opening,
            unposted: Vec::new(),
            unconfirmed: backlog_entry,
            is_closing: false,
            pending_events: Events::WAKE_ALL,
        };
        if greets {
            // The read is first, so that it cannot cross a close that the greeting lets go.
            if !opening.is_over() {
                transport.probe();
            }
            transport.greet();
        }
        transport
    }

    pub fn id(&self) -> &SocketId {
        &self.id
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    #[inline]
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    #[inline]
    pub fn owner(&self) -> Handle {
        self.owner
    }

    #[inline]
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    #[inline]
    pub fn status(&self) -> &Status {
        &self.status
    }

    #[inline]
    pub fn status_mut(&mut self) -> &mut Status {
        &mut self.status
    }

    #[inline]
    pub fn pending_events(&mut self) -> &mut Events {
        &mut self.pending_events
    }

    /// No more data will come.
    #[inline]
    pub fn peer_has_ended(&self) -> bool {
        self.status.is_dead() || self.status.is_reset() || self.machine.peer_ending().is_some()
    }

    /// No more data will be taken either.
    #[inline]
    pub fn peer_has_closed(&self) -> bool {
        self.status.is_dead() || self.machine.peer_ending() > Some(Ending::Shutdown)
    }

    /// TCP would be in its closed state.
    pub fn has_ended(&self) -> bool {
        self.status.is_reset() || (self.status.is_write_shut() && self.peer_has_ended())
    }

    /// Whether a closing connection has done all that it can. On iWARP a completion only says that
    /// TCP has the bytes, and the disconnect that follows says that they arrived.
    pub fn is_done_sending(&self) -> bool {
        !self.status.is_working()
            || self.peer_has_closed()
            || (self.machine.is_drained() && !self.link.is_iwarp())
    }

    /// Takes in the completions, and posts what they allow.
    #[inline]
    pub fn progress(&mut self) {
        self.drain();
        self.pump(false);
    }

    /// Runs `call` on the CQ. If that fails the CQ can no longer be waited for, so the connection ends.
    #[inline]
    pub fn with_cq<R>(
        &mut self,
        call: impl FnOnce(&mut CompletionQueue) -> Result<R>,
    ) -> Option<R> {
        call(self.link.cq_mut()).inspect_err(|&error| self.fail_at_once(error)).ok()
    }

    /// Stopping asks for the saved completions with an empty write. Not every iWARP device takes one.
    pub fn save_completions(&mut self, saves: bool) {
        self.machine.saves_completions = saves && !self.link.is_iwarp();
    }

    /// Takes in the completions. [`Self::pump`] is due afterwards.
    #[inline]
    pub fn drain(&mut self) {
        let mut batch = Batch::default();
        if !self.status.is_working()
            || self.link.cq().poll(&mut batch).is_err()
            || !batch.is_empty()
        {
            self.take_completions(&mut batch);
        }
    }

    /// `batch` may have the first of them.
    fn take_completions(&mut self, batch: &mut Batch) {
        let mut is_flushed = false;
        // A peer that never pauses must not keep this thread.
        for round in 0..if self.status.is_dead() { 0 } else { self.link.cq().polls_to_empty() } {
            if (round > 0 || batch.is_empty())
                && let Err(error) = self.link.cq().poll(batch)
            {
                return self.set_dead(error);
            }
            if batch.is_empty() {
                break;
            }
            let (mut slots, mut count) = ([0; Batch::CAPACITY], 0);
            let emptied = batch.iter().filter_map(|it| self.complete(it, &mut is_flushed));
            for (place, slot) in slots.iter_mut().zip(emptied) {
                *place = slot;
                count += 1;
            }
            self.meter.note_completions(&self.machine);
            // Some adapters refuse posts from the moment of the peer's close.
            if count > 0
                && self.status.is_working()
                && self.link.post_receives(slots.into_iter().take(count)).is_err()
            {
                self.fail_for(Reason::Disconnected);
            }
            if !batch.is_full() {
                break;
            }
        }
        if let Some(cause) = self.status.failing()
            && (is_flushed || self.machine.peer_ending().is_some())
        {
            self.set_dead(cause);
        }
    }

    /// Returns the slot of a receive that is to be posted again.
    fn complete(&mut self, completion: Completion, is_flushed: &mut bool) -> Option<u64> {
        if self.status.is_dead() {
            return None;
        }
        match self.link.interpret(completion) {
            Completed::Work(receipt) => {
                self.host.note_answer();
                self.machine.finished(receipt);
                self.pending_events |= Events::OUT;
            }
            Completed::Message { word, slot } => {
                self.host.note_answer();
                self.on_message(word);
                return Some(slot);
            }
            Completed::Foreign => self.on_violation(Violation("a message is not an rsocket's")),
            Completed::Failed { status, is_receive } => {
                // Receives complete in order, so none before this one is still to come.
                *is_flushed |= is_receive;
                self.on_failed_work(status);
            }
        }
        None
    }

    #[cold]
    fn on_failed_work(&mut self, status: u32) {
        const REFUSED_WRITE: &str = "it refused a write to memory that it had offered";
        let id = &*self.id;
        let reason = match status {
            IBV_WC_WR_FLUSH_ERR => Reason::Disconnected,
            _ if self.peer_has_closed() => Reason::PeerClosed,
            IBV_WC_RETRY_EXC_ERR => {
                warning!("{id}: the peer stopped answering; check its host and the network");
                Reason::NoAnswer
            }
            IBV_WC_REM_ACCESS_ERR => {
                warning!(
                    "{id}: reset, because the peer broke the rsocket protocol: {REFUSED_WRITE}"
                );
                Reason::Violation(REFUSED_WRITE)
            }
            _ => {
                warning!("{id}: reset, because a transfer failed with status {status}");
                Reason::TransferFailed
            }
        };
        self.fail_for(reason);
    }

    fn on_message(&mut self, word: u32) {
        if self.unconfirmed.is_some() {
            self.confirm();
        }
        let (unread, before) = (self.machine.inbound.unread_count(), self.machine.peer_ending());
        if let Err(violation) = self.machine.receive(word, |slot| self.link.take_offer(slot)) {
            return self.on_violation(violation);
        }
        let has_data = self.machine.inbound.unread_count() > unread;
        self.pending_events |= if has_data { Events::IN } else { Events::OUT };
        if let Some(ending) = self.machine.peer_ending().filter(|&it| Some(it) != before) {
            self.status.on_peer_ending(before, ending);
            self.pending_events |= Events::WAKE_ALL;
        }
        if self.machine.has_discarded() {
            self.reset(Errno::ECONNRESET);
        }
    }

    /// The client's own confirmation may be lost. `rdma_notify` would say so to the kernel, but a
    /// disconnect soon after that leaves the id impossible to destroy for a minute.
    #[cold]
    fn confirm(&mut self) {
        if let Some(entry) = self.unconfirmed.take() {
            entry.confirm();
        }
        self.opening = Opening::Over;
        if !self.unposted.is_empty() {
            self.owner.schedule(Lane::Events);
        }
    }

    /// Nothing after a violation is believed.
    #[cold]
    fn on_violation(&mut self, Violation(violation): Violation) {
        warning!("{}: reset, because the peer broke the rsocket protocol: {violation}", *self.id);
        self.status.note(Reason::Violation(violation));
        self.status.reset_with_gap(Errno::ECONNRESET);
        self.set_dead(Errno::ECONNRESET);
    }

    /// Posts all that can go. With `flush`, nothing is kept back for merging.
    #[inline(always)]
    pub fn pump(&mut self, flush: bool) {
        if self.sizing.is_active(&self.machine) {
            self.adjust_buffers();
        }
        if self.machine.may_have_work(flush) {
            self.post_all(flush);
        }
        // Upstream's end knows no reset, and learns of it from the disconnect.
        let needs_disconnect =
            self.machine.has_discarded() || (self.is_closing && self.link.is_iwarp());
        if needs_disconnect && self.machine.is_drained() {
            self.want_disconnect();
        }
    }

    fn post_all(&mut self, flush: bool) {
        while self.status.is_working()
            && let Some(work) = self.machine.next_work(flush)
        {
            self.post(work);
            if !self.machine.may_have_work(flush) {
                break;
            }
        }
    }

    /// Nobody is about to read. [`Self::pump`] is due afterwards.
    #[inline]
    pub fn spill(&mut self) {
        self.sizing.spill(&mut self.machine, &mut self.link);
    }

    fn adjust_buffers(&mut self) {
        if self.sizing.adjust(&mut self.machine, &mut self.link) {
            self.meter.note_pinned(self.link.pinned());
        }
    }

    fn post(&mut self, work: Work) {
        if !self.unposted.is_empty()
            || self.opening.holds_work()
            || (self.link.is_software() && self.id.leaves_posts_to_workers())
        {
            if let Err(error) = heap::push(&mut self.unposted, work) {
                self.fail(error);
            }
            return self.owner.schedule(Lane::Events);
        }
        self.post_here(work);
    }

    fn post_here(&mut self, work: Work) {
        if self.status.is_working() && self.link.post(work, self.machine.swaps()).is_err() {
            self.fail_for(Reason::Disconnected);
        }
    }

    /// Whether only the send ring stands in the way of more bytes, and has not been found stuck.
    pub fn awaits_ring(&self) -> bool {
        let Place { area, span } = self.machine.next_place(1);
        let is_stuck = self.stuck_at == Some(self.machine.flight().finished());
        area == Area::Overflow && span.length > 0 && !is_stuck && !self.peer_has_closed()
    }

    /// Until more work finishes, no send is to wait for the ring.
    pub fn give_up_on_ring(&mut self) {
        self.stuck_at = Some(self.machine.flight().finished());
    }

    /// Takes as much of one piece of `data` as the peer has room for. Returns how much. A call that
    /// `can_wait` takes nothing while it [awaits the ring](Self::awaits_ring), which saves a copy.
    #[inline]
    pub fn accept(&mut self, data: &mut SendBuffers<'_>, can_wait: bool) -> usize {
        let place = self.machine.next_place(data.remaining().min(PIECE));
        if place.area == Area::Overflow {
            let waits = can_wait && self.awaits_ring();
            let ring = self.machine.outbound.ring() as usize;
            self.sizing.note_full(&self.machine, if waits { ring / 2 } else { place.span.length });
            if waits {
                return 0;
            }
        }
        if place.span.length == 0 || !self.link.outbound.fill(&self.machine.outbound, place, data) {
            return 0;
        }
        self.machine.outbound.accept(place);
        self.meter.note_sent(&self.machine);
        place.span.length
    }

    /// Moves over the unread bytes after the first `skipped`, as far as they lie in one piece.
    #[inline]
    pub fn peek(&self, skipped: usize, room: &mut ReceiveBuffers<'_>, discards: bool) -> usize {
        let place = self.machine.inbound.unread(skipped);
        if discards {
            room.skip(place.span.length)
        } else {
            self.link.inbound.copy_out(place, room)
        }
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.sizing.note_read(&self.machine, count);
        self.machine.inbound.consume(count);
        self.meter.note_read(&self.machine);
    }

    /// For a worker: the next ring that it is to make, without the socket's lock.
    pub fn take_growth(&mut self) -> Option<Growth> {
        let is_worth_it = self.status.is_working() && !self.is_closing;
        self.sizing.take_growth(&self.machine).filter(|_| is_worth_it)
    }

    pub fn grow(&mut self, growth: Growth, ring: GrownRing) {
        self.sizing.install(growth, ring, &mut self.machine, &mut self.link);
        self.pump(false);
    }

    /// Posts one piece of `data` to what the peer has mapped at `offset`. Returns how much, which is
    /// nothing while there is no room.
    pub fn write_mapped(&mut self, data: &mut SendBuffers<'_>, offset: u64) -> Result<usize> {
        let mut slots = 0..self.machine.iomaps_seen();
        let target = slots.find_map(|slot| self.link.peer_iomap(slot).from(offset));
        let wanted = data.remaining().min(PIECE);
        let written = self.machine.write_direct(target.ok_or(Errno::EINVAL)?, wanted);
        let Some((place, work)) = written else { return Ok(0) };
        self.link.outbound.fill(&self.machine.outbound, place, data);
        if place.span.length < wanted {
            self.sizing.note_full(&self.machine, place.span.length);
        }
        self.meter.note_sent(&self.machine);
        self.post(work);
        Ok(place.span.length)
    }

    /// Tells the peer what its `slot` now maps.
    pub fn announce(&mut self, slot: u16, map: Iomap) {
        if !self.peer_has_closed()
            && let Some(work) = self.machine.announce(slot, map)
        {
            self.post(work);
        }
    }

    /// Posts a probe, if there is room for one.
    pub fn probe(&mut self) {
        if let Some(probe) = self.machine.probe() {
            self.post(probe);
        }
    }

    fn greet(&mut self) {
        if let Some(greeting) = self.machine.greeting() {
            self.post(greeting);
        }
    }

    fn reset(&mut self, error: Errno) {
        self.status.reset(error);
        self.pending_events |= Events::WAKE_ALL;
    }

    /// The program has sent to a peer that has closed.
    pub fn break_pipe(&mut self) {
        self.status.note(Reason::PeerClosed);
        self.reset(Errno::EPIPE);
    }

    /// The connection is dead. The program hears of it once the QP has given up what arrived.
    pub fn fail(&mut self, cause: Errno) {
        if self.status.fail(cause) {
            self.pending_events |= Events::OUT;
            self.want_disconnect();
            self.owner.schedule(Lane::Events);
        }
    }

    #[cold]
    pub fn fail_for(&mut self, reason: Reason) {
        let is_timeout = matches!(reason, Reason::NoAnswer | Reason::UnansweredProbe);
        self.status.note(reason);
        self.fail(if is_timeout { Errno::ETIMEDOUT } else { Errno::ECONNRESET });
    }

    /// As [`Self::fail`], where the CQ can no longer be waited for.
    #[cold]
    pub fn fail_at_once(&mut self, cause: Errno) {
        self.drain();
        self.set_dead(cause);
    }

    fn set_dead(&mut self, cause: Errno) {
        let was_dead = self.status.is_dead();
        self.status.set_dead(
            cause,
            self.machine.peer_ending(),
            self.machine.outbound.undelivered() > 0,
        );
        if let Some(name) = self.status.reason().and_then(|it| it.explain(cause).name())
            && !was_dead
        {
            os::status::count_failure(name, cause);
        }
        self.pending_events |= Events::WAKE_ALL;
        self.want_disconnect();
    }

    fn want_disconnect(&mut self) {
        if self.disconnect == Disconnect::Unwanted {
            self.disconnect = Disconnect::Due;
            self.owner.schedule(Lane::Events);
        }
    }

    /// For a worker. Returns whether it is to disconnect the id now.
    pub fn take_disconnect(&mut self) -> bool {
        let is_due = self.disconnect == Disconnect::Due;
        if is_due {
            self.disconnect = Disconnect::Done;
        }
        is_due
    }

    /// The kernel sends no disconnect for an id whose client has yet to confirm.
    pub fn repeat_disconnect(&mut self) {
        if self.disconnect == Disconnect::Done {
            self.disconnect = Disconnect::Due;
        }
    }

    /// For a worker: does what is due, and returns when more will be.
    pub fn maintain(&mut self, now: Instant) -> Option<Instant> {
        if !self.opening.is_over() {
            self.drain();
            if self.opening.check(self.machine.flight().finished_in_order() > 0, now) {
                self.greet();
            }
        }
        if !self.opening.holds_work() {
            for work in std::mem::take(&mut self.unposted) {
                self.post_here(work);
            }
        }
        self.drain();
        let next_check = self.sizing.maintain(&mut self.machine, &mut self.link, now);
        self.meter.note_pinned(self.link.pinned());
        self.pump(false);
        [self.opening.deadline(), self.await_flush(now), next_check].into_iter().flatten().min()
    }

    /// Returns when a failure will have waited long enough for its flush.
    fn await_flush(&mut self, now: Instant) -> Option<Instant> {
        let (cause, deadline) = (self.status.failing()?, self.status.flush_deadline(now)?);
        if now < deadline {
            return Some(deadline);
        }
        self.set_dead(cause);
        None
    }

    pub fn shutdown(&mut self, read: bool, write: bool) -> Result<()> {
        self.drain();
        let has_ended = self.has_ended();
        self.status.shut(read, write);
        self.pending_events |= Events::WAKE_ALL;
        if has_ended {
            return Err(Errno::ENOTCONN);
        }
        if self.status.is_write_shut() {
            self.machine.end(Ending::Shutdown);
            self.machine.takes_data = !self.status.is_read_shut();
        }
        self.pump(false);
        Ok(())
    }

    /// The peer sees a reset if `aborts`, or if data is left unread.
    pub fn close(&mut self, aborts: bool) {
        self.drain();
        let resets = aborts || self.machine.inbound.unread_count() > 0;
        self.machine.end(if resets { Ending::Reset } else { Ending::Disconnect });
        self.is_closing = true;
        self.pending_events |= Events::WAKE_ALL;
        self.pump(false);
        // The opening may hold the end back, until a worker finds its time over.
        if !self.opening.is_over() {
            self.owner.schedule(Lane::Events);
        }
    }
}
