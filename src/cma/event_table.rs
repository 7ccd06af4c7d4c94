//! Events in the program's hands, from `rdma_get_cm_event` until they are acknowledged.

use std::ptr;

use abi::cma::*;
use abi::ucma::RDMA_MAX_PRIVATE_DATA;
use abi::{Errno, Result};
use os::fork::PerProcess;
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;
use os::table::Table;
use rdmacm::internal::cm::{Event, EventName, Param};
use zerocopy::FromZeros;

use super::id::CmId;
use crate::exposed::{Exposed, member};

/// By the address that the program has. Dropping an event locks its id, so none is dropped under
/// this lock.
static EVENTS: PerProcess<Mutex<Table<Entry>>> = PerProcess::new();

/// The kernel counts each event against an id, which cannot be freed until this is dropped.
pub struct AckGuard {
    owner: Shared<CmId>,
    /// The id's own, or a multicast group's.
    uid: u64,
}

impl AckGuard {
    pub fn new(uid: u64) -> Option<Self> {
        CmId::by_uid(uid).map(|owner| Self { owner, uid })
    }

    pub fn owner(&self) -> &Shared<CmId> {
        &self.owner
    }
}

impl Drop for AckGuard {
    fn drop(&mut self) {
        self.owner.acknowledge(self.uid);
    }
}

/// An event on its way to the program.
pub struct Fetched<'a> {
    /// For a request, the new id. The guard's owner is then the listener.
    pub id: Shared<CmId>,
    pub event: Event<'a>,
    pub guard: AckGuard,
}

#[repr(C)]
struct CEvent {
    public: Exposed<rdma_cm_event>,
    /// Programs read fixed-size structs from it whatever the length, so all of it is there.
    private_data: Exposed<[u8; RDMA_MAX_PRIVATE_DATA]>,
}

// SAFETY: it is written once, before the program or another thread can have its address.
unsafe impl Send for CEvent {}
// SAFETY: likewise.
unsafe impl Sync for CEvent {}

struct Entry {
    _memory: Shared<CEvent>,
    /// None until the slot is filled.
    held: Option<Held>,
}

struct Held {
    id: Shared<CmId>,
    kind: rdma_cm_event_type,
    guard: AckGuard,
}

/// Room for an event, made before the kernel gives one up so that none is lost to ENOMEM.
pub struct EventSlot {
    memory: Shared<CEvent>,
    is_filled: bool,
}

fn key(public: *const rdma_cm_event) -> u64 {
    public.addr() as u64
}

impl EventSlot {
    pub fn reserve() -> Result<Self> {
        let memory =
            Shared::new(CEvent { public: Exposed::zeroed(), private_data: Exposed::zeroed() })?;
        let entry = Entry { _memory: memory.clone(), held: None };
        EVENTS.lock()?.insert(key(memory.public.as_ptr()), entry)?;
        Ok(Self { memory, is_filled: false })
    }

    pub fn fill(&mut self, fetched: Fetched<'_>) -> *mut rdma_cm_event {
        let public = self.memory.public.as_ptr();
        self.memory.write(&fetched);
        self.is_filled = true;
        if let Ok(mut events) = EVENTS.lock()
            && let Some(entry) = events.get_mut(key(public))
        {
            let Fetched { id, event, guard } = fetched;
            entry.held = Some(Held { id, kind: event.kind, guard });
        }
        public
    }
}

impl Drop for EventSlot {
    fn drop(&mut self) {
        if !self.is_filled
            && let Ok(mut events) = EVENTS.lock()
        {
            events.remove(key(self.memory.public.as_ptr()));
        }
    }
}

impl CEvent {
    fn write(&self, Fetched { id, event, guard }: &Fetched<'_>) {
        let public = &self.public;
        member!(public, id).set(id.public().as_ptr());
        if event.kind == RDMA_CM_EVENT_CONNECT_REQUEST {
            member!(public, listen_id).set(guard.owner.public().as_ptr());
        }
        member!(public, event).set(event.kind);
        member!(public, status).set(event.status);

        // Both arms of the union begin with the private data.
        let (conn, ud) = (member!(public, param.conn), member!(public, param.ud));
        let data = event.private_data();
        if !data.is_empty() {
            // SAFETY: private data is never longer than this array.
            unsafe { ptr::copy(data.as_ptr(), self.private_data.as_ptr().cast(), data.len()) };
            member!(conn, private_data).set(self.private_data.as_ptr().cast());
            member!(conn, private_data_len).set(data.len() as u8);
        }
        match event.param {
            None => {}
            Some(Param::Argument(argument)) => member!(public, param.arg).set(argument),
            Some(Param::Connection(from)) => {
                member!(conn, responder_resources).set(from.responder_resources);
                member!(conn, initiator_depth).set(from.initiator_depth);
                member!(conn, flow_control).set(from.flow_control);
                member!(conn, retry_count).set(from.retry_count);
                member!(conn, rnr_retry_count).set(from.rnr_retry_count);
                member!(conn, srq).set(from.srq);
                member!(conn, qp_num).set(from.qp_num);
            }
            Some(Param::Datagram(from)) => {
                let mut ah_attr = FromZeros::new_zeroed();
                verbs::unmarshal_ah_attr(&mut ah_attr, &from.ah_attr);
                member!(ud, ah_attr).set(ah_attr);
                member!(ud, qp_num).set(from.qp_num);
                member!(ud, qkey).set(from.qkey);
            }
        }
        if let Some(context) = event.group_context {
            member!(ud, private_data).set(ptr::with_exposed_provenance(context));
        }
    }
}

/// Fails for anything but an event that the program holds.
pub fn acknowledge(public: *const rdma_cm_event) -> Result<()> {
    acknowledge_if(public, |_| true)
}

fn acknowledge_if(
    public: *const rdma_cm_event,
    is_wanted: impl FnOnce(&Held) -> bool,
) -> Result<()> {
    let mut events = EVENTS.lock()?;
    let held = events.get(key(public)).and_then(|entry| entry.held.as_ref());
    held.filter(|held| is_wanted(held)).ok_or(Errno::EINVAL)?;
    let entry = events.remove(key(public));
    drop(events);
    drop(entry);
    Ok(())
}

/// Acknowledges the event that a synchronous id keeps in `id->event`.
pub fn acknowledge_kept(id: &CmId) {
    if let Some(kept) = member!(id.public(), event).pointer() {
        member!(id.public(), event).set(ptr::null_mut());
        // The program may have acknowledged it already and left the pointer.
        let is_its_own = |held: &Held| [held.id.uid(), held.guard.owner.uid()].contains(&id.uid());
        let _ = acknowledge_if(kept, is_its_own);
    }
}

/// As [`acknowledge_kept`], only if the event is that of this multicast group.
pub fn acknowledge_kept_join(id: &CmId, group: u64) {
    let kept = member!(id.public(), event);
    if acknowledge_if(kept.get(), |held| held.guard.uid == group).is_ok() {
        kept.set(ptr::null_mut());
    }
}

/// Names in the log each event that `call` waits for.
pub fn warn_of_unacknowledged(id: &CmId, call: &str) {
    let names = id.names();
    let Ok(events) = EVENTS.lock() else { return };
    let held = events.values().filter_map(|entry| entry.held.as_ref());
    for event in held.filter(|held| held.guard.owner.uid() == id.uid()) {
        let name = EventName(event.kind);
        warning!(
            "{names}: {call} waits for the unacknowledged event {name}; call rdma_ack_cm_event on it first"
        );
    }
}
