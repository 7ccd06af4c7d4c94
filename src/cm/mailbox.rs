//! Events in the program's hands, from `rdma_get_cm_event` until they are acknowledged.

use std::os::fd::RawFd;
use std::ptr;

use super::event::{self, Event, Param, Receipt};
use super::id::Id;
use crate::memory::Exposed;
use crate::verbs::unmarshal_ah_attr;
use abi::cma::*;
use abi::ucma::RDMA_MAX_PRIVATE_DATA;
use abi::{Errno, Result};
use os::cancel;
use os::fork::PerProcess;
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;
use os::table::Table;

/// By the address that the program has. Dropping an event locks its id, so none is dropped here.
static POSTED: PerProcess<Mutex<Table<Posted>>> = PerProcess::new();

#[repr(C)]
struct Letter {
    public: Exposed<rdma_cm_event>,
    /// Programs read fixed-size structs from it whatever the length, so all of it is there.
    private_data: Exposed<[u8; RDMA_MAX_PRIVATE_DATA]>,
}

struct Posted {
    _letter: Shared<Letter>,
    event: Option<Held>,
}

/// What is kept of an event until the program acknowledges it.
pub(super) struct Held {
    pub id: Shared<Id>,
    kind: rdma_cm_event_type,
    pub receipt: Receipt,
}

/// Room for an event, made before the kernel gives one up so that none is lost to ENOMEM.
pub(super) struct Envelope {
    letter: Shared<Letter>,
    delivered: bool,
}

fn key(public: *const rdma_cm_event) -> u64 {
    public.addr() as u64
}

impl Envelope {
    pub fn reserve() -> Result<Self> {
        let letter =
            Shared::new(Letter { public: Exposed::zeroed(), private_data: Exposed::zeroed() })?;
        let posted = Posted { _letter: letter.clone(), event: None };
        POSTED.lock()?.insert(key(letter.public.as_ptr()), posted)?;
        Ok(Self { letter, delivered: false })
    }

    pub fn deliver(&mut self, event: Event) -> *mut rdma_cm_event {
        let public = self.letter.public.as_ptr();
        self.letter.write(&event);
        self.delivered = true;
        if let Ok(mut posted) = POSTED.lock()
            && let Some(entry) = posted.get_mut(key(public))
        {
            entry.event = Some(Held { id: event.id, kind: event.kind, receipt: event.receipt });
        }
        public
    }
}

impl Drop for Envelope {
    fn drop(&mut self) {
        if !self.delivered
            && let Ok(mut posted) = POSTED.lock()
        {
            posted.remove(key(self.letter.public.as_ptr()));
        }
    }
}

impl Letter {
    fn write(&self, event: &Event) {
        let public = &self.public;
        public.id().set(event.id.public.as_ptr());
        public.listen_id().set(event.listener().map_or(ptr::null_mut(), |id| id.public.as_ptr()));
        public.event().set(event.kind);
        public.status().set(event.status);

        // Both arms of the union begin with the private data.
        let (conn, ud, data) = (public.conn(), public.ud(), event.private_data());
        if !data.is_empty() {
            let mut padded = [0; RDMA_MAX_PRIVATE_DATA];
            padded.iter_mut().zip(data).for_each(|(to, from)| *to = *from);
            self.private_data.set(padded);
            conn.private_data().set(self.private_data.as_ptr().cast());
            conn.private_data_len().set(data.len() as u8);
        }
        match &event.param {
            Param::None => {}
            Param::Argument(argument) => public.arg().set(*argument),
            Param::Connection(from) => {
                conn.responder_resources().set(from.responder_resources);
                conn.initiator_depth().set(from.initiator_depth);
                conn.flow_control().set(from.flow_control);
                conn.retry_count().set(from.retry_count);
                conn.rnr_retry_count().set(from.rnr_retry_count);
                conn.srq().set(from.srq);
                conn.qp_num().set(from.qp_num);
            }
            Param::Datagram(from) => {
                unmarshal_ah_attr(ud.ah_attr(), &from.ah_attr);
                ud.qp_num().set(from.qp_num);
                ud.qkey().set(from.qkey);
            }
        }
        if let Some(context) = event.group_context {
            ud.private_data().set(context.as_ptr());
        }
    }
}

/// Waits for an event and hands it to the program. A cancellation point.
pub fn receive(channel: RawFd) -> Result<*mut rdma_cm_event> {
    cancel::owning(Envelope::reserve()?, |envelope| {
        event::next(channel, |event| Ok(envelope.deliver(event)))
    })
}

/// Fails for anything but an event that the program holds.
pub fn acknowledge(public: *const rdma_cm_event) -> Result<()> {
    acknowledge_if(public, |_| true)
}

pub(super) fn acknowledge_if(
    public: *const rdma_cm_event,
    is_wanted: impl FnOnce(&Held) -> bool,
) -> Result<()> {
    let mut posted = POSTED.lock()?;
    let event = posted.get(key(public)).and_then(|entry| entry.event.as_ref());
    event.filter(|event| is_wanted(event)).ok_or(Errno::EINVAL)?;
    let entry = posted.remove(key(public));
    drop(posted);
    drop(entry);
    Ok(())
}

pub(super) fn explain_unacknowledged(id: &Id, call: &str) {
    let Ok(posted) = POSTED.lock() else { return };
    let events = posted.values().filter_map(|entry| entry.event.as_ref());
    for event in events.filter(|event| event.receipt.debtor.uid() == id.uid()) {
        let name = event::Name(event.kind);
        warning!(
            "{id}: {call} waits for the unacknowledged event {name}; call rdma_ack_cm_event on it first"
        );
    }
}
