//! Who waits on a connection's completion channel.
//!
//! A thread that sleeps for the connection does, and the reactor stands in while none does. A call
//! without a time-out blocks in `read`, which is cheapest and takes signals as a socket call does.
//! It is then the *reader*: only it may take an event, and other sleepers *follow* it on a futex.

use std::time::{Duration, Instant};

use os::thread;
use verbs::{CompletionChannel, CompletionQueue};

use super::transport::Transport;
use crate::internal::socket::link::LocalEvent;
use crate::internal::socket::reactor::Lane;

/// A reader that is to be interrupted mostly wakes by itself, from the completion of an ending.
const INTERRUPT_DELAY: Duration = Duration::from_millis(5);
/// Between tries, if the device refuses.
const INTERRUPT_RETRY: Duration = Duration::from_millis(200);

/// How a sleeper that polls the channel stands to the reactor.
#[derive(Clone, Copy, PartialEq)]
pub enum Listen {
    /// It takes the reactor's place.
    Always,
    /// Only where the reactor does not listen. A task may leave its wait standing, and a thread
    /// with many sockets would spend more on their channels than it saves.
    WhileBusy,
}

/// Names one sleep of a reader.
#[derive(Clone, Copy, PartialEq)]
pub struct ReadTicket(u32);

enum Interrupt {
    Unwanted,
    Wanted(Option<Instant>),
    Raised(LocalEvent),
}

struct Reader {
    thread: usize,
    ticket: ReadTicket,
    /// Somebody else has seen its event. It may be held up in a signal handler.
    is_late: bool,
    interrupt: Interrupt,
}

pub struct Listeners {
    reactor_listens: bool,
    /// The sleepers of each kind of [`Listen`].
    threads: u32,
    others: u32,
    reader: Option<Reader>,
    reads: u32,
    has_followers: bool,
    /// An event that the reader has seen may be gone: the channel has had another reader or CQ.
    is_shared: bool,
}

impl Default for Listeners {
    fn default() -> Self {
        Self {
            reactor_listens: true,
            threads: 0,
            others: 0,
            reader: None,
            reads: 0,
            has_followers: false,
            is_shared: false,
        }
    }
}

impl Listeners {
    /// A reader's own thread can only be here through a signal handler, which may never return to
    /// it. So that ends its turn, and its `read` no longer blocks.
    #[inline]
    pub fn has_reader(&mut self, transport: &mut Transport) -> bool {
        if self.reader.as_ref().is_some_and(|reader| reader.thread == thread::id()) {
            self.evict_reader(transport);
        }
        self.reader.is_some()
    }

    #[cold]
    fn evict_reader(&mut self, transport: &mut Transport) {
        self.is_shared = true;
        self.remove_reader(transport);
        transport.with_cq(CompletionQueue::take_event);
        self.after_event(transport, false);
        // Followers now depend on the reactor, or on its ticks.
        self.has_followers = false;
        transport.owner().schedule(Lane::Events);
    }

    #[inline]
    fn remove_reader(&mut self, transport: &Transport) {
        if let Some(Reader { interrupt: Interrupt::Raised(event), .. }) = self.reader.take() {
            transport.owner().reactor().retire(event);
        }
    }

    #[inline]
    pub fn is_any_asleep(&self) -> bool {
        self.threads > 0 || self.others > 0 || self.reader.is_some()
    }

    pub fn has_late_reader(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.is_late)
    }

    /// Has the reactor listen if nobody else does, or if followers may have to do without the reader.
    #[inline]
    pub fn settle(&mut self, transport: &mut Transport, is_busy: bool) {
        let is_needed = self.has_followers || (self.threads == 0 && self.reader.is_none());
        let listens = is_needed && !is_busy && !transport.status().is_dead();
        if listens != self.reactor_listens {
            self.set_reactor(transport, listens);
        }
    }

    fn set_reactor(&mut self, transport: &mut Transport, listens: bool) {
        let (owner, channel) = (transport.owner(), transport.link().channel());
        self.reactor_listens = listens;
        if !listens {
            owner.stop_listening_to(channel);
        } else if let Err(error) = owner.listen_to(channel) {
            transport.fail_at_once(error);
        }
    }

    /// The kernel wakes the first epoll set of a channel that has a sleeper, so the reactor's must be last.
    pub fn put_reactor_last(&mut self, transport: &mut Transport) {
        if self.reactor_listens {
            self.set_reactor(transport, false);
            self.set_reactor(transport, true);
        }
    }

    /// The channel was readable, for somebody other than the reader.
    pub fn on_readable(&mut self, transport: &mut Transport, is_busy: bool) {
        if self.has_reader(transport) {
            self.reader.iter_mut().for_each(|reader| reader.is_late = true);
            return transport.progress();
        }
        transport.with_cq(CompletionQueue::take_event);
        self.after_event(transport, is_busy);
    }

    #[inline]
    fn after_event(&self, transport: &mut Transport, is_busy: bool) {
        if is_busy && !self.is_any_asleep() {
            transport.drain()
        } else {
            arm_and_drain(transport)
        }
        transport.pump(false);
    }

    /// Counts a sleeper, after which [`Self::end_poll`] is due. Returns whether it is to poll the
    /// channel. If not, it follows the reader.
    #[inline]
    pub fn begin_poll(&mut self, transport: &mut Transport, listen: Listen) -> bool {
        *self.count(listen) += 1;
        let follows = self.has_reader(transport);
        self.has_followers |= follows;
        !follows
    }

    #[inline]
    pub fn end_poll(&mut self, listen: Listen) {
        *self.count(listen) -= 1;
    }

    fn count(&mut self, listen: Listen) -> &mut u32 {
        if listen == Listen::Always { &mut self.threads } else { &mut self.others }
    }

    /// Makes this thread the reader, after which [`Self::end_read`] is due, or else a follower.
    #[inline]
    pub fn begin_read(
        &mut self,
        transport: &mut Transport,
    ) -> Option<(CompletionChannel, ReadTicket)> {
        if self.has_reader(transport) {
            self.has_followers = true;
            return None;
        }
        let channel = transport.with_cq(CompletionQueue::blocking_channel)?;
        self.reads = self.reads.wrapping_add(1);
        let (thread, ticket) = (thread::id(), ReadTicket(self.reads));
        self.reader =
            Some(Reader { thread, ticket, is_late: false, interrupt: Interrupt::Unwanted });
        Some((channel, ticket))
    }

    /// Returns whether there are followers, who must be woken to take its place.
    #[inline]
    pub fn end_read(
        &mut self,
        transport: &mut Transport,
        ticket: ReadTicket,
        has_seen_event: bool,
        is_busy: bool,
    ) -> bool {
        if self.reader.as_ref().is_none_or(|reader| reader.ticket != ticket) {
            self.on_readable(transport, is_busy);
            return false;
        }
        self.remove_reader(transport);
        if has_seen_event && !self.is_shared {
            transport.with_cq(|cq| {
                cq.note_seen_event();
                Ok(())
            });
        } else {
            transport.with_cq(CompletionQueue::take_event);
        }
        self.after_event(transport, is_busy);
        std::mem::take(&mut self.has_followers)
    }

    /// Something has changed that no completion will tell the reader.
    #[cold]
    pub fn interrupt_reader(&mut self, transport: &mut Transport) {
        if self.has_reader(transport)
            && let Some(Reader { interrupt: state @ Interrupt::Unwanted, .. }) = &mut self.reader
        {
            *state = Interrupt::Wanted(None);
            transport.owner().schedule(Lane::Events);
        }
    }

    /// For a worker. Returns whether it is to raise an event now, for [`Self::hold_event`].
    pub fn take_interrupt(&mut self, now: Instant) -> bool {
        let Some(Reader { interrupt: Interrupt::Wanted(time), .. }) = &mut self.reader else {
            return false;
        };
        let is_due = now >= *time.get_or_insert(now + INTERRUPT_DELAY);
        if is_due {
            *time = Some(now + INTERRUPT_RETRY);
            self.is_shared = true;
        }
        is_due
    }

    /// When [`Self::take_interrupt`] is due.
    pub fn interrupt_time(&self) -> Option<Instant> {
        if let Interrupt::Wanted(time) = self.reader.as_ref()?.interrupt { time } else { None }
    }

    /// Gives the event back if the reader has left.
    pub fn hold_event(&mut self, event: LocalEvent) -> Option<LocalEvent> {
        match &mut self.reader {
            Some(Reader { interrupt: state @ Interrupt::Wanted(Some(_)), .. }) => {
                *state = Interrupt::Raised(event);
                None
            }
            _ => Some(event),
        }
    }
}

/// Polls after arming, or a completion in between would have no event.
#[inline]
pub fn arm_and_drain(transport: &mut Transport) {
    if !transport.status().is_dead() {
        transport.with_cq(CompletionQueue::arm);
    }
    transport.drain();
}
