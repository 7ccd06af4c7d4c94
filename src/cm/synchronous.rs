//! Synchronous ids, whose calls wait for their event and leave it in `id->event`.

use super::event::{self, Event};
use super::id::{Id, Locked};
use super::mailbox::{self, Envelope, Held};
use abi::cma::*;
use abi::{Errno, Result};
use os::cancel;
use proto::address::Address;

/// An operation that ends with an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Address(Address),
    Route,
    Connect,
    Disconnect,
    Join(Address),
    Lookup,
}

impl Step {
    /// False for events that can arrive at any time.
    pub fn ends_with(&self, event: rdma_cm_event_type) -> bool {
        match event {
            RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_USER => false,
            RDMA_CM_EVENT_TIMEWAIT_EXIT => *self == Self::Disconnect,
            _ => true,
        }
    }
}

impl Locked<'_> {
    /// Notes that the command just written will end with an event.
    pub fn expect(&mut self, step: Step) {
        if self.synchronous {
            self.awaited = Some(step);
        }
    }
}

impl Id {
    /// Runs `start`, and on a synchronous id waits for the event that it expects.
    ///
    /// An interrupted call leaves its operation running. Repeating the call resumes the wait;
    /// any other call first lets it finish, so that its event is never taken for a later one's.
    pub(super) fn perform(&self, step: Step, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let unfinished = self.lock().awaited;
        if unfinished != Some(step) {
            while self.lock().awaited.is_some() {
                self.keep_next_event()?.ok();
            }
            start()?;
        }
        self.complete()
    }

    pub(super) fn complete(&self) -> Result<()> {
        let mut outcome = Ok(());
        while self.lock().awaited.is_some() {
            outcome = self.keep_next_event()?;
        }
        outcome
    }

    /// The outer result is the wait's, and the inner one is the event's.
    fn keep_next_event(&self) -> Result<Result<()>> {
        self.with_next_event(|event, envelope| {
            let outcome = event.outcome();
            self.public.event().set(envelope.deliver(event));
            Ok(outcome)
        })
    }

    /// Acknowledges the kept event, and waits for the next one on the id's channel.
    pub(super) fn with_next_event<R>(
        &self,
        receive: impl FnOnce(Event, &mut Envelope) -> Result<R>,
    ) -> Result<R> {
        self.ack_kept_event();
        let channel = self.public.channel().get().ok_or(Errno::EINVAL)?.fd();
        cancel::owning(Envelope::reserve()?, |envelope| {
            event::next(channel, |event| receive(event, envelope))
        })
    }

    pub(super) fn ack_kept_event(&self) {
        let kept = self.public.event().get();
        if !kept.is_null() {
            self.public.event().set(std::ptr::null_mut());
            // The program may have acknowledged it already and left the pointer.
            let is_ours =
                |event: &Held| [event.id.uid(), event.receipt.debtor.uid()].contains(&self.uid());
            let _ = mailbox::acknowledge_if(kept, is_ours);
        }
    }
}
