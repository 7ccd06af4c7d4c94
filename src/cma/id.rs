//! `struct rdma_cm_id`, the core's id behind it, and the table that finds both by address.

use std::ffi::c_void;
use std::os::fd::RawFd;
use std::time::Instant;

use abi::Errno;
use abi::cma::*;
use abi::verbs::{ibv_qp_init_attr, ibv_qp_type};
use os::fork::{self, PerProcess};
use os::heap::{self, Shared};
use os::log::warning;
use os::sync::{Guard, Mutex, Notifier};
use os::table::Table;
use rdmacm::internal::cm::{Id, Names, NewId, QueuePair};
use rdmacm::internal::diagnose::Result;
use verbs::QpRef;

use super::acks::Acks;
use super::channel::OwnedChannel;
use super::step::Step;
use super::used::Used;
use crate::exposed::{Exposed, member};

/// Every live id, by its address, and again by the uid of each of its multicast groups. No id's
/// lock is taken under this one.
static IDS: PerProcess<Mutex<Table<Shared<CmId>>>> = PerProcess::new();

/// The pointers in its public struct are null or alive, by the rules of the C API.
#[repr(C)]
pub struct CmId {
    public: Exposed<rdma_cm_id>,
    state: Mutex<State>,
    acknowledged: Notifier,
}

// SAFETY: the C API makes the program order its accesses with ours, and the lock orders our own.
unsafe impl Send for CmId {}
// SAFETY: likewise.
unsafe impl Sync for CmId {}

struct State {
    used: Option<Box<Used>>,
    /// Its kernel side, until it is used.
    new: Option<NewId>,
    acks: Acks,
    /// It has left the table.
    is_released: bool,
    /// The channel is the id's own, and each call waits for its event.
    is_synchronous: bool,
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
            used: None,
            new: None,
            acks: Acks::default(),
            is_released: false,
            is_synchronous: own_channel.is_some(),
        };
        let id = Shared::new(Self {
            public: Exposed::zeroed(),
            state: Mutex::new(state),
            acknowledged: Notifier::default(),
        })?;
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
        let new = NewId::create(id.channel_fd()?, id.uid(), ps, qp_type);
        locked.state.new = Some(new.inspect_err(|_| locked.close(0))?);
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
        let state = self.state.lock();
        let unused = || state.new.map(NewId::names).unwrap_or_default();
        state.used.as_ref().map_or_else(unused, |used| used.core.names())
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
    fn used(&mut self) -> abi::Result<&mut Used> {
        let State { used, new, .. } = &mut *self.state;
        if let Some(used) = used {
            return Ok(used);
        }
        let (ps, qp_type) =
            (member!(self.id.public, ps).get(), member!(self.id.public, qp_type).get());
        let used = used.insert(Used::new(Id::detached(self.id.uid(), ps, qp_type))?);
        if let Some(new) = new.take() {
            used.core.attach(new);
        }
        Ok(used)
    }

    /// For giving commands.
    pub fn core(&mut self) -> abi::Result<&mut Id> {
        let (channel, qp_type) = (self.id.channel_fd()?, member!(self.id.public, qp_type).get());
        let core = self.core_without_channel()?;
        core.follow_program(channel, qp_type);
        Ok(core)
    }

    /// For a call that gives no command, and may come after the channel is destroyed. Only an id's
    /// first use can fail.
    pub fn core_without_channel(&mut self) -> abi::Result<&mut Id> {
        self.used().map(|used| &mut used.core)
    }

    /// Destroys its kernel side, which needs no memory. Returns whether every event is acknowledged.
    pub fn destroy(&mut self) -> abi::Result<bool> {
        let reported = match self.state.new {
            Some(new) => new.destroy(self.id.channel_fd()?).inspect(|_| self.state.new = None)?,
            None if self.state.used.is_some() => self.core()?.destroy()?,
            None => return Err(Errno::EINVAL),
        };
        self.close(reported);
        Ok(self.state.is_released)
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
        let State { used, is_synchronous, .. } = &mut *self.state;
        if let Some(used) = used.as_mut().filter(|_| *is_synchronous) {
            used.awaited = Some(step);
        }
    }

    pub fn awaited(&self) -> Option<&Step> {
        self.state.used.as_ref()?.awaited.as_ref()
    }

    pub fn stop_awaiting_if(&mut self, has_ended: impl FnOnce(&Step) -> bool) {
        if let Some(used) = &mut self.state.used {
            used.awaited.take_if(|step| has_ended(step));
        }
    }

    pub fn request_qp(&self) -> Option<ibv_qp_init_attr> {
        self.state.used.as_ref()?.request_qp.as_deref().copied()
    }

    pub fn set_request_qp(&mut self, attr: Option<ibv_qp_init_attr>) -> abi::Result<()> {
        self.used()?.request_qp = attr.map(heap::boxed).transpose()?;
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
        self.stop_awaiting_if(|_| true);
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
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(used) = &mut self.state.used {
            used.publish(&self.id.public);
        }
    }
}
