//! Joining and leaving multicast groups, whose events are acknowledged apart from their id's.

use std::sync::atomic::{AtomicUsize, Ordering};

use proto::address::Address;
use rdmacm::internal::cm::Membership;
use rdmacm::internal::diagnose::Result;

use super::id::CmId;
use super::step::Step;
use super::{event_table, lifecycle, synchronous};

/// Groups have odd uids, which no id's address is.
static NEXT_UID: AtomicUsize = AtomicUsize::new(1);

pub fn join(id: &CmId, address: &Address, send_only: bool, context: usize) -> Result<()> {
    synchronous::perform(id, Step::Join(address.into()), || {
        let uid = NEXT_UID.fetch_add(2, Ordering::Relaxed) as u64;
        let membership = Membership { uid, address: *address, send_only, context };
        let mut locked = id.lock();
        locked.add_group(uid)?;
        if let Err(error) = locked.core().and_then(|core| core.join(membership)) {
            locked.close_group(uid, 0);
            return Err(error.into());
        }
        locked.expect(Step::Join(address.into()));
        Ok(())
    })
}

/// Waits until the program has acknowledged the group's events.
pub fn leave(id: &CmId, address: &Address) -> Result<()> {
    let mut locked = id.lock();
    let qp = locked.qp();
    let (uid, reported) = locked.core()?.leave(address, qp.get())?;
    // The kernel has dropped the event that an interrupted join was waiting for.
    locked.stop_awaiting_if(|step| *step == Step::Join(address.into()));
    locked.close_group(uid, reported);
    drop(locked);
    event_table::acknowledge_kept_join(id, uid);
    lifecycle::wait_for_acks(id, "rdma_leave_multicast", |acks| !acks.has_group(uid));
    Ok(())
}
