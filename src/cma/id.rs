//! `struct rdma_cm_id`, the core's id behind it, and the table that finds both by address.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::ptr;
use std::time::Instant;

use abi::Errno;
use abi::cma::*;
use abi::sa::ibv_sa_path_rec;
use abi::verbs::{ibv_qp_init_attr, ibv_qp_type};
use os::fork::{self, PerProcess};
use os::heap::{self, Shared};
use os::log::warning;
use os::sync::{Guard, Mutex, Notifier};
use os::table::Table;
use rdmacm::internal::cm::{Changes, Id, MAX_PATHS, Names, QueuePair};
use rdmacm::internal::diagnose::Result;
use verbs::QpRef;
use zerocopy::FromZeros;

use super::acks::Acks;
use super::channel::OwnedChannel;
use super::step::Step;
use crate::exposed::{Exposed, member};

/// Every live id, by its address, and again by the uid of each of its multicast groups. No id's
/// lock is taken under this one.
static IDS: PerProcess<Mutex<Table<Shared<CmId>>>> = PerProcess::new();

/// The pointers in its public struct are null or alive, by the rules of the C API.
#[repr(C)]
pub struct CmId {
    public: Exposed<rdma_cm_id>,
    /// What `route.path_rec` points to.
    paths: Exposed<[ibv_sa_path_rec; MAX_PATHS]>,
    state: Mutex<State>,
    acknowledged: Notifier,
}

// SAFETY: the C API makes the program order its accesses with ours, and the lock orders our own.
unsafe impl Send for CmId {}
// SAFETY: likewise.
unsafe impl Sync for CmId {}

struct State {
    core: Id,
    acks: Acks,
    /// It has left the table.
    is_released: bool,
    /// The channel is the id's own, and each call waits for its event.
    is_synchronous: bool,
    /// What a synchronous call started and has not seen the end of.
    awaited: Option<Step>,
    /// A passive endpoint makes a QP like this for each request.
    request_qp: Option<Box<ibv_qp_init_attr>>,
}

impl CmId {
    /// An id that has no kernel side yet. With a null channel it is synchronous.
    ///
    /// # Safety
    /// `channel` is null, or lives while the id is on it.
    pub unsafe fn register(
        channel: *mut rdma_event_channel,
        context: *mut c_void,
        ps: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Shared<Self>> {
        let own_channel = channel.is_null().then(OwnedChannel::open).transpose()?;
        let state = State {
            // Its uid is its address, which is not known yet.
            core: Id::detached(4, ps, qp_type),
            acks: Acks::default(),
            is_released: false,
            is_synchronous: own_channel.is_some(),
            awaited: None,
            request_qp: None,
        };
        let id = Shared::new(Self {
            public: Exposed::zeroed(),
            paths: Exposed::zeroed(),
            state: Mutex::new(state),
            acknowledged: Notifier::default(),
        })?;
        id.state.lock().core.set_uid(id.uid());
        IDS.lock()?.insert(id.uid(), id.clone())?;
        member!(id.public, channel).set(own_channel.map_or(channel, OwnedChannel::into_raw));
        member!(id.public, context).set(context);
        member!(id.public, ps).set(ps);
        member!(id.public, qp_type).set(qp_type);
        Ok(id)
    }

    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn create(
        channel: *mut rdma_event_channel,
        context: *mut c_void,
        ps: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Shared<Self>> {
        // SAFETY: by the caller.
        let id = unsafe { Self::register(channel, context, ps, qp_type) }?;
        let mut locked = id.lock();
        if let Err(failure) = locked.state.core.attach(id.channel_fd()?) {
            locked.close(0);
            return Err(failure);
        }
        drop(locked);
        Ok(id)
    }

    /// The live id that the program knows by this pointer.
    pub fn find(public: *const rdma_cm_id) -> abi::Result<Shared<Self>> {
        let uid = public.addr() as u64;
        Self::by_uid(uid).filter(|id| id.uid() == uid).ok_or_else(|| {
            // In a forked child it is probably the parent's, which the kernel would refuse so.
            if uid != 0 && fork::generation() > 0 {
                warning!(
                    "id {uid:#x} is not this process's: after fork, a child must create its own"
                );
                Errno::EACCES
            } else {
                warning!("{uid:#x} is not a live id; check that it has not been destroyed already");
                Errno::EINVAL
            }
        })
    }

    /// The id whose events, or whose multicast group's events, carry `uid`.
    pub fn by_uid(uid: u64) -> Option<Shared<Self>> {
        IDS.existing()?.lock().get(uid).cloned()
    }

    pub fn uid(&self) -> u64 {
        self.public.as_ptr().addr() as u64
    }

    pub fn public(&self) -> &Exposed<rdma_cm_id> {
        &self.public
    }

    /// Programs change the channel, and the descriptor in it.
    pub fn channel_fd(&self) -> abi::Result<RawFd> {
        let channel = member!(self.public, channel).pointer().ok_or(Errno::EINVAL)?;
        // SAFETY: the channel lives while the id is on it.
        Ok(unsafe { (*channel).fd })
    }

    /// It takes the lock.
    pub fn names(&self) -> Names {
        self.state.lock().core.names()
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked { id: self, state: self.state.lock() }
    }

    /// Counts one event as acknowledged; `uid` is the one that it carried.
    pub fn acknowledge(&self, uid: u64) {
        let mut locked = self.lock();
        locked.state.acks.acknowledge(uid);
        locked.release_what_is_settled();
        drop(locked);
        self.acknowledged.notify();
    }

    /// Waits until `is_done`, and returns false at `deadline`. A cancellation point, which signals
    /// do not end.
    pub fn wait_for_acks(
        &self,
        deadline: Option<Instant>,
        is_done: impl Fn(&Acks) -> bool,
    ) -> bool {
        loop {
            let state = self.state.lock();
            if is_done(&state.acks) {
                return true;
            }
            let ticket = self.acknowledged.listen();
            drop(state);
            if self.acknowledged.wait(ticket, deadline) == Err(Errno::ETIMEDOUT) {
                return false;
            }
        }
    }
}

/// An id with its lock, under which every command is written and its QP is touched. Unlocking it
/// shows the program what has changed.
pub struct Locked<'a> {
    id: &'a CmId,
    state: Guard<'a, State>,
}

/// The program's QP, which it keeps alive while it is in the id.
pub struct IdQp<'a>(Option<QpRef<'a>>);

impl IdQp<'_> {
    pub fn get(&self) -> Option<&dyn QueuePair> {
        self.0.as_ref().map(|qp| qp as _)
    }
}

impl<'a> Locked<'a> {
    /// For giving commands.
    pub fn core(&mut self) -> abi::Result<&mut Id> {
        let qp_type = member!(self.id.public, qp_type).get();
        self.state.core.follow_program(self.id.channel_fd()?, qp_type);
        Ok(&mut self.state.core)
    }

    /// For a call that gives no command, and may come after the channel is destroyed.
    pub fn core_without_channel(&mut self) -> &mut Id {
        &mut self.state.core
    }

    /// Gives a registered id the kernel side of a request.
    pub fn install(&mut self, request: Id) {
        self.state.core = request;
    }

    pub fn qp(&self) -> IdQp<'a> {
        // SAFETY: the QP lives while it is in the id.
        IdQp(member!(self.id.public, qp).pointer().map(|qp| unsafe { QpRef::from_raw(qp.cast()) }))
    }

    pub fn is_synchronous(&self) -> bool {
        self.state.is_synchronous
    }

    /// Notes that the command just written will end with an event.
    pub fn expect(&mut self, step: Step) {
        if self.state.is_synchronous {
            self.state.awaited = Some(step);
        }
    }

    pub fn awaited(&self) -> Option<&Step> {
        self.state.awaited.as_ref()
    }

    pub fn stop_awaiting_if(&mut self, has_ended: impl FnOnce(&Step) -> bool) {
        self.state.awaited.take_if(|step| has_ended(step));
    }

    pub fn request_qp(&self) -> Option<ibv_qp_init_attr> {
        self.state.request_qp.as_deref().copied()
    }

    pub fn set_request_qp(&mut self, attr: Option<ibv_qp_init_attr>) -> abi::Result<()> {
        self.state.request_qp = attr.map(heap::boxed).transpose()?;
        Ok(())
    }

    /// With a null channel it becomes synchronous. Returns how many events it has reported.
    ///
    /// # Safety
    /// `channel` is null, or lives while the id is on it.
    pub unsafe fn move_to(&mut self, channel: *mut rdma_event_channel) -> Result<u32> {
        let place = member!(self.id.public, channel);
        // Its own channel is about to be closed, so it cannot move there.
        if self.state.is_synchronous && (channel.is_null() || channel == place.get()) {
            return Err(Errno::EINVAL.into());
        }
        let own_channel = channel.is_null().then(OwnedChannel::open).transpose()?;
        // SAFETY: by the caller, and it is not null here.
        let fd = own_channel.as_ref().map_or_else(|| unsafe { (*channel).fd }, OwnedChannel::fd);
        let reported = self.core()?.migrate(fd)?;
        self.close_own_channel();
        self.state.is_synchronous = own_channel.is_some();
        self.state.awaited = None;
        place.set(own_channel.map_or(channel, OwnedChannel::into_raw));
        Ok(reported)
    }

    fn close_own_channel(&mut self) {
        if self.state.is_synchronous {
            // SAFETY: a synchronous id's channel is its own.
            drop(unsafe { OwnedChannel::from_raw(member!(self.id.public, channel).take()) });
        }
    }

    pub fn expect_uncounted_ack(&mut self) {
        self.state.acks.expect_uncounted();
    }

    /// Lets the events of a multicast group find the id, until it is closed and they are
    /// acknowledged.
    pub fn add_group(&mut self, uid: u64) -> abi::Result<()> {
        let id = CmId::by_uid(self.id.uid()).ok_or(Errno::EINVAL)?;
        self.state.acks.add_group(uid)?;
        let added = IDS.lock().and_then(|mut ids| ids.insert(uid, id).map(drop));
        if added.is_err() {
            self.close_group(uid, 0);
        }
        added
    }

    pub fn close_group(&mut self, uid: u64, reported: u32) {
        self.state.acks.close_group(uid, reported);
        self.release_what_is_settled();
    }

    /// Records that the kernel's id is gone, having reported this many events.
    pub fn close(&mut self, reported: u32) {
        self.state.acks.close(reported);
        self.release_what_is_settled();
    }

    /// The caller holds the id, so no entry is its last owner.
    fn release_what_is_settled(&mut self) {
        let forget = |uid| drop(IDS.existing().and_then(|ids| ids.lock().remove(uid)));
        while let Some(group) = self.state.acks.take_settled_group() {
            forget(group);
        }
        if self.state.acks.is_settled() && !self.state.is_released {
            self.state.is_released = true;
            self.close_own_channel();
            forget(self.id.uid());
        }
    }

    fn publish(&self, changes: Changes) {
        let (public, route) = (&self.id.public, self.state.core.route());
        if let Some(source) = route.source().filter(|_| changes.contains(Changes::SOURCE)) {
            member!(public, route.addr.src_storage).set(source.storage());
        }
        if let Some(peer) = route.destination().filter(|_| changes.contains(Changes::DESTINATION)) {
            member!(public, route.addr.dst_storage).set(peer.storage());
        }
        if let Some(device) = route.device().filter(|_| changes.contains(Changes::DEVICE)) {
            member!(public, pd).set(device.pd().map_or(ptr::null_mut(), |pd| pd.as_ptr()));
            member!(public, verbs).set(device.context().as_ptr());
            member!(public, port_num).set(route.port());
            member!(public, route.addr.addr.pkey).set(route.pkey());
        }
        if changes.contains(Changes::GIDS) {
            let [source, destination] = route.gids();
            member!(public, route.addr.addr.sgid.raw).set(source);
            member!(public, route.addr.addr.dgid.raw).set(destination);
        }
        if changes.contains(Changes::PATHS) {
            let path = |at| route.paths().get(at).copied().unwrap_or_else(FromZeros::new_zeroed);
            self.id.paths.set(std::array::from_fn(path));
            member!(public, route.path_rec).set(self.id.paths.as_ptr().cast());
            member!(public, route.num_paths).set(route.paths().len() as c_int);
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        let changes = self.state.core.take_changes();
        if !changes.is_empty() {
            self.publish(changes);
        }
    }
}
