//! Who polls a connection's CQ.
//!
//! Normally the reactor does, and wakes the caller. That hop is too dear for a busy connection, so
//! the reactor stops listening to it: the program's calls poll the CQ, and a call that must sleep
//! waits on the completion channel itself. The reactor only looks in on each tick, and takes the
//! connection back after a tick without a call.

use std::time::{Duration, Instant};

/// A connection is busy after so many calls, each with an event soon after the last.
const BUSY_STREAK: u8 = 8;
const BUSY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PollMode {
    #[default]
    Reactor,
    Caller,
}

/// The mode, and what it is chosen by.
#[derive(Default)]
pub struct Polling {
    mode: PollMode,
    /// The program has sent or received since the reactor last looked.
    has_call: bool,
    /// Some of what it sent since then was kept back for merging.
    has_merged: bool,
    streak: u8,
    last_event: Option<Instant>,
    /// Those who wait on the completion channel.
    cq_waiters: u32,
}

impl Polling {
    #[inline]
    pub fn is_by_caller(&self) -> bool {
        self.mode == PollMode::Caller
    }

    /// Returns whether that is a change.
    pub fn set_mode(&mut self, mode: PollMode) -> bool {
        // So that the first tick does not take the connection back.
        self.has_call = mode == PollMode::Caller;
        std::mem::replace(&mut self.mode, mode) != mode
    }

    #[inline]
    pub fn note_call(&mut self) {
        self.has_call = true;
    }

    #[inline]
    pub fn note_merge(&mut self) {
        self.has_merged = true;
    }

    pub fn take_call(&mut self) -> bool {
        std::mem::take(&mut self.has_call)
    }

    pub fn take_merge(&mut self) -> bool {
        std::mem::take(&mut self.has_merged)
    }

    /// The reactor has had a completion event. Returns whether the connection is busy.
    pub fn note_event(&mut self, now: Instant) -> bool {
        let is_soon = self.last_event.replace(now).is_some_and(|last| now - last < BUSY_INTERVAL);
        let has_call = self.take_call();
        self.streak = if is_soon { self.streak.saturating_add(has_call.into()) } else { 0 };
        self.streak >= BUSY_STREAK
    }

    pub fn has_cq_waiters(&self) -> bool {
        self.cq_waiters > 0
    }

    pub fn add_cq_waiter(&mut self) {
        self.cq_waiters += 1;
    }

    pub fn remove_cq_waiter(&mut self) {
        self.cq_waiters -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many events, `gap` apart, the connection is busy.
    fn events_until_busy(polling: &mut Polling, gap: Duration, has_calls: bool) -> Option<u32> {
        let start = polling.last_event.unwrap_or_else(Instant::now);
        (1..100).find(|&count| {
            if has_calls {
                polling.note_call();
            }
            polling.note_event(start + gap * count)
        })
    }

    #[test]
    fn only_quick_events_with_calls_between_them_make_it_busy() {
        let until_busy =
            |gap, has_calls| events_until_busy(&mut Polling::default(), gap, has_calls);
        assert_eq!(until_busy(BUSY_INTERVAL / 2, true), Some(u32::from(BUSY_STREAK) + 1));
        assert_eq!(until_busy(BUSY_INTERVAL / 2, false), None);
        assert_eq!(until_busy(BUSY_INTERVAL, true), None);
    }

    #[test]
    fn a_pause_ends_the_streak() {
        let mut polling = Polling::default();
        assert!(events_until_busy(&mut polling, Duration::ZERO, true).is_some());
        assert!(!polling.note_event(polling.last_event.unwrap() + BUSY_INTERVAL));
        assert_eq!(events_until_busy(&mut polling, Duration::ZERO, true), Some(BUSY_STREAK.into()));
    }

    #[test]
    fn the_caller_keeps_it_for_one_tick_without_a_call() {
        let mut polling = Polling::default();
        assert!(polling.set_mode(PollMode::Caller));
        assert_eq!([polling.take_call(), polling.take_call()], [true, false]);
    }
}
