//! An id's multicast groups.

use abi::cma::*;
use abi::verbs::ibv_gid;
use abi::{Errno, Result};
use proto::address::Address;
use zerocopy::FromZeros;

use super::event::{Event, Param};
use super::kernel::KernelId;
use super::queue_pair::QueuePair;

#[derive(Clone, Copy)]
pub struct Membership {
    /// What the group's events carry. It must be odd.
    pub uid: u64,
    pub address: Address,
    pub send_only: bool,
    /// Comes back in the group's events.
    pub context: usize,
}

struct Group {
    membership: Membership,
    handle: u32,
    /// The GID and LID to which a receiving member attaches its QP, once joined.
    attachment: Option<(ibv_gid, u16)>,
}

#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

impl Groups {
    pub fn join(&mut self, kernel: KernelId, membership: Membership) -> Result<()> {
        let flags = if membership.send_only {
            RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
        } else {
            RDMA_MC_JOIN_FLAG_FULLMEMBER
        };
        self.0.try_reserve(1)?;
        let handle = kernel.join(membership.uid, &membership.address, flags as u16)?;
        self.0.push(Group { membership, handle, attachment: None });
        Ok(())
    }

    /// Returns the group's uid, and how many events it had reported.
    pub fn leave(
        &mut self,
        kernel: KernelId,
        address: &Address,
        qp: Option<&dyn QueuePair>,
    ) -> Result<(u64, u32)> {
        let mut groups = self.0.iter_mut().enumerate();
        let found = groups.rfind(|(_, group)| group.membership.address == *address);
        let (at, group) = found.ok_or(Errno::EADDRNOTAVAIL)?;
        if let Some((qp, (gid, lid))) = qp.zip(group.attachment.take()) {
            let _ = qp.detach(&gid, lid);
        }
        let reported = kernel.leave(group.handle)?;
        Ok((self.0.remove(at).membership.uid, reported))
    }

    /// Attaches the QP of a receiving member. False for a group that has been left.
    pub fn handle_event(
        &mut self,
        uid: u64,
        event: &mut Event,
        qp: Option<&dyn QueuePair>,
    ) -> bool {
        let Some(group) = self.0.iter_mut().find(|it| it.membership.uid == uid) else {
            return false;
        };
        event.group_context = Some(group.membership.context);
        if let (Some(Param::Datagram(joined)), false) = (event.param, group.membership.send_only) {
            let gid = ibv_gid { raw: joined.ah_attr.grh.dgid, ..FromZeros::new_zeroed() };
            let lid = joined.ah_attr.dlid;
            let attached = match qp {
                Some(qp) => qp.attach(&gid, lid),
                None => Ok(()),
            };
            group.attachment = attached.is_ok().then_some((gid, lid));
            event.fail_on(attached, RDMA_CM_EVENT_MULTICAST_ERROR);
        }
        true
    }

    /// An attached QP cannot be destroyed.
    pub fn detach_all(&self, qp: &dyn QueuePair) {
        for (gid, lid) in self.0.iter().filter_map(|group| group.attachment) {
            let _ = qp.detach(&gid, lid);
        }
    }
}
