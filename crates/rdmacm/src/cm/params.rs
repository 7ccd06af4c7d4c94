//! What one end offers in a connect or an accept.

use std::time::Duration;

use super::qp::QueuePair;
use crate::internal::cm::Offer;

/// The parameters of a connect or an accept. The defaults suit most programs.
///
/// ```
/// let params = rdmacm::cm::Params::new().private_data(b"v1").rnr_retry_count(3);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Params {
    private_data: Vec<u8>,
    initiator_depth: Option<u8>,
    responder_resources: Option<u8>,
    retry_count: Option<u8>,
    rnr_retry_count: Option<u8>,
    timeout: Option<Duration>,
}

impl Params {
    /// No private data, the deepest reads that both ends allow, and the most retries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes for the peer's program. InfiniBand and RoCE have room for 56 in a request and 196 in
    /// a reply, and iWARP for 255. More fail the call with `InvalidInput`.
    pub fn private_data(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { private_data: bytes.as_ref().into(), ..self }
    }

    /// How many RDMA reads and atomics this end may have under way.
    pub fn initiator_depth(self, count: u8) -> Self {
        Self { initiator_depth: Some(count), ..self }
    }

    /// How many of the peer's RDMA reads and atomics this end serves at once.
    pub fn responder_resources(self, count: u8) -> Self {
        Self { responder_resources: Some(count), ..self }
    }

    /// How often a packet that has no answer is sent again, up to 7. Only the client's counts.
    pub fn retry_count(self, count: u8) -> Self {
        Self { retry_count: Some(count.min(7)), ..self }
    }

    /// How often the peer sends again when this end has no receive posted. 7 means for ever.
    pub fn rnr_retry_count(self, count: u8) -> Self {
        Self { rnr_retry_count: Some(count.min(7)), ..self }
    }

    /// Fails the call with `TimedOut` if the peer has not answered by then. Without it the kernel
    /// decides, which can take over a minute. It does not bound Soft-iWARP's TCP connect, and in an
    /// async call it needs the runtime's timers.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    pub(super) fn time_limit(&self) -> Option<Duration> {
        self.timeout
    }

    pub(super) fn offer(&self, qp: QpFacts) -> Offer<'_> {
        let usual = Offer::default();
        Offer {
            private_data: &self.private_data,
            initiator_depth: self.initiator_depth.unwrap_or(usual.initiator_depth),
            responder_resources: self.responder_resources.unwrap_or(usual.responder_resources),
            flow_control: usual.flow_control,
            retry_count: self.retry_count.unwrap_or(usual.retry_count),
            rnr_retry_count: self.rnr_retry_count.unwrap_or(usual.rnr_retry_count),
            qp_number: qp.number,
            srq: qp.has_srq.into(),
        }
    }
}

/// What an offer says of a QP. Unlike the QP, it can go to another thread.
#[derive(Clone, Copy)]
pub(super) struct QpFacts {
    number: u32,
    has_srq: bool,
}

impl QpFacts {
    pub fn of(qp: &impl QueuePair) -> Self {
        Self { number: qp.number(), has_srq: qp.has_srq() }
    }
}
