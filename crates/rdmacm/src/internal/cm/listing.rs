//! An id as `rdmacm ss` shows it.

use std::sync::atomic::Ordering::Relaxed;

use abi::cma::*;
use os::log;
use os::status::{self, Entry};
use proto::status::{Record, State};

use super::route::Route;

/// An id is listed from when it listens, resolves an address or has a request.
#[derive(Default)]
pub struct Listing(Entry);

impl Listing {
    pub fn record(&self) -> &'static Record {
        self.0.record()
    }

    pub fn show(&self, state: State, route: &Route) {
        // The preload lists the program's socket, and not the link that it tries for it.
        if log::expects_failures() {
            return;
        }
        let (record, names) = (&self.0, route.names());
        record.open();
        record.serial.store(names.serial, Relaxed);
        record.local.store(names.source.as_ref().map_or(&[], |it| it.bytes()));
        record.peer.store(names.destination.as_ref().map_or(&[], |it| it.bytes()));
        if let Some((device, port)) = &names.port {
            record.device.store(device.as_bytes());
            record.port.store(*port, Relaxed);
        }
        record.qp.store(route.qp_path().qp, Relaxed);
        record.peer_qp.store(route.qp_path().peer_qp, Relaxed);
        record.set_state(state);
        if state == State::Established {
            status::count_connect();
        }
    }

    /// For an id that is listed already, and whose route is as it was.
    #[inline]
    pub fn change(&self, state: State) {
        if self.0.is_open() {
            self.0.set_state(state);
        }
    }

    /// For an id that makes connections.
    pub fn follow(&self, event: rdma_cm_event_type, route: &Route) {
        match event {
            RDMA_CM_EVENT_ADDR_RESOLVED => self.show(State::Resolved, route),
            RDMA_CM_EVENT_ESTABLISHED => self.show(State::Established, route),
            RDMA_CM_EVENT_ROUTE_RESOLVED => self.change(State::Resolved),
            RDMA_CM_EVENT_CONNECT_RESPONSE => self.change(State::Responded),
            RDMA_CM_EVENT_DISCONNECTED => self.change(State::Disconnected),
            RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_REJECTED
            | RDMA_CM_EVENT_DEVICE_REMOVAL => self.change(State::Failed),
            _ => {}
        }
    }
}
