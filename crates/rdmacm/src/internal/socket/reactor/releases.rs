//! Counts what workers have yet to free, for a call that needs it back.

use std::time::{Duration, Instant};

use os::sync::{Condvar, Mutex};

const WAIT_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Releases {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    begun: u64,
    finished: u64,
    waiters: u32,
}

/// A release is finished when this is dropped.
pub struct Release(&'static Releases);

impl Releases {
    pub fn begin(&'static self) -> Release {
        self.counts.lock().begun += 1;
        Release(self)
    }

    pub fn finished(&self) -> u64 {
        self.counts.lock().finished
    }

    /// Waits for those begun so far. Returns whether more are now finished than `finished`.
    pub fn await_begun(&self, finished: u64) -> bool {
        let mut counts = self.counts.lock();
        let (begun, deadline) = (counts.begun, Instant::now() + WAIT_LIMIT);
        counts.waiters += 1;
        while counts.finished < begun && Instant::now() < deadline {
            counts = self.changed.wait(counts, Some(deadline));
        }
        counts.waiters -= 1;
        counts.finished > finished
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        counts.finished += 1;
        if counts.waiters > 0 {
            self.0.changed.notify_all();
        }
    }
}
