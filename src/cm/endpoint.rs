//! Endpoints: synchronous ids that are bound or resolved, and given a QP, in one call.

use super::id::{Id, Tentative};
use crate::memory::{Cookie, Exposed, Handle};
use crate::resolve::AddrInfo;
use abi::cma::*;
use abi::verbs::{ibv_pd, ibv_qp_init_attr};
use abi::{Errno, Result};
use os::cancel;
use os::heap::{self, Shared};

const RESOLVE_TIMEOUT_MS: u32 = 2000;

pub fn create(
    info: &AddrInfo,
    pd: Option<Handle<ibv_pd>>,
    qp_attr: Option<&Exposed<ibv_qp_init_attr>>,
) -> Result<Shared<Id>> {
    let (ps, qp_type) = (info.port_space.cast_unsigned(), info.qp_type.cast_unsigned());
    cancel::owning(Tentative::new(Id::create(None, Cookie::default(), ps, qp_type)?), |id| {
        if info.flags & RAI_PASSIVE != 0 {
            id.bind(&info.source.ok_or(Errno::EINVAL)?)?;
            id.public.pd().set(pd.or(id.public.pd().get()));
            let for_requests = qp_attr.map(|attr| ibv_qp_init_attr { qp_type, ..attr.get() });
            id.lock().request_qp = for_requests.map(Exposed::new);
        } else {
            resolve(id, info)?;
            id.lock().connect_data = heap::collect(info.connect_data.iter().copied())?;
            if let Some(attr) = qp_attr {
                attr.qp_type().set(qp_type);
                id.create_qp(pd, attr)?;
            }
        }
        Ok(id.keep())
    })
}

fn resolve(id: &Id, info: &AddrInfo) -> Result<()> {
    let destination = info.destination.ok_or(Errno::EINVAL)?;
    id.resolve_addr(info.source.as_ref(), &destination, RESOLVE_TIMEOUT_MS)?;
    if info.route.is_empty() {
        id.resolve_route(RESOLVE_TIMEOUT_MS)
    } else {
        id.resolve_route_from(&info.route, RESOLVE_TIMEOUT_MS)
    }
}

impl Id {
    pub fn destroy_endpoint(&self) -> Result<()> {
        self.destroy_qp();
        self.destroy_srq();
        self.destroy()
    }

    /// Waits for a request to this synchronous listener. The new id keeps the request's event;
    /// any other event stays with the listener.
    pub fn get_request(&self) -> Result<Shared<Id>> {
        if !self.lock().synchronous {
            return Err(Errno::EINVAL);
        }
        self.with_next_event(|event, envelope| {
            if event.kind != RDMA_CM_EVENT_CONNECT_REQUEST {
                let error = event.outcome().err().unwrap_or(Errno::EINVAL);
                self.public.event().set(envelope.deliver(event));
                return Err(error);
            }
            let mut new = Tentative::new(event.id.clone());
            let qp_attr = self.lock().request_qp.as_ref().map(Exposed::get);
            if let Some(attr) = qp_attr {
                new.create_qp(self.public.pd().get(), &Exposed::new(attr))?;
            }
            new.public.event().set(envelope.deliver(event));
            Ok(new.keep())
        })
    }
}
