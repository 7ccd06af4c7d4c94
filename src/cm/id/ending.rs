//! Destroying an id, which lives on until each of its events is acknowledged.

use std::ops::Deref;
use std::time::{Duration, Instant};

use super::{IDS, Id, Locked, State};
use crate::cm::mailbox;
use abi::{Errno, Result};
use os::heap::Shared;
use os::log::{self, Level};

/// How long a wait for acknowledgements lasts before the log says what it waits for.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(3);

/// Whether `count` has reached `target`, in counters that wrap.
pub(in crate::cm) fn reached(count: u32, target: u32) -> bool {
    count.wrapping_sub(target).cast_signed() >= 0
}

impl Id {
    /// Waits until the program has acknowledged every event of this id.
    pub fn destroy(&self) -> Result<()> {
        self.abandon()?;
        self.wait_for_acks("rdma_destroy_id", |state| state.released);
        Ok(())
    }

    /// Destroys the id without waiting. It is freed when its last event is acknowledged.
    pub fn abandon(&self) -> Result<()> {
        {
            let mut locked = self.lock();
            let reported = locked.kernel()?.destroy()?;
            locked.dismiss_herald();
            locked.retire(reported);
        }
        self.ack_kept_event();
        Ok(())
    }

    /// Frees an id that the kernel will not let us destroy. Its side goes with its channel.
    pub fn disown(&self) {
        let mut locked = self.lock();
        let acknowledged = locked.acknowledged;
        locked.retire(acknowledged);
    }

    /// Counts one event as acknowledged; `uid` is the one that it carried.
    pub(in crate::cm) fn acknowledge(&self, uid: u64) {
        let mut locked = self.lock();
        locked.acknowledged = locked.acknowledged.wrapping_add(1);
        locked.acknowledge_group(uid);
        locked.release_if_done();
        drop(locked);
        self.acknowledged.notify();
    }

    /// A cancellation point. Signals do not end the wait.
    pub(in crate::cm) fn wait_for_acks(&self, call: &str, done: impl Fn(&State) -> bool) {
        let mut complain_at = log::enabled(Level::Warn).then(|| Instant::now() + SUSPICIOUS_WAIT);
        loop {
            let locked = self.lock();
            if done(&locked) {
                return;
            }
            let ticket = self.acknowledged.listen();
            drop(locked);
            if self.acknowledged.wait(ticket, complain_at) == Err(Errno::ETIMEDOUT) {
                mailbox::explain_unacknowledged(self, call);
                complain_at = None;
            }
        }
    }
}

impl Locked<'_> {
    /// Makes up for the acknowledgement of an event that the kernel did not count for this id.
    pub fn expect_uncounted_ack(&mut self) {
        self.acknowledged = self.acknowledged.wrapping_sub(1);
    }

    /// Records that the kernel's id is gone, having reported this many events.
    pub fn retire(&mut self, reported: u32) {
        self.final_count = Some(reported);
        self.release_if_done();
    }

    fn release_if_done(&mut self) {
        if self.released || !self.final_count.is_some_and(|all| reached(self.acknowledged, all)) {
            return;
        }
        self.released = true;
        if self.synchronous {
            self.id.public.channel().take();
        }
        if let Ok(mut ids) = IDS.lock() {
            for uid in self.groups.iter().map(|group| group.uid).chain([self.id.uid()]) {
                ids.remove(uid);
            }
        }
    }
}

/// Destroys an id that is dropped before [`Self::keep`], as when its thread is cancelled.
pub struct Tentative(Shared<Id>, bool);

impl Tentative {
    pub fn new(id: Shared<Id>) -> Self {
        Self(id, false)
    }

    pub fn keep(&mut self) -> Shared<Id> {
        self.1 = true;
        self.0.clone()
    }
}

impl Deref for Tentative {
    type Target = Id;

    fn deref(&self) -> &Id {
        &self.0
    }
}

impl Drop for Tentative {
    fn drop(&mut self) {
        if !self.1 {
            self.destroy_qp();
            let _ = self.abandon();
        }
    }
}
