//! What an id needs only from its first use on.

use std::ffi::c_int;
use std::ptr;

use abi::cma::rdma_cm_id;
use abi::sa::ibv_sa_path_rec;
use abi::verbs::ibv_qp_init_attr;
use os::heap::{self, Shared};
use rdmacm::internal::cm::{Changes, Id, MAX_PATHS};
use zerocopy::FromZeros;

use super::step::Step;
use crate::exposed::{Exposed, member};

pub struct Used {
    pub core: Id,
    /// What `route.path_rec` points to.
    paths: Shared<Exposed<[ibv_sa_path_rec; MAX_PATHS]>>,
    /// What a synchronous call started and has not seen the end of.
    pub awaited: Option<Step>,
    /// A passive endpoint makes a QP like this for each request.
    pub request_qp: Option<Box<ibv_qp_init_attr>>,
}

impl Used {
    pub fn new(core: Id) -> abi::Result<Box<Self>> {
        heap::boxed(Self {
            core,
            paths: Shared::new(Exposed::zeroed())?,
            awaited: None,
            request_qp: None,
        })
    }

    /// Shows the program what has changed.
    #[inline(never)]
    pub fn publish(&mut self, public: &Exposed<rdma_cm_id>) {
        let changes = self.core.take_changes();
        if changes.is_empty() {
            return;
        }
        let route = self.core.route();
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
            self.paths.set(std::array::from_fn(path));
            member!(public, route.path_rec).set(self.paths.as_ptr().cast());
            member!(public, route.num_paths).set(route.paths().len() as c_int);
        }
    }
}
