//! Timing a count that has stopped moving.

use std::ops::Range;

/// The count's last value, and when that was first seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct StallTimer(Option<(u64, u64)>);

impl StallTimer {
    /// How long the count has surely had this value. It was read within `sampled`, which is long if
    /// the process was stopped. `None` means that it is not expected to move.
    pub fn observe(&mut self, count: Option<u64>, sampled: Range<u64>) -> u64 {
        if self.0.map(|(last, _)| last) != count {
            self.0 = count.map(|count| (count, sampled.end));
        }
        self.0.map_or(0, |(_, since)| sampled.start.saturating_sub(since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_ours_is_not_the_peers_silence() {
        let mut timer = StallTimer::default();
        assert_eq!(timer.observe(None, 0..0), 0);
        assert_eq!(timer.observe(Some(7), 900..2000), 0);
        assert_eq!(timer.observe(Some(7), 2100..5000), 100);
        assert_eq!(timer.observe(Some(8), 6000..6000), 0);
        assert_eq!(timer.observe(Some(8), 6600..6600), 600);
    }
}
