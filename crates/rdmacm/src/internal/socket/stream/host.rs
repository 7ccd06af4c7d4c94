//! What is known of each peer's host, so that closes do not each wait for one that is dead.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use abi::Result;
use os::heap::Shared;
use os::sync::Mutex;
use os::table::Table;
use proto::address::Address;

/// Closes that follow each other within this time share one wait.
const SERIES_GAP: Duration = Duration::from_secs(1);

/// Each with the count of its connections.
#[derive(Default)]
pub struct Hosts(Mutex<Table<(Shared<Host>, usize)>>);

#[derive(Default)]
pub struct Host {
    /// One of its connections has had a completion since a close last began to wait.
    has_answered: AtomicBool,
    /// How long closes have waited for it in vain, and when the last one gave up.
    silence: Mutex<Option<(Duration, Instant)>>,
}

/// A connection's share in its host's record.
pub struct HostRef {
    hosts: &'static Hosts,
    key: u64,
    host: Shared<Host>,
}

impl Hosts {
    pub fn join(&'static self, peer: Option<Address>) -> Result<HostRef> {
        let name = peer.map(|peer| (peer.ip(), peer.as_ib().map(|ib| ib.sib_addr)));
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        let mut table = self.0.lock();
        let host = match table.get_mut(key) {
            Some((host, connections)) => {
                *connections += 1;
                host.clone()
            }
            None => {
                let host = Shared::new(Host::default())?;
                table.insert(key, (host.clone(), 1)).map(|_| host)?
            }
        };
        Ok(HostRef { hosts: self, key, host })
    }
}

impl Deref for HostRef {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Drop for HostRef {
    fn drop(&mut self) {
        let mut table = self.hosts.0.lock();
        match table.get_mut(self.key) {
            Some((_, connections @ 2..)) => *connections -= 1,
            _ => drop(table.remove(self.key)),
        }
    }
}

impl Host {
    #[inline]
    pub fn note_answer(&self) {
        if !self.has_answered.load(Ordering::Relaxed) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
    }

    /// Returns how much of `limit` is left by the closes just before this one.
    pub fn start_waiting(&self, limit: Duration, now: Instant) -> Duration {
        let mut silence = self.silence.lock();
        let has_answered = self.has_answered.swap(false, Ordering::Relaxed);
        silence.take_if(|(_, last)| has_answered || now > *last + SERIES_GAP);
        limit.saturating_sub(silence.map_or(Duration::ZERO, |(waited, _)| waited))
    }

    /// A close that would have waited for `limit` has given up.
    pub fn give_up(&self, limit: Duration, now: Instant) {
        let mut silence = self.silence.lock();
        *silence = Some((silence.map_or(limit, |(waited, _)| waited.max(limit)), now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_millis(250);
    const LONG: Duration = Duration::from_secs(5);

    fn silent_host(now: Instant) -> Host {
        let host = Host::default();
        host.note_answer();
        assert_eq!(host.start_waiting(SHORT, now), SHORT);
        host.give_up(SHORT, now);
        host
    }

    #[test]
    fn a_series_of_closes_waits_once() {
        let mut now = Instant::now();
        let host = silent_host(now);
        for _ in 0..200 {
            now += SERIES_GAP / 2;
            assert_eq!(host.start_waiting(SHORT, now), Duration::ZERO);
            host.give_up(SHORT, now);
        }
        assert_eq!(host.start_waiting(LONG, now), LONG - SHORT);
    }

    #[test]
    fn an_answer_or_a_pause_restores_the_wait() {
        let now = Instant::now();
        let host = silent_host(now);
        host.note_answer();
        assert_eq!(host.start_waiting(SHORT, now), SHORT);
        assert_eq!(silent_host(now).start_waiting(SHORT, now + 2 * SERIES_GAP), SHORT);
    }
}
