//! What one end offers the other in a request, a reply or a reject, and the limits on it.

use abi::Errno;
use abi::ucma::{RDMA_MAX_PRIVATE_DATA, ucma_abi_conn_param};
use proto::ucma;

use super::queue_pair::QueuePair;
use crate::internal::diagnose::{Explain, Failure, Problem, Result};

/// The members of `struct rdma_conn_param`. A depth of 255 asks for the most that is allowed.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub private_data: &'a [u8],
    pub initiator_depth: u8,
    pub responder_resources: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    /// These two count only without a QP.
    pub qp_number: u32,
    pub srq: u8,
}

impl Default for Offer<'_> {
    fn default() -> Self {
        Self {
            private_data: &[],
            initiator_depth: u8::MAX,
            responder_resources: u8::MAX,
            flow_control: 0,
            retry_count: 7,
            rnr_retry_count: 7,
            qp_number: 0,
            srq: 0,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Message {
    Request,
    Reply,
    Reject,
}

/// What an id's device and addresses allow.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub initiator_depth: u8,
    pub responder_resources: u8,
    /// Depths mean nothing in the other port spaces, and are passed on unchecked.
    pub checks_depths: bool,
    pub has_ib_transport: bool,
    pub has_ib_addresses: bool,
    pub is_datagram: bool,
}

impl Limits {
    /// The length is checked here because the kernel rejects the peer when an accept fails.
    pub fn private_data(
        &self,
        message: Message,
        parts: &[&[u8]],
    ) -> Result<([u8; RDMA_MAX_PRIVATE_DATA], u8)> {
        // The kernel puts the IP addresses at the front of a request.
        let ip_header = if self.has_ib_addresses { 0 } else { 36 };
        let limit = match (message, self.is_datagram) {
            _ if !self.has_ib_transport => u8::MAX,
            (Message::Request, false) => 92 - ip_header,
            (Message::Reply, false) => 196,
            (Message::Reject, false) => 148,
            (Message::Request, true) => 216 - ip_header,
            (Message::Reply | Message::Reject, true) => 136,
        };
        let length = parts.iter().map(|part| part.len()).sum();
        ucma::private_data(parts, limit).explain(|| Problem::PrivateData { length, limit })
    }

    fn depth(&self, name: &'static str, asked: u8, limit: u8, ceiling: u8) -> Result<u8> {
        match asked {
            u8::MAX => Ok(limit.min(ceiling)),
            _ if asked > limit && self.checks_depths => {
                Err(Failure::new(Errno::EINVAL, Problem::Depth { name, asked, limit }))
            }
            _ => Ok(asked),
        }
    }

    /// Checks an offer and completes it. `prefix` goes before its private data, and `ceilings`
    /// bound an initiator depth and responder resources that are left to us.
    pub fn encode(
        &self,
        message: Message,
        offer: &Offer<'_>,
        prefix: &[u8],
        ceilings: (u8, u8),
        qp: Option<&dyn QueuePair>,
    ) -> Result<ucma_abi_conn_param> {
        let (private_data, private_data_len) =
            self.private_data(message, &[prefix, offer.private_data])?;
        Ok(ucma_abi_conn_param {
            qp_num: qp.map_or(offer.qp_number, |qp| qp.number()),
            srq: qp.map_or(offer.srq, |qp| qp.has_srq().into()),
            initiator_depth: self.depth(
                "initiator_depth",
                offer.initiator_depth,
                self.initiator_depth,
                ceilings.0,
            )?,
            responder_resources: self.depth(
                "responder_resources",
                offer.responder_resources,
                self.responder_resources,
                ceilings.1,
            )?,
            flow_control: offer.flow_control,
            retry_count: offer.retry_count,
            rnr_retry_count: offer.rnr_retry_count,
            private_data,
            private_data_len,
            valid: 1,
            reserved: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROCE: Limits = Limits {
        initiator_depth: 16,
        responder_resources: 8,
        checks_depths: true,
        has_ib_transport: true,
        has_ib_addresses: false,
        is_datagram: false,
    };

    fn room(limits: Limits, message: Message) -> usize {
        (0..=256).rfind(|&n| limits.private_data(message, &[&[0; 256][..n]]).is_ok()).unwrap()
    }

    #[test]
    fn each_message_has_its_own_room_for_private_data() {
        let messages = [Message::Request, Message::Reply, Message::Reject];
        let rooms = |limits| messages.map(|message| room(limits, message));
        assert_eq!(rooms(ROCE), [56, 196, 148]);
        assert_eq!(rooms(Limits { has_ib_addresses: true, ..ROCE }), [92, 196, 148]);
        assert_eq!(rooms(Limits { is_datagram: true, ..ROCE }), [180, 136, 136]);
        assert_eq!(rooms(Limits { has_ib_transport: false, ..ROCE }), [255; 3]);
    }

    #[test]
    fn an_open_depth_is_the_least_of_the_device_and_the_request() {
        let param = ROCE.encode(Message::Reply, &Offer::default(), &[], (4, 200), None).unwrap();
        assert_eq!((param.initiator_depth, param.responder_resources), (4, 8));
    }

    #[test]
    fn a_depth_over_the_limit_is_refused_where_it_counts() {
        let offer = Offer { responder_resources: 9, ..Offer::default() };
        let encode =
            |limits: Limits| limits.encode(Message::Request, &offer, &[], (255, 255), None);
        let failure = encode(ROCE).err().unwrap();
        assert!(matches!(failure.problem(), Some(Problem::Depth { asked: 9, limit: 8, .. })));
        assert_eq!(encode(Limits { checks_depths: false, ..ROCE }).unwrap().responder_resources, 9);
    }
}
