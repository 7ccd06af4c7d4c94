//! Ids: their state, their creation, and finding one by its address.

mod ending;
mod migration;

pub use ending::Tentative;
pub(super) use ending::reached;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;

use super::addrinfo::Lookup;
use super::channel::{self, Channel};
use super::device::Device;
use super::explain;
use super::kernel::{KernelId, MAX_PATHS};
use super::multicast::Group;
use super::synchronous::Step;
use crate::memory::{Cookie, Exposed, Handle};
use abi::cma::*;
use abi::sa::ibv_sa_path_rec;
use abi::ucma::ucma_abi_ece;
use abi::verbs::{IBV_QPT_RC, IBV_QPT_UD, ibv_qp, ibv_qp_init_attr, ibv_qp_type};
use abi::{Errno, Result};
use os::fork::{self, PerProcess};
use os::heap::Shared;
use os::log::debug;
use os::sync::{Guard, Mutex, Notifier};
use os::table::Table;
use proto::address::Address;

/// Every live id, by the uid of its events, and again by the uid of each of its multicast groups.
/// No id's lock is taken under this one.
pub(super) static IDS: PerProcess<Mutex<Table<Shared<Id>>>> = PerProcess::new();

#[repr(C)]
pub struct Id {
    pub public: Exposed<rdma_cm_id>,
    /// What `route.path_rec` points to.
    pub(super) paths: Exposed<[ibv_sa_path_rec; MAX_PATHS]>,
    state: Mutex<State>,
    acknowledged: Notifier,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Phase {
    #[default]
    Idle,
    Listening,
    /// The route is known or being resolved, so its type of service is fixed.
    Routed,
    Connecting,
    Established,
    /// Disconnected, with the end of time-wait still to be reported.
    Closing,
    /// No further connection event will come.
    Finished,
}

#[derive(Default)]
pub(super) struct State {
    pub handle: u32,
    pub device: Option<Shared<Device>>,
    pub phase: Phase,
    /// The channel is the id's own, and each call waits for its event.
    pub synchronous: bool,
    /// What a synchronous call started and has not seen the end of.
    pub awaited: Option<Step>,
    /// Requests that were queued when a listener migrated still belong to one of these.
    pub former_channels: Vec<RawFd>,
    acknowledged: u32,
    /// Once the kernel's id is destroyed, how many events it had reported.
    final_count: Option<u32>,
    released: bool,
    /// We reported CONNECT_ERROR, so the peer's reaction to it is not news.
    pub failed: bool,

    pub tos: Option<u8>,
    /// The listener's type of service, for a request that came without one.
    pub reply_class: Option<u8>,
    /// `None` leaves it to `RDMACM_HA`.
    pub disconnect_on_fail_over: Option<bool>,
    pub herald: Option<KernelId>,
    pub was_disconnected: bool,

    /// The initiator depth and responder resources that a request asked for.
    pub requested_depths: (u8, u8),
    pub local_ece: ucma_abi_ece,
    pub remote_ece: ucma_abi_ece,
    pub connect_data: Vec<u8>,
    /// The QP that we moved to INIT on this id's port.
    pub initialised_qp: Option<Handle<ibv_qp>>,
    /// A passive endpoint makes a QP like this for each request.
    pub request_qp: Option<Exposed<ibv_qp_init_attr>>,
    pub groups: Vec<Group>,
    pub lookup: Lookup,
}

/// An id with its lock, under which every command is written and its QP is touched.
pub(super) struct Locked<'a> {
    pub id: &'a Id,
    state: Guard<'a, State>,
}

/// The QP type that a port space implies.
pub fn usual_qp_type(ps: rdma_port_space) -> ibv_qp_type {
    if matches!(ps, RDMA_PS_UDP | RDMA_PS_IPOIB) { IBV_QPT_UD } else { IBV_QPT_RC }
}

impl Id {
    /// Without a channel, the id is synchronous.
    pub fn create(
        channel: Option<Handle<rdma_event_channel>>,
        context: Cookie,
        ps: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Shared<Self>> {
        let id = Self::register(channel, context, ps, qp_type)?;
        let mut locked = id.lock();
        match locked.channel().and_then(|channel| KernelId::create(channel, id.uid(), ps, qp_type))
        {
            Ok(kernel) => locked.handle = kernel.handle,
            Err(error) => {
                explain::no_id(error);
                locked.retire(0);
                return Err(error);
            }
        }
        drop(locked);
        debug!("{}: created in port space {ps:#x}", *id);
        Ok(id)
    }

    /// An id that has no kernel side yet.
    pub(super) fn register(
        channel: Option<Handle<rdma_event_channel>>,
        context: Cookie,
        ps: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Shared<Self>> {
        let own_channel = channel.is_none().then(channel::open).transpose()?;
        let id = Shared::new(Self {
            public: Exposed::zeroed(),
            paths: Exposed::zeroed(),
            state: Mutex::new(State { synchronous: channel.is_none(), ..State::default() }),
            acknowledged: Notifier::default(),
        })?;
        IDS.lock()?.insert(id.uid(), id.clone())?;
        id.public.channel().set(channel.or(own_channel.map(Channel::release)));
        id.public.context().set(context.as_ptr());
        id.public.ps().set(ps);
        id.public.qp_type().set(qp_type);
        Ok(id)
    }

    /// The live id that the program knows by this pointer.
    pub fn find(public: *const rdma_cm_id) -> Result<Shared<Self>> {
        let uid = public.addr() as u64;
        Self::by_uid(uid).filter(|id| id.uid() == uid).ok_or_else(|| {
            // In a forked child it is probably the parent's, which the kernel would refuse so.
            let is_inherited = uid != 0 && fork::generation() > 0;
            explain::unknown_id(uid, is_inherited);
            if is_inherited { Errno::EACCES } else { Errno::EINVAL }
        })
    }

    pub(super) fn by_uid(uid: u64) -> Option<Shared<Self>> {
        IDS.existing()?.lock().get(uid).cloned()
    }

    pub fn uid(&self) -> u64 {
        self.public.as_ptr().addr() as u64
    }

    pub fn source(&self) -> Option<Address> {
        Address::from_storage(&self.public.source().get())
    }

    pub fn destination(&self) -> Option<Address> {
        Address::from_storage(&self.public.destination().get())
    }

    pub fn device(&self) -> Option<Shared<Device>> {
        self.lock().device.clone()
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.public.qp_type().get() == IBV_QPT_UD
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { id: self, state: self.state.lock() }
    }
}

impl Locked<'_> {
    pub fn channel(&self) -> Result<RawFd> {
        self.id.public.channel().get().map(|channel| channel.fd()).ok_or(Errno::EINVAL)
    }

    pub fn is_destroyed(&self) -> bool {
        self.final_count.is_some()
    }

    pub fn kernel(&self) -> Result<KernelId> {
        // The kernel reuses handles, so a destroyed id's may already be another's.
        if self.is_destroyed() {
            return Err(Errno::EINVAL);
        }
        Ok(KernelId { channel: self.channel()?, handle: self.handle })
    }

    /// Fails for an id that is not bound to one.
    pub fn bound_device(&self) -> Result<&Device> {
        self.device.as_deref().ok_or(Errno::EINVAL)
    }

    pub fn link_layer(&self) -> Option<u8> {
        self.device.as_ref()?.link_layer(self.id.public.port_num().get())
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

/// The id as the log names it.
impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "id {:#x}", self.uid())?;
        self.source().iter().try_for_each(|source| write!(out, " at {source}"))?;
        // The kernel gives an id that is only bound a wildcard for its peer.
        let peer =
            self.destination().filter(|peer| peer.ip().is_none_or(|ip| !ip.is_unspecified()));
        peer.iter().try_for_each(|peer| write!(out, " to {peer}"))?;
        let device = self.public.verbs().get().and_then(|context| context.view().device().get());
        let port = self.public.port_num().get();
        device.iter().try_for_each(|device| write!(out, " on {}/{port}", device.name()))
    }
}
