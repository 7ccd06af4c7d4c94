//! `SO_KEEPALIVE` and `TCP_USER_TIMEOUT`: when to probe the peer, and when to give up on it.
//!
//! An adapter fails an unanswered probe like any write. Soft-RoCE retries it for ever, and iWARP
//! for as long as TCP would, so the time is watched here as well.

use std::time::{Duration, Instant};

use crate::internal::socket::options::Liveness;

/// With a user time-out, new data is looked for so many times within it.
const CHECKS_PER_TIMEOUT: u32 = 4;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
pub enum Action {
    None,
    Probe,
    GiveUp,
}

/// A connection's counters.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub works_started: u64,
    pub works_finished: u64,
    pub bytes_accepted: u64,
}

#[derive(Default)]
pub struct Prober {
    /// When the latest probe left, or the options changed.
    last_probe: Option<Instant>,
    /// While that probe is unanswered, the count of works up to it.
    awaited: Option<u64>,
    /// How many bytes had been accepted by then.
    bytes_accepted: u64,
}

/// How long a probe may go unanswered. None if none is to be sent.
fn probe_timeout(options: &Liveness) -> Option<Duration> {
    options.user_timeout.or(options.keep_alive.map(|it| it.timeout))
}

impl Prober {
    /// The options have changed.
    pub fn restart(&mut self) {
        if self.awaited.is_none() {
            self.last_probe = None;
        }
    }

    pub fn check(&mut self, options: &Liveness, progress: Progress, now: Instant) -> Action {
        let Some(timeout) = probe_timeout(options) else { return Action::None };
        self.awaited.take_if(|count| progress.works_finished >= *count);
        let last_probe = *self.last_probe.get_or_insert(now);
        let is_idle_too_long = options.keep_alive.is_some_and(|it| now >= last_probe + it.interval);
        let has_new_data =
            options.user_timeout.is_some() && progress.bytes_accepted > self.bytes_accepted;
        match self.awaited {
            Some(_) if now >= last_probe + timeout => Action::GiveUp,
            None if is_idle_too_long || has_new_data => Action::Probe,
            _ => Action::None,
        }
    }

    /// `progress` counts the probe. Without room for one, the work that is stuck serves as one.
    pub fn note_probe(&mut self, progress: Progress, now: Instant) {
        self.last_probe = Some(now);
        self.awaited = Some(progress.works_started);
        self.bytes_accepted = progress.bytes_accepted;
    }

    pub fn next_check(&self, options: &Liveness, now: Instant) -> Option<Instant> {
        let (timeout, last_probe) = (probe_timeout(options)?, self.last_probe?);
        let checks = [
            self.awaited.map(|_| last_probe + timeout),
            options.keep_alive.map(|it| last_probe + it.interval).filter(|&time| time > now),
            options.user_timeout.map(|it| now + (it / CHECKS_PER_TIMEOUT).max(MIN_CHECK_INTERVAL)),
        ];
        checks.into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::internal::socket::options::KeepAlive;

    const SECOND: Duration = Duration::from_secs(1);
    const IDLE: Progress = Progress { works_started: 0, works_finished: 0, bytes_accepted: 0 };
    const PROBING: Progress = Progress { works_started: 1, ..IDLE };

    /// With a probe that left at the returned time, and may take three seconds.
    fn probing() -> (Prober, Liveness, Instant) {
        let keep_alive = KeepAlive { interval: 10 * SECOND, timeout: 3 * SECOND };
        let options = Liveness { keep_alive: Some(keep_alive), user_timeout: None };
        let (mut prober, start) = (Prober::default(), Instant::now());
        assert_eq!(prober.check(&options, IDLE, start), Action::None);
        let due = prober.next_check(&options, start).unwrap();
        assert_eq!((due - start, prober.check(&options, IDLE, due)), (10 * SECOND, Action::Probe));
        prober.note_probe(PROBING, due);
        (prober, options, due)
    }

    #[test]
    fn an_unanswered_probe_ends_the_connection_even_if_the_options_change() {
        let (mut prober, options, sent) = probing();
        assert_eq!(prober.next_check(&options, sent), Some(sent + 3 * SECOND));
        prober.restart();
        assert_eq!(prober.check(&options, PROBING, sent + 2 * SECOND), Action::None);
        assert_eq!(prober.check(&options, PROBING, sent + 3 * SECOND), Action::GiveUp);
    }

    #[test]
    fn an_answered_probe_is_followed_by_the_next() {
        let (mut prober, options, sent) = probing();
        let (answered, later) = (Progress { works_finished: 1, ..PROBING }, sent + 3 * SECOND);
        assert_eq!(prober.check(&options, answered, later), Action::None);
        assert_eq!(prober.next_check(&options, later), Some(sent + 10 * SECOND));
    }

    #[test]
    fn a_user_timeout_alone_probes_only_after_new_data() {
        let options = Liveness { keep_alive: None, user_timeout: Some(4 * SECOND) };
        let (mut prober, now) = (Prober::default(), Instant::now());
        assert_eq!(prober.check(&options, IDLE, now), Action::None);
        assert_eq!(prober.next_check(&options, now), Some(now + SECOND));
        let later = now + 100 * SECOND;
        assert_eq!(prober.check(&options, IDLE, later), Action::None);
        let sent = Progress { bytes_accepted: 1, ..IDLE };
        assert_eq!(prober.check(&options, sent, later), Action::Probe);
    }
}
