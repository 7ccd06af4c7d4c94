//! The operations that end with an event.

use abi::cma::*;
use rdmacm::internal::diagnose::Endpoint;

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Address(Endpoint),
    Route,
    Connect,
    Disconnect,
    Join(Endpoint),
    Lookup,
}

impl Step {
    /// False for events that can arrive at any time.
    pub fn ends_with(&self, event: rdma_cm_event_type) -> bool {
        match event {
            RDMA_CM_EVENT_ADDR_CHANGE | RDMA_CM_EVENT_USER => false,
            RDMA_CM_EVENT_TIMEWAIT_EXIT => *self == Self::Disconnect,
            _ => true,
        }
    }
}
