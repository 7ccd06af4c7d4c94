//! Destroying and migrating an id. Both wait until its events are acknowledged.

use std::ops::Deref;
use std::time::{Duration, Instant};

use abi::cma::rdma_event_channel;
use os::heap::Shared;
use os::log::{self, Level};
use rdmacm::internal::diagnose::Result;

use super::acks::Acks;
use super::id::CmId;
use super::{event_table, queues};

/// How long a wait for acknowledgements lasts before the log says what it waits for.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(3);

/// A cancellation point.
pub(super) fn wait_for_acks(id: &CmId, call: &str, is_done: impl Fn(&Acks) -> bool) {
    let warn_at = log::enabled(Level::Warn).then(|| Instant::now() + SUSPICIOUS_WAIT);
    if !id.wait_for_acks(warn_at, &is_done) {
        event_table::warn_of_unacknowledged(id, call);
        id.wait_for_acks(None, is_done);
    }
}

pub fn destroy(id: &CmId) -> Result<()> {
    if !abandon(id)? {
        wait_for_acks(id, "rdma_destroy_id", Acks::is_settled);
    }
    Ok(())
}

/// Destroys the id without waiting. It is freed when its last event is acknowledged. Returns true
/// if that was so already.
pub(super) fn abandon(id: &CmId) -> abi::Result<bool> {
    let is_settled = id.lock().destroy()?;
    event_table::acknowledge_kept(id);
    Ok(is_settled)
}

/// With a null channel the id becomes synchronous.
///
/// # Safety
/// `channel` is null, or lives while the id is on it.
pub unsafe fn migrate(id: &CmId, channel: *mut rdma_event_channel) -> Result<()> {
    let mut locked = id.lock();
    let was_synchronous = locked.is_synchronous();
    // SAFETY: by the caller.
    let reported = unsafe { locked.move_to(channel) }?;
    drop(locked);
    if was_synchronous {
        event_table::acknowledge_kept(id);
    }
    wait_for_acks(id, "rdma_migrate_id", |acks| acks.has_reached(reported));
    Ok(())
}

/// An id that the program does not have yet. It is destroyed if this is dropped before
/// [`Self::release`], as when its thread is cancelled.
pub(super) struct OwnedId {
    id: Shared<CmId>,
    is_released: bool,
}

impl OwnedId {
    pub fn new(id: Shared<CmId>) -> Self {
        Self { id, is_released: false }
    }

    pub fn release(&mut self) -> Shared<CmId> {
        self.is_released = true;
        self.id.clone()
    }
}

impl Deref for OwnedId {
    type Target = CmId;

    fn deref(&self) -> &CmId {
        &self.id
    }
}

impl Drop for OwnedId {
    fn drop(&mut self) {
        if !self.is_released {
            queues::destroy_qp(self);
            let _ = abandon(self);
        }
    }
}
