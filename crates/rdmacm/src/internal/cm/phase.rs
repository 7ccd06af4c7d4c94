//! How far an id has come.

use abi::cma::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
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

impl Phase {
    /// Only InfiniBand and RoCE have a time-wait.
    pub fn after(self, event: rdma_cm_event_type, is_datagram: bool, has_time_wait: bool) -> Self {
        match event {
            RDMA_CM_EVENT_ROUTE_ERROR => Self::Idle,
            RDMA_CM_EVENT_ESTABLISHED if !is_datagram => Self::Established,
            RDMA_CM_EVENT_DISCONNECTED if has_time_wait => Self::Closing,
            RDMA_CM_EVENT_ESTABLISHED
            | RDMA_CM_EVENT_DISCONNECTED
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_REJECTED
            | RDMA_CM_EVENT_DEVICE_REMOVAL
            | RDMA_CM_EVENT_TIMEWAIT_EXIT => Self::Finished,
            _ => self,
        }
    }

    pub fn expects_connection_event(self) -> bool {
        (Self::Connecting..Self::Finished).contains(&self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disconnect_is_the_last_event_only_without_time_wait() {
        let after = |has_time_wait| {
            Phase::Established.after(RDMA_CM_EVENT_DISCONNECTED, false, has_time_wait)
        };
        assert!(after(true).expects_connection_event());
        assert!(!after(false).expects_connection_event());
        assert_eq!(after(true).after(RDMA_CM_EVENT_TIMEWAIT_EXIT, false, true), Phase::Finished);
    }

    #[test]
    fn a_datagram_service_ends_with_its_reply() {
        assert_eq!(Phase::Connecting.after(RDMA_CM_EVENT_ESTABLISHED, true, true), Phase::Finished);
    }
}
