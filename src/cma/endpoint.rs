//! Endpoints: synchronous ids that are bound or resolved, and given a QP, in one call.

use std::ptr;

use abi::Errno;
use abi::cma::*;
use abi::verbs::{ibv_pd, ibv_qp_init_attr};
use os::cancel;
use os::heap::{self, Shared};
use rdmacm::internal::cm::explain;
use rdmacm::internal::diagnose::{Failure, Result};
use rdmacm::internal::resolve::AddrInfo;

use super::id::CmId;
use super::lifecycle::{self, OwnedId};
use super::{event_table, events, queues, synchronous};
use crate::exposed::{Exposed, member};

const RESOLVE_TIMEOUT_MS: u32 = 2000;

/// For a failure of an id that the program never sees.
fn logged(id: &CmId, failure: Failure) -> Errno {
    explain::logged(id.names(), failure).errno()
}

/// # Safety
/// `pd` is null or alive, as is whatever `qp_attr` names.
pub unsafe fn create(
    info: &AddrInfo,
    pd: *mut ibv_pd,
    qp_attr: Option<&Exposed<ibv_qp_init_attr>>,
) -> Result<Shared<CmId>> {
    let (ps, qp_type) = (info.port_space.cast_unsigned(), info.qp_type.cast_unsigned());
    // SAFETY: the channel is null.
    let id = unsafe { CmId::create(ptr::null_mut(), ptr::null_mut(), ps, qp_type) }?;
    cancel::owning(OwnedId::new(id), |id| {
        let prepared = if info.flags & RAI_PASSIVE != 0 {
            let for_requests = qp_attr.map(|attr| ibv_qp_init_attr { qp_type, ..attr.get() });
            bind(id, info, pd, for_requests)
        } else {
            resolve(id, info).and_then(|()| {
                let Some(attr) = qp_attr else { return Ok(()) };
                member!(attr, qp_type).set(qp_type);
                // SAFETY: by the caller.
                unsafe { queues::create_qp(id, pd, attr) }
            })
        };
        prepared.map_err(|failure| logged(id, failure))?;
        Ok(id.release())
    })
}

fn bind(
    id: &CmId,
    info: &AddrInfo,
    pd: *mut ibv_pd,
    for_requests: Option<ibv_qp_init_attr>,
) -> Result<()> {
    id.lock().core()?.bind(&info.source.ok_or(Errno::EINVAL)?)?;
    if !pd.is_null() {
        member!(id.public(), pd).set(pd);
    }
    id.lock().set_request_qp(for_requests)?;
    Ok(())
}

fn resolve(id: &CmId, info: &AddrInfo) -> Result<()> {
    let peer = info.destination.ok_or(Errno::EINVAL)?;
    synchronous::resolve_addr(id, info.source.as_ref(), &peer, RESOLVE_TIMEOUT_MS)?;
    synchronous::resolve_route(id, &info.route, RESOLVE_TIMEOUT_MS)?;
    let prefix = heap::collect(info.connect_data.iter().copied())?;
    id.lock().core()?.set_connect_prefix(prefix);
    Ok(())
}

pub fn destroy(id: &CmId) -> Result<()> {
    queues::destroy_qp(id);
    queues::destroy_srq(id);
    lifecycle::destroy(id)
}

/// Waits for a request to a synchronous listener. The new id keeps the request's event; any other
/// event stays with the listener.
pub fn get_request(listener: &CmId) -> abi::Result<Shared<CmId>> {
    if !listener.lock().is_synchronous() {
        return Err(Errno::EINVAL);
    }
    event_table::acknowledge_kept(listener);
    events::next(listener.channel_fd()?, |fetched, slot| {
        if fetched.event.kind != RDMA_CM_EVENT_CONNECT_REQUEST {
            let error = fetched.event.outcome().err().unwrap_or(Errno::EINVAL);
            member!(listener.public(), event).set(slot.fill(fetched));
            return Err(error);
        }
        let mut new = OwnedId::new(fetched.id.clone());
        let qp_attr = listener.lock().request_qp();
        if let Some(attr) = qp_attr {
            let pd = member!(listener.public(), pd).get();
            // SAFETY: the program keeps what it gave the listener alive for its requests.
            let created = unsafe { queues::create_qp(&new, pd, &Exposed::new(attr)) };
            created.map_err(|failure| logged(&new, failure))?;
        }
        member!(new.public(), event).set(slot.fill(fetched));
        Ok(new.release())
    })
}
