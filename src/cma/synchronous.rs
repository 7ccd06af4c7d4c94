//! The calls that end with an event. On a synchronous id they wait for it, and leave it in
//! `id->event`.

use abi::cma::{RDMA_OPTION_IB, RDMA_OPTION_IB_PATH};
use abi::sa::ibv_path_data;
use os::cancel;
use os::log::warning;
use proto::address::Address;
use rdmacm::internal::cm::Offer;
use rdmacm::internal::cm::addrinfo::Query;
use rdmacm::internal::diagnose::Result;
use rdmacm::internal::watchdog::{self, SLOW_WAIT, Watch};

use super::id::CmId;
use super::step::Step;
use super::{event_table, events};
use crate::exposed::member;

/// Runs `start`, and on a synchronous id waits for the event that it expects.
///
/// An interrupted call leaves its operation running. Repeating the call resumes the wait; any
/// other call first lets it finish, so that its event is never taken for a later one's.
pub(super) fn perform(id: &CmId, step: Step, start: impl FnOnce() -> Result<()>) -> Result<()> {
    let unfinished = id.lock().awaited().map(|awaited| *awaited == step);
    if unfinished == Some(false) {
        wait_for_step(id)?.ok();
    }
    if unfinished != Some(true) {
        start()?;
    }
    Ok(wait_for_step(id)??)
}

/// The outer result is the wait's, and the inner one is the last event's.
fn wait_for_step(id: &CmId) -> abi::Result<abi::Result<()>> {
    let mut outcome = Ok(());
    while let Some(step) = { id.lock().awaited().copied() } {
        event_table::acknowledge_kept(id);
        outcome = cancel::owning(warn_if_slow(id, &step), |_| {
            events::next(id.channel_fd()?, |fetched, slot| {
                let outcome = fetched.event.outcome();
                member!(id.public(), event).set(slot.fill(fetched));
                Ok(outcome)
            })
        })?;
    }
    Ok(outcome)
}

fn warn_if_slow(id: &CmId, step: &Step) -> Option<Watch> {
    let what = match step {
        Step::Address(_) => "the address to resolve; check that it answers ping",
        Step::Route => "a route; check that the port is up, and a subnet manager runs",
        // The core warns of a handshake, on any id.
        Step::Connect => return None,
        Step::Disconnect => "the reply to its disconnect; check that the peer's program runs",
        Step::Join(_) | Step::Lookup => "the subnet administrator; check that one runs",
    };
    watchdog::if_slow(|| {
        let names = id.names();
        move || warning!("{names}: has waited {SLOW_WAIT:?} for {what}")
    })
}

/// A synchronous id fetches no event while it is connected, so its QP is flushed from here.
fn on_link_down(uid: u64) {
    if let Some(id) = CmId::by_uid(uid)
        && let mut locked = id.lock()
        && locked.is_synchronous()
    {
        let qp = locked.qp();
        if let Ok(core) = locked.core_without_channel() {
            core.disconnect_if_link_is_down(qp.get());
        }
    }
}

pub fn resolve_addr(
    id: &CmId,
    source: Option<&Address>,
    peer: &Address,
    timeout_ms: u32,
) -> Result<()> {
    perform(id, Step::Address(peer.into()), || {
        let mut locked = id.lock();
        locked.core()?.resolve_addr(source, peer, timeout_ms)?;
        locked.expect(Step::Address(peer.into()));
        Ok(())
    })
}

pub fn resolve_route(id: &CmId, offered: &[ibv_path_data], timeout_ms: u32) -> Result<()> {
    perform(id, Step::Route, || {
        let query = id.lock().core()?.route_query(offered)?;
        let choice = query.run(timeout_ms);
        let mut locked = id.lock();
        locked.core()?.resolve_route(&choice)?;
        locked.expect(Step::Route);
        Ok(())
    })
}

/// A path ends with an event too, which the next call takes.
pub fn set_option(id: &CmId, level: i32, name: i32, value: &[u8]) -> Result<()> {
    let mut locked = id.lock();
    locked.core()?.set_option(level, name, value)?;
    if (level, name) == (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) {
        locked.expect(Step::Route);
    }
    Ok(())
}

pub fn connect(id: &CmId, offer: Option<&Offer<'_>>) -> Result<()> {
    perform(id, Step::Connect, || {
        let mut locked = id.lock();
        let qp = locked.qp();
        let core = locked.core()?;
        core.set_on_link_down(on_link_down);
        core.connect(offer, qp.get())?;
        locked.expect(Step::Connect);
        Ok(())
    })
}

pub fn accept(id: &CmId, offer: Option<&Offer<'_>>) -> Result<()> {
    perform(id, Step::Connect, || {
        let mut locked = id.lock();
        let qp = locked.qp();
        let core = locked.core()?;
        core.set_on_link_down(on_link_down);
        core.accept(offer, qp.get())?;
        if !core.is_datagram() {
            locked.expect(Step::Connect);
        } else if locked.is_synchronous() {
            // No event follows a datagram service's reply.
            drop(locked);
            event_table::acknowledge_kept(id);
        }
        Ok(())
    })
}

pub fn disconnect(id: &CmId) -> Result<()> {
    perform(id, Step::Disconnect, || {
        let mut locked = id.lock();
        let qp = locked.qp();
        let core = locked.core()?;
        core.disconnect(qp.get())?;
        if core.expects_connection_event() {
            locked.expect(Step::Disconnect);
        }
        Ok(())
    })
}

pub fn resolve_addrinfo(id: &CmId, query: Query<'_>) -> Result<()> {
    perform(id, Step::Lookup, || {
        id.lock().core()?.begin_lookup()?;
        let started = start_lookup(id, query);
        if started.is_err() {
            id.lock().core_without_channel()?.abandon_lookup();
        }
        started
    })
}

fn start_lookup(id: &CmId, query: Query<'_>) -> Result<()> {
    let mut locked;
    if let Some(service) = query.for_administrator()? {
        locked = id.lock();
        locked.core()?.query_administrator(service)?;
    } else {
        let found = query.run().map_err(|error| error.errno())?;
        locked = id.lock();
        locked.core()?.finish_lookup(found)?;
    }
    locked.expect(Step::Lookup);
    Ok(())
}
