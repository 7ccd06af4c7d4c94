//! A connection: the protocol machine, driven over its link.
//!
//! Only the peer's own word ends its stream cleanly. Any other end may have lost bytes, so it is an
//! error, which the program sees once all that did arrive is in.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::heat::Heat;
use super::host::HostRef;
use super::iomap::Mapping;
use super::keep_alive::Liveness;
use super::link::{Completed, Link};
use crate::rsocket::readiness::{CHANGE, ERROR, HANGUP, IN, OUT, READ_HANGUP};
use crate::rsocket::service::{Lane, Service, SocketId, Token};
use crate::rsocket::socket::Socket;
use crate::verbs::Completions;
use abi::verbs::*;
use abi::{Errno, Result};
use os::heap;
use os::log::warning;
use proto::stream::wire::{Ending, Hello, Violation};
use proto::stream::{Machine, Work};

/// How long a failed QP has to flush its receives. A removed device never does.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Working,
    /// Nothing more is posted. What has arrived can still surface, until a receive is flushed.
    Failing {
        cause: Errno,
        deadline: Option<Instant>,
    },
    /// Nothing more can be sent or will arrive.
    Cut,
}

/// Disconnecting takes a control verb, so a worker does it.
#[derive(Clone, Copy, PartialEq)]
enum HangUp {
    Unwanted,
    Due,
    Done,
}

pub struct Connection {
    pub(super) mappings: Vec<Mapping>,
    pub link: Link,
    /// After the link, so that its memory is free however long the id takes.
    pub id: SocketId,
    pub(super) machine: Machine,
    pub(super) host: HostRef,
    pub(super) heat: Heat,
    pub(super) liveness: Liveness,
    service: &'static Service,
    token: Token,
    health: Health,
    hang_up: HangUp,
    /// Work that its thread was not allowed to post.
    unposted: Vec<Work>,
    /// On the server, until a message shows that the client is connected.
    pub awaits_first_message: bool,
    pub(super) read_shut: bool,
    pub(super) write_shut: bool,
    /// The program sees the connection as TCP shows one that was reset.
    pub(super) is_reset: bool,
    /// The peer ended its stream before anything failed, so no error is the reader's.
    has_whole_stream: bool,
    /// Why bytes may be missing. The reader is told even if another call has taken `error`.
    gap: Option<Errno>,
    /// The program has closed it, or is exiting.
    is_closing: bool,
    pub(super) orphan_deadline: Option<Instant>,
    pub error: Option<Errno>,
    pub news: u32,
}

impl Connection {
    pub(super) fn new(
        socket: &Socket,
        id: SocketId,
        link: Link,
        peer: Hello,
        host: HostRef,
    ) -> Self {
        Self {
            mappings: Vec::new(),
            machine: Machine::new(link.hello, peer, link.send_ring, link.work_limit),
            link,
            id,
            host,
            heat: Heat::default(),
            liveness: Liveness::default(),
            service: socket.service,
            token: socket.token,
            health: Health::Working,
            hang_up: HangUp::Unwanted,
            unposted: Vec::new(),
            awaits_first_message: socket.origin.is_some(),
            read_shut: false,
            write_shut: false,
            is_reset: false,
            has_whole_stream: false,
            gap: None,
            is_closing: false,
            orphan_deadline: None,
            error: None,
            news: CHANGE,
        }
    }

    #[inline]
    pub(super) fn is_working(&self) -> bool {
        matches!(self.health, Health::Working)
    }

    #[inline]
    pub(super) fn is_cut(&self) -> bool {
        matches!(self.health, Health::Cut)
    }

    /// Other threads see nothing of an exit, as with the kernel's sockets: their calls just wait.
    #[inline]
    pub(super) fn is_exiting(&self) -> bool {
        self.service.is_exiting.load(Ordering::Relaxed)
    }

    /// No more data will come.
    pub(super) fn peer_has_ended(&self) -> bool {
        self.is_cut() || self.is_reset || self.machine.peer_ending().is_some()
    }

    /// No more data will be taken either.
    pub(super) fn peer_has_closed(&self) -> bool {
        self.is_cut() || self.machine.peer_ending() > Some(Ending::Shutdown)
    }

    /// TCP would be in its closed state.
    pub fn has_ended(&self) -> bool {
        self.is_reset || (self.write_shut && self.peer_has_ended())
    }

    /// Whether a closing connection has done all that it can. On iWARP a completion only says that
    /// TCP has the bytes, and the disconnect that follows says that they arrived.
    pub(super) fn is_done_sending(&self) -> bool {
        !self.is_working()
            || self.peer_has_closed()
            || (self.machine.is_drained() && !self.link.is_iwarp)
    }

    /// How many bytes a reader waits for, if it asks for `wanted`.
    pub(super) fn enough(&self, wanted: usize) -> usize {
        wanted.min(self.machine.sure_capacity()).max(1)
    }

    #[inline]
    pub fn events(&self, low_water: usize) -> u32 {
        if self.is_exiting() {
            return 0;
        }
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let (no_input, no_output) =
            (self.read_shut || self.peer_has_ended(), self.write_shut || self.is_reset);
        when(no_input, IN | READ_HANGUP)
            | when(self.machine.unread_count() >= self.enough(low_water), IN)
            | when(no_output || self.peer_has_closed() || self.machine.is_writable(), OUT)
            | when(no_input && no_output, HANGUP)
            | when(self.error.is_some(), ERROR)
    }

    /// For a reader that has found no data. Fails if the stream has ended badly.
    pub(super) fn check_end(&mut self, peeks: bool) -> Result<()> {
        if let Some(gap) = self.gap {
            self.error = None;
            self.gap = self.gap.filter(|_| peeks);
            return Err(gap);
        }
        self.error.take_if(|_| !self.has_whole_stream).map_or(Ok(()), Err)
    }

    /// Takes in the completions, and posts what they allow.
    #[inline]
    pub fn progress(&mut self) {
        self.drain();
        self.pump(false);
    }

    fn drain(&mut self) {
        let mut batch = Completions::EMPTY_BATCH;
        let (capacity, mut is_flushed) = (batch.len(), false);
        // A peer that never pauses must not keep this thread.
        for _ in 0..if self.is_cut() { 0 } else { self.link.completions.polls_to_empty() } {
            let completions = match self.link.completions.poll(&mut batch) {
                Ok([]) => break,
                Ok(completions) => completions,
                Err(error) => return self.cut(error),
            };
            let (mut slots, mut count) = ([0; Completions::EMPTY_BATCH.len()], 0);
            let emptied = completions.iter().filter_map(|it| self.complete(it, &mut is_flushed));
            for (place, slot) in slots.iter_mut().zip(emptied) {
                (*place, count) = (slot, count + 1);
            }
            // Some adapters refuse posts from the moment of the peer's close.
            if count > 0
                && self.is_working()
                && self.link.post_receives(slots.into_iter().take(count)).is_err()
            {
                self.fail(Errno::ECONNRESET);
            }
            if completions.len() < capacity {
                break;
            }
        }
        if let Health::Failing { cause, .. } = self.health
            && (is_flushed || self.machine.peer_ending().is_some())
        {
            self.cut(cause);
        }
    }

    /// Returns the slot of a receive that is to be posted again.
    fn complete(&mut self, completion: &ibv_wc, is_flushed: &mut bool) -> Option<u64> {
        if self.is_cut() {
            return None;
        }
        if completion.status != IBV_WC_SUCCESS {
            // Receives complete in order, so none before this one is still to come.
            *is_flushed |= Link::is_receive(completion);
            self.on_failed_work(completion.status);
            return None;
        }
        self.host.note_answer();
        match self.link.interpret(completion) {
            Completed::Work(receipt) => {
                self.machine.finished(receipt);
                self.news |= OUT;
            }
            Completed::Message { word, slot } => {
                self.receive(word);
                return Some(slot);
            }
            Completed::Foreign => self.refuse(Violation("a message is not an rsocket's")),
        }
        None
    }

    #[cold]
    fn on_failed_work(&mut self, status: u32) {
        let id = &*self.id;
        match status {
            IBV_WC_WR_FLUSH_ERR => {}
            _ if self.peer_has_closed() => {}
            IBV_WC_RETRY_EXC_ERR => {
                warning!("{id}: the peer stopped answering; check its host and the network");
                return self.fail(Errno::ETIMEDOUT);
            }
            IBV_WC_REM_ACCESS_ERR => warning!(
                "{id}: reset, because the peer broke the rsocket protocol: it refused a write to memory that it had offered"
            ),
            _ => warning!("{id}: reset, because a transfer failed with status {status}"),
        }
        self.fail(Errno::ECONNRESET);
    }

    fn receive(&mut self, word: u32) {
        if std::mem::take(&mut self.awaits_first_message) {
            // Its confirmation may be lost. `rdma_notify` would say so to the kernel, but a
            // disconnect soon after that leaves the id impossible to destroy for a minute.
            self.service.find(self.token).inspect(|socket| socket.confirm());
        }
        let (unread, ending) = (self.machine.unread_count(), self.machine.peer_ending());
        if let Err(violation) = self.machine.receive(word, |slot| self.link.take_offer(slot)) {
            return self.refuse(violation);
        }
        self.news |= if self.machine.unread_count() > unread { IN } else { OUT };
        if self.machine.peer_ending() != ending {
            self.news |= CHANGE;
            match self.machine.peer_ending() {
                Some(Ending::Reset) if ending.is_some() => self.reset(Errno::EPIPE),
                Some(Ending::Reset) => self.reset(Errno::ECONNRESET),
                _ => self.has_whole_stream |= !self.is_reset,
            }
        }
        if self.machine.has_discarded() {
            self.reset(Errno::ECONNRESET);
        }
    }

    /// Posts all that can go. With `flush`, nothing is kept back for merging.
    #[inline]
    pub(super) fn pump(&mut self, flush: bool) {
        while self.is_working() {
            let Some(work) = self.machine.next_work(flush) else { break };
            self.post(work);
        }
        // Upstream's end knows no reset, and learns of it from the disconnect.
        let needs_disconnect =
            self.machine.has_discarded() || (self.is_closing && self.link.is_iwarp);
        if needs_disconnect && self.machine.is_drained() {
            self.want_hang_up();
        }
    }

    pub(super) fn post(&mut self, work: Work) {
        if !self.unposted.is_empty() || (self.link.is_software && self.id.leaves_posts_to_workers())
        {
            if let Err(error) = heap::push(&mut self.unposted, work) {
                self.fail(error);
            }
            return self.service.schedule(self.token, Lane::Events);
        }
        self.post_here(work);
    }

    fn post_here(&mut self, work: Work) {
        if self.is_working() && self.link.post(work, self.machine.swaps()).is_err() {
            self.fail(Errno::ECONNRESET);
        }
    }

    pub(super) fn reset(&mut self, error: Errno) {
        // TCP has forgotten a connection whose streams have both ended.
        if !(self.is_reset || (self.write_shut && self.has_whole_stream)) {
            (self.is_reset, self.error) = (true, Some(error));
        }
        self.news |= CHANGE;
    }

    /// Nothing after a violation is believed.
    fn refuse(&mut self, violation: Violation) {
        warning!(
            "{}: reset, because the peer broke the rsocket protocol: {}",
            *self.id,
            violation.0
        );
        self.reset(Errno::ECONNRESET);
        self.gap = Some(Errno::ECONNRESET);
        self.cut(Errno::ECONNRESET);
    }

    /// The connection is dead. The program hears of it once the QP has given up what arrived.
    pub(super) fn fail(&mut self, cause: Errno) {
        match &mut self.health {
            Health::Working => {
                self.health = Health::Failing { cause, deadline: None };
                self.news |= OUT;
                self.want_hang_up();
                self.service.schedule(self.token, Lane::Events);
            }
            // A flush or a refused post says less than the completion that caused it.
            Health::Failing { cause: vague @ Errno::ECONNRESET, .. } => *vague = cause,
            _ => {}
        }
    }

    /// As [`Self::fail`], where the CQ can no longer be waited for.
    pub(super) fn fail_at_once(&mut self, cause: Errno) {
        self.drain();
        self.cut(cause);
    }

    fn cut(&mut self, cause: Errno) {
        match self.machine.peer_ending() {
            _ if self.is_cut() || self.is_reset => {}
            None => {
                self.reset(cause);
                self.gap = Some(cause);
            }
            Some(Ending::Shutdown) if cause != Errno::ECONNRESET => self.reset(cause),
            Some(Ending::Shutdown) if self.machine.undelivered() > 0 => self.reset(Errno::EPIPE),
            Some(_) => {}
        }
        self.health = Health::Cut;
        self.news |= CHANGE;
        self.want_hang_up();
    }

    fn want_hang_up(&mut self) {
        if self.hang_up == HangUp::Unwanted {
            self.hang_up = HangUp::Due;
            self.service.schedule(self.token, Lane::Events);
        }
    }

    /// For a worker. Returns whether it is to disconnect the id now.
    pub(super) fn take_hang_up(&mut self) -> bool {
        let is_due = self.hang_up == HangUp::Due;
        if is_due {
            self.hang_up = HangUp::Done;
        }
        is_due
    }

    /// The kernel sends no disconnect for an id whose client has yet to confirm.
    pub(super) fn repeat_hang_up(&mut self) {
        if self.hang_up == HangUp::Done {
            self.hang_up = HangUp::Due;
        }
    }

    /// For a worker. Returns when a failure will have waited long enough for its flush.
    pub(super) fn tend(&mut self, now: Instant) -> Option<Instant> {
        for work in std::mem::take(&mut self.unposted) {
            self.post_here(work);
        }
        self.progress();
        let Health::Failing { cause, deadline } = &mut self.health else { return None };
        let (cause, deadline) = (*cause, *deadline.get_or_insert(now + FLUSH_LIMIT));
        if now < deadline {
            return Some(deadline);
        }
        self.cut(cause);
        None
    }

    pub(super) fn shutdown(&mut self, read: bool, write: bool) -> Result<()> {
        self.drain();
        let has_ended = self.has_ended();
        self.read_shut |= read;
        self.write_shut |= write;
        if has_ended {
            return Err(Errno::ENOTCONN);
        }
        if self.write_shut {
            self.machine.end(Ending::Shutdown);
            self.machine.takes_data = !self.read_shut;
        }
        self.pump(false);
        Ok(())
    }

    /// The peer sees a reset if `aborts`, or if data is left unread.
    pub(super) fn close(&mut self, aborts: bool) {
        self.drain();
        let resets = aborts || self.machine.unread_count() > 0;
        self.machine.end(if resets { Ending::Reset } else { Ending::Disconnect });
        self.is_closing = true;
        self.pump(false);
    }
}
