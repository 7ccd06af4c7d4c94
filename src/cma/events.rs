//! Fetching an event from a channel, and finding its id.

use std::os::fd::RawFd;
use std::ptr;

use abi::Result;
use abi::cma::{RDMA_CM_EVENT_CONNECT_REQUEST, rdma_cm_event};
use os::cancel;
use os::heap::Shared;
use rdmacm::internal::cm::{Placement, RawEvent};

use super::event_table::{AckGuard, EventSlot, Fetched};
use super::id::{CmId, Locked};
use super::lifecycle;
use crate::exposed::member;

/// libc can act on a cancellation after the kernel has given an event. That event must still be
/// acted on and counted, or its id would wait for it for ever.
struct Incoming {
    raw: RawEvent,
    is_handled: bool,
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if !self.is_handled
            && !self.raw.is_empty()
            && let Ok(Some(lost)) = handle(&self.raw)
            && lost.event.kind == RDMA_CM_EVENT_CONNECT_REQUEST
        {
            let _ = lifecycle::abandon(&lost.id);
        }
    }
}

/// Waits for the next event that the program should see, and gives it to `receive` with the room
/// for it. A cancellation point, but not within `receive`.
pub fn next<R>(
    channel: RawFd,
    receive: impl FnOnce(Fetched<'_>, &mut EventSlot) -> Result<R>,
) -> Result<R> {
    let incoming = Incoming { raw: RawEvent::empty(channel), is_handled: true };
    cancel::owning((incoming, EventSlot::reserve()?), |(incoming, slot)| {
        loop {
            incoming.is_handled = false;
            incoming.raw.fetch_next()?;
            incoming.is_handled = true;
            if let Some(fetched) = handle(&incoming.raw)? {
                return receive(fetched, slot);
            }
        }
    })
}

/// `rdma_get_cm_event`.
pub fn get(channel: RawFd) -> Result<*mut rdma_cm_event> {
    next(channel, |fetched, slot| Ok(slot.fill(fetched)))
}

/// `None` if there is nothing for the program to see.
fn handle(raw: &RawEvent) -> Result<Option<Fetched<'_>>> {
    let Some(guard) = AckGuard::new(raw.uid()) else { return Ok(None) };
    let owner = guard.owner();
    let mut locked = owner.lock();
    if raw.is_wakeup() {
        locked.expect_uncounted_ack();
    }
    let seen = if raw.is_request() {
        let is_datagram = locked.core_without_channel()?.is_datagram();
        admit(owner, &mut locked, raw)?.map(|new| (new, raw.decode(is_datagram)))
    } else {
        let qp = locked.qp();
        let event = locked.core().ok().and_then(|core| core.handle_event(raw, qp.get()));
        event.map(|event| (owner.clone(), event))
    };
    if let Some((_, event)) = &seen {
        locked.stop_awaiting_if(|step| step.ends_with(event.kind));
    }
    drop(locked);
    Ok(seen.map(|(id, event)| Fetched { id, event, guard }))
}

/// Makes the id for a request, or else rejects the request.
///
/// Only a synchronous listener learns of a shortage, as `accept` would tell it. An event loop would
/// take the error for its channel's, and a peer could then stop the server.
fn admit(listener: &CmId, locked: &mut Locked<'_>, raw: &RawEvent) -> Result<Option<Shared<CmId>>> {
    let (public, is_synchronous) = (listener.public(), locked.is_synchronous());
    let Ok(core) = locked.core() else {
        raw.reject();
        return Ok(None);
    };
    let mut registered = None;
    let admitted = core.admit(raw, || {
        let channel = if is_synchronous { ptr::null_mut() } else { member!(public, channel).get() };
        let (context, ps) = (member!(public, context).get(), member!(public, ps).get());
        // SAFETY: the program keeps the listener's channel for the ids of its requests.
        let new = unsafe { CmId::register(channel, context, ps, member!(public, qp_type).get()) }?;
        let new = registered.insert(new);
        new.lock().core_without_channel()?;
        Ok(Placement { uid: new.uid(), channel: Some(new.channel_fd()?) })
    });
    match (admitted, &registered) {
        (Ok(request), Some(new)) => *new.lock().core_without_channel()? = request,
        (result, new) => {
            if let Some(new) = new {
                new.lock().close(0);
            }
            return match result {
                Err(error) if is_synchronous && error.is_shortage() => Err(error),
                _ => Ok(None),
            };
        }
    }
    Ok(registered)
}
