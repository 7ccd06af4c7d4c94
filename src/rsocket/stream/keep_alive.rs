//! `SO_KEEPALIVE` and `TCP_USER_TIMEOUT`: probing the peer, and giving up on it.
//!
//! An adapter fails an unanswered probe like any write. Soft-RoCE retries it for ever, and iWARP
//! for as long as TCP would, so the time is watched here as well.

use std::time::{Duration, Instant};

use super::Connection;
use crate::rsocket::options::Options;
use abi::Errno;
use os::log::warning;

/// With a user time-out, new data is looked for so many times within it.
const CHECKS_PER_TIMEOUT: u32 = 4;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub struct KeepAlive {
    /// Between probes.
    pub interval: Duration,
    /// How long a probe may go unanswered.
    pub patience: Duration,
}

#[derive(Default)]
pub struct Liveness {
    /// When the latest probe left, or the options changed.
    last_probe: Option<Instant>,
    /// While that probe is unanswered, the count of works up to it.
    awaited: Option<u64>,
    /// How many bytes had been accepted by then.
    accepted: u64,
}

impl Liveness {
    pub fn restart(&mut self) {
        if self.awaited.is_none() {
            self.last_probe = None;
        }
    }
}

impl Connection {
    /// Returns when to check again.
    pub(super) fn check_liveness(&mut self, options: &Options, now: Instant) -> Option<Instant> {
        let patience = options.user_timeout.or(options.keep_alive.map(|it| it.patience))?;
        if !self.is_working() || self.peer_has_closed() {
            return None;
        }
        let (machine, liveness) = (&self.machine, &mut self.liveness);
        liveness.awaited.take_if(|count| machine.works_finished() >= *count);
        let last_probe = *liveness.last_probe.get_or_insert(now);
        let is_idle_too_long = options.keep_alive.is_some_and(|it| now >= last_probe + it.interval);
        let has_new_data = options.user_timeout.is_some() && machine.accepted() > liveness.accepted;

        if liveness.awaited.is_some() && now >= last_probe + patience {
            warning!("{}: a probe had no answer; check the peer and the network", *self.id);
            self.fail(Errno::ETIMEDOUT);
            return None;
        }
        if liveness.awaited.is_none() && (is_idle_too_long || has_new_data) {
            self.probe(now);
        }
        let last_probe = self.liveness.last_probe?;
        let next_probe = options.keep_alive.map(|it| last_probe + it.interval);
        let checks = [
            self.liveness.awaited.map(|_| last_probe + patience),
            next_probe.filter(|&time| time > now),
            options.user_timeout.map(|it| now + (it / CHECKS_PER_TIMEOUT).max(MIN_CHECK_INTERVAL)),
        ];
        checks.into_iter().flatten().min()
    }

    fn probe(&mut self, now: Instant) {
        // Without room for a probe, the work that is stuck serves as one.
        if let Some(probe) = self.machine.probe() {
            self.post(probe);
        }
        self.liveness = Liveness {
            last_probe: Some(now),
            awaited: Some(self.machine.works_started()),
            accepted: self.machine.accepted(),
        };
    }
}
