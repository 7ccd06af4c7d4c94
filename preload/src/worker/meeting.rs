//! Connecting a link to whoever claims to be the connection's other end. The proof comes later.

use std::ffi::c_int;
use std::net::SocketAddr;

use abi::Errno;
use abi::cma::*;
use abi::verbs::{IBV_QPT_RC, IBV_TRANSPORT_IWARP};
use os::heap::Shared;
use proto::address::Address;
use proto::migration::Role;
use proto::migration::wire::{self, Tag, Tuple};
use rdmacm::internal::cm::{Device, Id, Offer, Param, Placement, QueuePair, RawEvent, Route};
use rdmacm::internal::diagnose::{self, Failure};

use crate::connection::Request;
use crate::link::Queues;
use crate::reason::Reason;
use crate::sys::signals::Critical;
use crate::sys::{self, process};
use crate::{completions, hidden};

const RESOLVE_TIMEOUT_MS: u32 = 2000;

type Result<T> = std::result::Result<T, Reason>;
/// [`Id::connect`] or [`Id::accept`].
type SendHello = fn(&mut Id, Option<&Offer<'_>>, Option<&dyn QueuePair>) -> diagnose::Result<()>;

/// What all meetings share.
#[derive(Clone, Copy)]
pub struct Venue<'a> {
    pub critical: &'a Critical,
    pub channel: c_int,
    pub set: c_int,
}

/// A link whose two QPs are connected.
pub struct Met {
    pub queues: Queues,
    pub role: Role,
    pub tag: Tag,
    pub peer_qp: u32,
}

pub struct Meeting {
    /// Dropped before the id.
    queues: Option<Queues>,
    id: Id,
    tuple: Tuple,
    peer: SocketAddr,
    role: Role,
    nonce: [u8; 8],
    /// The leader's nonce and QP, once the follower has answered.
    leader: Option<([u8; 8], u32)>,
}

/// The connection whose meeting has this uid.
pub fn key_of(uid: u64) -> u32 {
    uid as u32 >> 2
}

fn uid_for(key: u32) -> u64 {
    rdmacm::internal::cm::fresh_uid() << 30 | u64::from(key) << 2
}

pub fn reason_for(error: impl Into<Failure>) -> Reason {
    match error.into().errno() {
        Errno::ENODEV | Errno::EADDRNOTAVAIL | Errno::ENETDOWN => Reason::NoDevice,
        Errno::EADDRINUSE => Reason::PortTaken,
        Errno::ECONNREFUSED => Reason::Refused,
        Errno::ETIMEDOUT | Errno::EHOSTUNREACH => Reason::Silent,
        Errno::ENOMEM | Errno::EPERM => Reason::NoMemory,
        Errno::EMFILE | Errno::ENFILE => Reason::NoDescriptor,
        _ => Reason::Failed,
    }
}

impl Meeting {
    /// `service` is the server's TCP port.
    pub fn begin(venue: Venue<'_>, key: u32, request: &Request, service: u16) -> Result<Self> {
        let (tuple, listens) = Tuple::new(request.local, request.peer);
        let id =
            Id::create(venue.channel, uid_for(key), RDMA_PS_IB, IBV_QPT_RC).map_err(reason_for)?;
        let role = if listens { Role::Follower } else { Role::Leader };
        let nonce = process::random().map_err(reason_for)?;
        let mut meeting =
            Self { queues: None, id, tuple, peer: request.peer, role, nonce, leader: None };
        meeting.id.apply_configured_tos(Some(service)).map_err(reason_for)?;

        let [local, peer] = [request.local, request.peer].map(|it| Address::from(it).unmapped());
        // Binding finds the device, and opens it.
        hidden::opening(|| {
            let bound = meeting.id.bind(&local.with_port(if listens { tuple.port() } else { 0 }));
            meeting
                .device()
                .inspect(|it| sys::verbs::renumber_context(it.context(), hidden::adopt))
                .ok();
            bound.map_err(reason_for)
        })?;
        if meeting.device()?.transport() == IBV_TRANSPORT_IWARP {
            return Err(Reason::Iwarp);
        }
        match role {
            Role::Follower => meeting.id.listen(1),
            Role::Leader => {
                meeting.id.resolve_addr(None, &peer.with_port(tuple.port()), RESOLVE_TIMEOUT_MS)
            }
        }
        .map_err(reason_for)?;
        Ok(meeting)
    }

    /// Whether it only listens, which it may do for as long as it likes.
    pub fn is_listening(&self) -> bool {
        self.role == Role::Follower && self.leader.is_none()
    }

    pub fn owns(&self, raw: &RawEvent) -> bool {
        raw.uid() == self.id.uid()
    }

    pub fn route(&self) -> &Route {
        self.id.route()
    }

    fn device(&self) -> Result<&Shared<Device>> {
        self.id.route().device().ok_or(Reason::NoDevice)
    }

    /// Once the link has passed to its connection, any event but a notice means that it is lost.
    pub fn ends_link(&mut self, raw: &RawEvent) -> bool {
        self.id.handle_event(raw, None).is_some_and(|event| !event.is_notice())
    }

    pub fn on_event(&mut self, venue: Venue<'_>, raw: &RawEvent) -> Result<Option<Met>> {
        if raw.is_request() {
            return self.on_request(venue, raw).map(|()| None);
        }
        let qp = self.queues.as_ref().map(Queues::qp);
        let event = self.id.handle_event(raw, qp.as_ref().map(|it| it as _));
        let Some(event) = event.filter(|event| !event.is_notice()) else { return Ok(None) };
        event.result().map_err(reason_for)?;
        match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                let query = self.id.route_query(&[]).map_err(reason_for)?;
                let choice = hidden::opening(|| query.run(RESOLVE_TIMEOUT_MS));
                self.id.resolve_route(&choice).map_err(reason_for)?;
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => self.offer(venue, Id::connect)?,
            RDMA_CM_EVENT_ESTABLISHED => {
                let (theirs, peer_qp) =
                    self.leader.or_else(|| self.hello_in(raw)).ok_or(Reason::Refused)?;
                let tag = match self.role {
                    Role::Leader => wire::tag(self.nonce, theirs),
                    Role::Follower => wire::tag(theirs, self.nonce),
                };
                let queues = self.queues.take().ok_or(Reason::Failed)?;
                return Ok(Some(Met { queues, role: self.role, tag, peer_qp }));
            }
            _ => return Err(Reason::Refused),
        }
        Ok(None)
    }

    /// The peer's nonce and QP number.
    fn hello_in(&self, raw: &RawEvent) -> Option<([u8; 8], u32)> {
        let event = raw.decode(false);
        let Some(Param::Connection(param)) = event.param else { return None };
        Some((self.tuple.nonce_of(event.private_data())?, param.qp_num))
    }

    fn on_request(&mut self, venue: Venue<'_>, raw: &RawEvent) -> Result<()> {
        let Some(leader) = self.hello_in(raw) else {
            raw.reject();
            return Ok(());
        };
        let uid = uid_for(key_of(self.id.uid()));
        let id = self.id.admit(raw, || Ok(Placement { uid, channel: None })).map_err(reason_for)?;
        let source = id.route().destination().and_then(|it| it.ip());
        if source.map(|ip| ip.to_canonical()) != Some(self.peer.ip().to_canonical()) {
            return Ok(());
        }
        // This ends the listener.
        self.id = id;
        self.leader = Some(leader);
        self.offer(venue, Id::accept)
    }

    /// Makes the QP, and sends our hello in a request or a reply.
    fn offer(&mut self, venue: Venue<'_>, send: SendHello) -> Result<()> {
        let device = self.device()?.clone();
        let channel = completions::channel_for(venue.critical, device.context(), venue.set);
        let queues = channel.and_then(|it| Queues::new(&device, it, key_of(self.id.uid())));
        let queues = self.queues.insert(queues.map_err(reason_for)?);
        self.id
            .initialise_qp(&queues.qp())
            .and_then(|()| queues.post_all_receives())
            .map_err(reason_for)?;
        let private_data = &self.tuple.hello(self.nonce);
        // The peer may write, but never read.
        let offer =
            Offer { private_data, initiator_depth: 0, responder_resources: 0, ..Offer::default() };
        send(&mut self.id, Some(&offer), Some(&queues.qp())).map_err(reason_for)
    }
}
