//! Multicast groups.

use std::sync::atomic::{AtomicUsize, Ordering};

use zerocopy::FromZeros;

use super::event::{Event, Param};
use super::id::{IDS, Id, Locked, reached};
use super::mailbox;
use super::synchronous::Step;
use crate::memory::Cookie;
use abi::cma::*;
use abi::verbs::ibv_gid;
use abi::{Errno, Result};
use proto::address::Address;

/// Groups have odd uids, which no id's address is.
static NEXT_UID: AtomicUsize = AtomicUsize::new(1);

pub(super) struct Group {
    pub uid: u64,
    handle: u32,
    address: Address,
    send_only: bool,
    context: Cookie,
    /// The GID and LID to which a receiving member attaches its QP, once joined.
    attachment: Option<(ibv_gid, u16)>,
    acknowledged: u32,
    /// Once it is left, how many events it had reported.
    final_count: Option<u32>,
}

impl Id {
    pub fn join(&self, address: &Address, send_only: bool, context: Cookie) -> Result<()> {
        self.perform(Step::Join(*address), || {
            let mut locked = self.lock();
            let kernel = locked.kernel()?;
            let uid = NEXT_UID.fetch_add(2, Ordering::Relaxed) as u64;
            let flags = if send_only {
                RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
            } else {
                RDMA_MC_JOIN_FLAG_FULLMEMBER
            };
            locked.groups.try_reserve(1)?;
            let this = Self::by_uid(self.uid()).ok_or(Errno::EINVAL)?;
            IDS.lock()?.insert(uid, this)?;
            let handle = kernel.join(uid, address, flags as u16).inspect_err(|_| forget(uid))?;
            locked.groups.push(Group {
                uid,
                handle,
                address: *address,
                send_only,
                context,
                attachment: None,
                acknowledged: 0,
                final_count: None,
            });
            locked.expect(Step::Join(*address));
            Ok(())
        })
    }

    /// Waits until the program has acknowledged the group's events.
    pub fn leave(&self, address: &Address) -> Result<()> {
        let uid = self.lock().start_leaving(address)?;
        // A synchronous id still keeps the event of its join.
        if mailbox::acknowledge_if(self.public.event().get(), |event| event.receipt.uid == uid)
            .is_ok()
        {
            self.public.event().set(std::ptr::null_mut());
        }
        self.wait_for_acks("rdma_leave_multicast", |state| {
            state.groups.iter().all(|it| it.uid != uid)
        });
        Ok(())
    }
}

fn forget(uid: u64) {
    if let Ok(mut ids) = IDS.lock() {
        ids.remove(uid);
    }
}

impl Locked<'_> {
    fn start_leaving(&mut self, address: &Address) -> Result<u64> {
        let (kernel, qp) = (self.kernel()?, self.id.public.qp().get());
        let mut joined = self.groups.iter_mut().rev().filter(|group| group.final_count.is_none());
        let group = joined.find(|group| group.address == *address).ok_or(Errno::EADDRNOTAVAIL)?;
        if let Some((qp, (gid, lid))) = qp.zip(group.attachment.take()) {
            let _ = qp.detach(&gid, lid);
        }
        group.final_count = Some(kernel.leave(group.handle)?);
        let uid = group.uid;
        // The kernel has dropped the event that an interrupted join was waiting for.
        self.awaited.take_if(|step| *step == Step::Join(*address));
        self.drop_group_if_done(uid);
        Ok(uid)
    }

    /// False for a group that is being left.
    pub fn react_to_group(&mut self, event: &mut Event) -> bool {
        let qp = self.id.public.qp().get();
        let is_its_group =
            |group: &&mut Group| group.uid == event.receipt.uid && group.final_count.is_none();
        let Some(group) = self.groups.iter_mut().find(is_its_group) else { return false };
        event.group_context = Some(group.context);
        if let (Param::Datagram(joined), false) = (&event.param, group.send_only) {
            let gid = ibv_gid { raw: joined.ah_attr.grh.dgid, ..FromZeros::new_zeroed() };
            let lid = joined.ah_attr.dlid;
            let attached = qp.map_or(Ok(()), |qp| qp.attach(&gid, lid));
            group.attachment = attached.is_ok().then_some((gid, lid));
            event.fail_on(attached, RDMA_CM_EVENT_MULTICAST_ERROR);
        }
        true
    }

    /// An attached QP cannot be destroyed.
    pub fn detach_groups(&self) {
        let Some(qp) = self.id.public.qp().get() else { return };
        for (gid, lid) in self.groups.iter().filter_map(|group| group.attachment) {
            let _ = qp.detach(&gid, lid);
        }
    }

    pub fn acknowledge_group(&mut self, uid: u64) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.uid == uid) {
            group.acknowledged = group.acknowledged.wrapping_add(1);
            self.drop_group_if_done(uid);
        }
    }

    fn drop_group_if_done(&mut self, uid: u64) {
        let is_done = |group: &Group| {
            group.uid == uid
                && group.final_count.is_some_and(|all| reached(group.acknowledged, all))
        };
        if let Some(at) = self.groups.iter().position(is_done) {
            self.groups.remove(at);
            forget(uid);
        }
    }
}
