//! Making and ending connections.

use zerocopy::FromZeros;

use super::explain;
use super::id::{Id, Locked, Phase};
use super::synchronous::Step;
use abi::address::AF_IB;
use abi::cma::*;
use abi::ucma::{RDMA_MAX_PRIVATE_DATA, ucma_abi_conn_param, ucma_abi_ece};
use abi::verbs::{IBV_TRANSPORT_IB, ibv_ece};
use abi::{Errno, Result};
use os::log::{info, warning};
use proto::ucma;

const NO_QP: &str = "it has no QP; create one, or give a QP's number in the parameters";

/// What the program offers in a connect or an accept.
pub struct Offer<'a> {
    /// Its pointer to private data is not followed.
    pub param: rdma_conn_param,
    pub private_data: &'a [u8],
}

#[derive(Clone, Copy)]
enum Message {
    Request,
    Reply,
    Reject,
}

impl Id {
    pub fn connect(&self, offer: Option<&Offer<'_>>) -> Result<()> {
        self.perform(Step::Connect, || {
            let mut locked = self.lock();
            if offer.is_none()
                && self.public.qp().get().is_none()
                && self.public.ps().get() == RDMA_PS_TCP
            {
                warning!("{self}: cannot connect: {NO_QP}");
                return Err(Errno::EINVAL);
            }
            locked.bound_device().inspect_err(|_| explain::too_early(self, "connect"))?;
            let param = locked.conn_param(Message::Request, offer, (u8::MAX, u8::MAX))?;
            let started = locked.kernel()?.connect(param, locked.local_ece);
            started.inspect_err(|&error| explain::unconnected(self, error))?;
            locked.connect_data = Vec::new();
            locked.phase = Phase::Connecting;
            locked.expect(Step::Connect);
            Ok(())
        })
    }

    pub fn accept(&self, offer: Option<&Offer<'_>>) -> Result<()> {
        self.perform(Step::Connect, || {
            let mut locked = self.lock();
            if offer.is_none() && self.public.qp().get().is_none() {
                warning!("{self}: cannot accept: {NO_QP}");
                return Err(Errno::EINVAL);
            }
            let param = locked.conn_param(Message::Reply, offer, locked.requested_depths)?;
            let explain = |&error: &Errno| {
                let needs = "the id of a request that is still waiting, not its listener";
                explain::refused_command(self, "accept", needs, error);
            };
            if !self.is_datagram() {
                let depths = (param.initiator_depth, param.responder_resources);
                locked.make_qp_ready(Some(depths)).inspect_err(explain)?;
            }
            // The reply names the requester's vendor, with the options that our side settled on.
            let ece = ucma_abi_ece { vendor_id: locked.remote_ece.vendor_id, ..locked.local_ece };
            let accepted = locked.kernel()?.accept(self.uid(), param, ece);
            accepted.inspect_err(explain).inspect_err(|_| locked.flush_qp())?;

            if !self.is_datagram() {
                locked.phase = Phase::Connecting;
                locked.expect(Step::Connect);
            } else if locked.synchronous {
                // No event follows a datagram service's reply.
                drop(locked);
                self.ack_kept_event();
            }
            Ok(())
        })
    }

    /// A `reason` of zero says that the program refused.
    pub fn reject(&self, reason: u8, private_data: &[u8]) -> Result<()> {
        let locked = self.lock();
        locked.kernel()?.reject(reason, locked.private_data(Message::Reject, &[private_data])?)
    }

    /// Completes a connection whose QP the program has moved by itself.
    pub fn establish(&self) -> Result<()> {
        let mut locked = self.lock();
        if self.public.qp().get().is_some() {
            return Err(Errno::EINVAL);
        }
        locked.kernel()?.establish()?;
        locked.phase = Phase::Established;
        Ok(())
    }

    pub fn notify(&self, event: u32) -> Result<()> {
        self.lock().kernel()?.notify(event)
    }

    pub fn disconnect(&self) -> Result<()> {
        self.perform(Step::Disconnect, || {
            let mut locked = self.lock();
            locked.hang_up()?;
            // The kernel also accepts this from an id that will never have another event.
            if (Phase::Connecting..Phase::Finished).contains(&locked.phase) {
                locked.expect(Step::Disconnect);
            }
            Ok(())
        })
    }

    /// For a QP that the program manages.
    pub fn set_local_ece(&self, ece: ibv_ece) -> Result<()> {
        if self.public.qp().get().is_some() || ece.vendor_id == 0 || ece.comp_mask != 0 {
            return Err(Errno::EINVAL);
        }
        self.lock().local_ece = ucma_abi_ece { vendor_id: ece.vendor_id, attr_mod: ece.options };
        Ok(())
    }

    /// For a QP that the program manages.
    pub fn remote_ece(&self) -> Result<ibv_ece> {
        if self.public.qp().get().is_some() {
            return Err(Errno::EINVAL);
        }
        let ucma_abi_ece { vendor_id, attr_mod } = self.lock().remote_ece;
        Ok(ibv_ece { vendor_id, options: attr_mod, comp_mask: 0 })
    }
}

impl Locked<'_> {
    /// The client's answer to the server's reply, when the library manages the QP.
    pub fn finish_connecting(&mut self, reply: ucma_abi_ece) -> Result<()> {
        self.adopt_reply_ece(reply)
            .and_then(|()| self.make_qp_ready(None))
            .and_then(|()| self.kernel()?.establish())
            .inspect_err(|_| self.flush_qp())
    }

    pub fn hang_up(&self) -> Result<()> {
        self.stop_qp()?;
        self.kernel()?.disconnect()?;
        info!("{}: disconnecting", self.id);
        Ok(())
    }

    /// Checks an offer and completes it. A depth of 0xFF asks for the most that both the device
    /// and `ceilings` allow.
    fn conn_param(
        &self,
        message: Message,
        offer: Option<&Offer<'_>>,
        ceilings: (u8, u8),
    ) -> Result<ucma_abi_conn_param> {
        let defaults = rdma_conn_param {
            initiator_depth: RDMA_MAX_INIT_DEPTH,
            responder_resources: RDMA_MAX_RESP_RES,
            retry_count: 7,
            rnr_retry_count: 7,
            ..FromZeros::new_zeroed()
        };
        let (asked, data) =
            offer.map_or((&defaults, &[][..]), |offer| (&offer.param, offer.private_data));
        let (device, qp) = (self.bound_device()?, self.id.public.qp().get());
        let depth = |name, asked: u8, limit: u8, ceiling: u8| match asked {
            u8::MAX => Ok(limit.min(ceiling)),
            _ if asked > limit && self.id.public.ps().get() == RDMA_PS_TCP => {
                warning!(
                    "{}: {name} is {asked}, over the device's limit of {limit}; lower it, or pass 255 for the limit",
                    self.id
                );
                Err(Errno::EINVAL)
            }
            _ => Ok(asked),
        };
        let (private_data, private_data_len) =
            self.private_data(message, &[&self.connect_data, data])?;
        Ok(ucma_abi_conn_param {
            qp_num: qp.map_or(asked.qp_num, |qp| qp.view().number().get()),
            srq: qp.map_or(asked.srq, |qp| qp.view().srq().get().is_some().into()),
            initiator_depth: depth(
                "initiator_depth",
                asked.initiator_depth,
                device.max_initiator_depth(),
                ceilings.0,
            )?,
            responder_resources: depth(
                "responder_resources",
                asked.responder_resources,
                device.max_responder_resources(),
                ceilings.1,
            )?,
            flow_control: asked.flow_control,
            retry_count: asked.retry_count,
            rnr_retry_count: asked.rnr_retry_count,
            private_data,
            private_data_len,
            valid: 1,
            reserved: 0,
        })
    }

    /// The length is checked here because the kernel rejects the peer when an accept fails.
    fn private_data(
        &self,
        message: Message,
        parts: &[&[u8]],
    ) -> Result<([u8; RDMA_MAX_PRIVATE_DATA], u8)> {
        // The kernel puts the IP addresses at the front of a request.
        let ip_header =
            if self.id.source().is_some_and(|it| it.family() == AF_IB) { 0 } else { 36 };
        let limit = match (message, self.id.is_datagram()) {
            _ if self.bound_device()?.transport() != IBV_TRANSPORT_IB => u8::MAX,
            (Message::Request, false) => 92 - ip_header,
            (Message::Reply, false) => 196,
            (Message::Reject, false) => 148,
            (Message::Request, true) => 216 - ip_header,
            (Message::Reply | Message::Reject, true) => 136,
        };
        ucma::private_data(parts, limit).inspect_err(|_| {
            let length = parts.iter().map(|part| part.len()).sum::<usize>();
            warning!("{}: {length} bytes of private data are over this message's limit of {limit}; send the rest once connected", self.id);
        })
    }
}
