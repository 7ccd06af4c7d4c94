//! How quickly a connection is used, and what it can therefore do without.
//!
//! The program's calls poll the CQ of a *busy* connection often enough that it needs no events
//! between them. The reactor only looks in on each tick, and ends that after a tick without a call.
//!
//! In a *dialogue*, at any speed, answers go without a completion, which would only wake somebody.

use std::time::{Duration, Instant};

/// A connection is busy after so many calls, each with an event soon after the last.
const BUSY_STREAK: u32 = 8;
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
/// With fewer calls than this in a tick, the program may have been waiting for that tick.
const FEW_CALLS: u32 = 16;
const LONGEST_STREAK: u32 = 4096;
/// A dialogue is so many answers, each within this time of the last.
const DIALOGUE_STREAK: u32 = 3;
const DIALOGUE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Pace {
    is_busy: bool,
    /// Sends and receives since the last event, or while it is busy since the last tick.
    calls: u32,
    /// Some of what was sent since the last tick was kept back for merging.
    has_merged: bool,
    streak: u32,
    needed_streak: u32,
    last_event: Option<Instant>,
    answers: u32,
    /// When the dialogue is over, and the saved completions are asked for.
    dialogue_end: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            is_busy: false,
            calls: 0,
            has_merged: false,
            streak: 0,
            needed_streak: BUSY_STREAK,
            last_event: None,
            answers: 0,
            dialogue_end: None,
        }
    }
}

impl Pace {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        self.is_busy = is_busy;
        // So that the first tick does not end it.
        self.calls = if is_busy { FEW_CALLS } else { 0 };
        (self.streak, self.answers, self.dialogue_end) = (0, 0, None);
    }

    #[inline]
    pub fn note_call(&mut self) {
        self.calls = self.calls.saturating_add(1);
    }

    #[inline]
    pub fn note_merge(&mut self) {
        self.has_merged = true;
    }

    pub fn take_calls(&mut self) -> u32 {
        std::mem::take(&mut self.calls)
    }

    pub fn take_merge(&mut self) -> bool {
        std::mem::take(&mut self.has_merged)
    }

    /// A completion event has come. Returns whether the connection is to be busy.
    pub fn note_event(&mut self, now: Instant) -> bool {
        let is_soon = self.last_event.replace(now).is_some_and(|last| now - last < BUSY_INTERVAL);
        let has_call = self.take_calls() > 0;
        self.streak = if is_soon { self.streak.saturating_add(has_call.into()) } else { 0 };
        self.streak >= self.needed_streak
    }

    /// A tick after so many `calls` has found data for somebody whom we cannot see waiting. Returns
    /// whether that one has probably been kept waiting. If so, it takes longer to be busy again.
    pub fn note_late_data(&mut self, calls: u32) -> bool {
        let was_waiting = calls < FEW_CALLS;
        if was_waiting {
            self.needed_streak = (self.needed_streak * 4).min(LONGEST_STREAK);
        }
        was_waiting
    }

    pub fn saves_completions(&self) -> bool {
        self.is_busy || self.answers >= DIALOGUE_STREAK
    }

    /// Returns whether [`Self::dialogue_end`] has changed. It moves in steps, to spare the timer.
    pub fn note_answer(&mut self, now: Instant) -> bool {
        let left = self.dialogue_end.and_then(|end| end.checked_duration_since(now));
        self.answers = if left.is_some() { self.answers.saturating_add(1) } else { 0 };
        let moves = left.is_none_or(|left| left < DIALOGUE_INTERVAL / 2);
        if moves {
            self.dialogue_end = Some(now + DIALOGUE_INTERVAL);
        }
        (moves && self.answers > DIALOGUE_STREAK) || self.answers == DIALOGUE_STREAK
    }

    /// When [`Self::check_dialogue`] is due.
    pub fn dialogue_end(&self) -> Option<Instant> {
        self.dialogue_end.filter(|_| self.answers >= DIALOGUE_STREAK)
    }

    pub fn check_dialogue(&mut self, now: Instant) {
        if self.dialogue_end.take_if(|end| now >= *end).is_some() {
            self.answers = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many events, `gap` apart, the connection is busy.
    fn events_until_busy(pace: &mut Pace, gap: Duration, has_calls: bool) -> Option<u32> {
        let start = pace.last_event.unwrap_or_else(Instant::now);
        (1..100).find(|&count| {
            if has_calls {
                pace.note_call();
            }
            pace.note_event(start + gap * count)
        })
    }

    #[test]
    fn only_quick_events_with_calls_between_them_make_it_busy() {
        let until_busy = |gap, has_calls| events_until_busy(&mut Pace::default(), gap, has_calls);
        assert_eq!(until_busy(BUSY_INTERVAL / 2, true), Some(BUSY_STREAK + 1));
        assert_eq!(until_busy(BUSY_INTERVAL / 2, false), None);
        assert_eq!(until_busy(BUSY_INTERVAL, true), None);
    }

    #[test]
    fn a_pause_ends_the_streak() {
        let mut pace = Pace::default();
        assert!(events_until_busy(&mut pace, Duration::ZERO, true).is_some());
        assert!(!pace.note_event(pace.last_event.unwrap() + BUSY_INTERVAL));
        assert_eq!(events_until_busy(&mut pace, Duration::ZERO, true), Some(BUSY_STREAK));
    }

    #[test]
    fn a_program_that_was_kept_waiting_needs_a_longer_streak() {
        let mut pace = Pace::default();
        assert_eq!([pace.note_late_data(FEW_CALLS), pace.note_late_data(2)], [false, true]);
        assert_eq!(events_until_busy(&mut pace, Duration::ZERO, true), Some(4 * BUSY_STREAK + 1));
    }

    #[test]
    fn a_dialogue_saves_completions_only_while_its_end_is_timed() {
        let (mut pace, mut now, mut timer, mut moves) = (Pace::default(), Instant::now(), None, 0);
        for count in 0..40 {
            now += Duration::from_millis(50);
            if pace.note_answer(now) {
                (timer, moves) = (pace.dialogue_end(), moves + 1);
            }
            assert_eq!(pace.saves_completions(), count >= DIALOGUE_STREAK);
            assert_eq!(timer.is_some_and(|time| time > now), pace.saves_completions());
        }
        assert_eq!(moves, 13);
        pace.check_dialogue(timer.unwrap());
        assert!(!pace.saves_completions() && pace.dialogue_end().is_none());
    }
}
