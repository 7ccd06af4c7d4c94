//! An id: the order of its commands, and its part in each of its events.

use std::ffi::{CStr, c_int};
use std::os::fd::RawFd;

use abi::Errno;
use abi::address::AF_IB;
use abi::cma::*;
use abi::sa::ibv_path_data;
use abi::verbs::{IBV_QPS_INIT, IBV_QPT_RC, IBV_QPT_UD, ibv_ece, ibv_qp_state, ibv_qp_type};
use os::heap;
use os::log::{debug, info, warning};
use proto::address::Address;
use proto::status::{Record, State};
use proto::ucma;
use zerocopy::{FromBytes, FromZeros};

use super::alarm::{Cause, Target};
use super::event::{Event, EventName, Param, RawEvent};
use super::kernel::{KernelId, Paths};
use super::listing::Listing;
use super::lookup::Lookup;
use super::multicast::{Groups, Membership};
use super::names::Names;
use super::new_id::NewId;
use super::offer::{Limits, Message, Offer};
use super::phase::Phase;
use super::policy::Retries;
use super::qp::{self, QpSetup, Transition};
use super::queue_pair::QueuePair;
use super::route::{Changes, Route};
use super::route_query::{RouteChoice, RouteQuery};
use super::supervision::Supervision;
use super::{explain, policy};
use crate::internal::diagnose::{Explain, Failure, Problem, Result};
use crate::internal::resolve::AddrInfo;

/// Dropping it destroys it, which rejects a request and can take long. Its channel must be open.
pub struct Id {
    port_space: rdma_port_space,
    qp_type: ibv_qp_type,
    /// None once it is destroyed. The kernel reuses handles, so the old one may be another's.
    kernel: Option<KernelId>,
    phase: Phase,
    route: Route,
    qp_setup: QpSetup,
    tos: Option<u8>,
    /// The program's own choice, for this id or its listener.
    ack_timeout: Option<u8>,
    supervision: Supervision,
    listing: Listing,
    groups: Groups,
    lookup: Lookup,
    /// Requests that were queued when a listener migrated still belong to one of these.
    former_channels: Vec<RawFd>,
    /// The initiator depth and responder resources that a request asked for.
    requested_depths: (u8, u8),
    /// Goes before the private data of the connection request.
    connect_prefix: Vec<u8>,
    /// We reported CONNECT_ERROR, so the peer's reaction to it is not reported.
    has_failed: bool,
    /// We reported UNREACHABLE, while the kernel still tries.
    has_timed_out: bool,
    is_disconnecting: bool,
    was_disconnected: bool,
}

/// The owner's choices for the id of a request.
pub struct Placement {
    pub uid: u64,
    /// `None` leaves it on the listener's.
    pub channel: Option<RawFd>,
}

/// The QP type that a port space implies.
pub fn usual_qp_type(port_space: rdma_port_space) -> ibv_qp_type {
    if matches!(port_space, RDMA_PS_UDP | RDMA_PS_IPOIB) { IBV_QPT_UD } else { IBV_QPT_RC }
}

// Its life, and what it shows.
impl Id {
    /// One with no kernel side, on which every command fails. `uid` is a multiple of four.
    pub fn detached(uid: u64, port_space: rdma_port_space, qp_type: ibv_qp_type) -> Self {
        debug_assert!(uid != 0 && uid.is_multiple_of(4));
        Self {
            port_space,
            qp_type,
            kernel: None,
            phase: Phase::Idle,
            route: Route::new(uid),
            qp_setup: QpSetup::default(),
            tos: None,
            ack_timeout: None,
            supervision: Supervision::default(),
            listing: Listing::default(),
            groups: Groups::default(),
            lookup: Lookup::Idle,
            former_channels: Vec::new(),
            requested_depths: (0, 0),
            connect_prefix: Vec::new(),
            has_failed: false,
            has_timed_out: false,
            is_disconnecting: false,
            was_disconnected: false,
        }
    }

    pub fn create(
        channel: RawFd,
        uid: u64,
        port_space: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Self> {
        let new = NewId::create(channel, uid, port_space, qp_type)?;
        let mut id = Self::detached(uid, port_space, qp_type);
        id.attach(new);
        Ok(id)
    }

    /// Gives a detached id its kernel side, which was created with the same uid and port space.
    pub fn attach(&mut self, new: NewId) {
        debug_assert!(self.kernel.is_none());
        self.kernel = Some(new.kernel);
        self.route.set_serial(new.serial);
    }

    /// Returns how many events it has reported.
    pub fn destroy(&mut self) -> abi::Result<u32> {
        let reported = self.kernel()?.destroy()?;
        self.kernel = None;
        self.supervision.stop();
        self.listing.change(State::Destroyed);
        Ok(reported)
    }

    /// Moves it and its waiting events to `channel`. Returns how many it has reported.
    pub fn migrate(&mut self, channel: RawFd) -> abi::Result<u32> {
        let kernel = self.kernel()?;
        if self.phase == Phase::Listening && !self.former_channels.contains(&kernel.channel()) {
            heap::push(&mut self.former_channels, kernel.channel())?;
        }
        let reported = kernel.migrate(channel)?;
        self.kernel = Some(kernel.on(channel));
        self.supervision.follow(channel, false);
        Ok(reported)
    }

    /// A C program can put another descriptor in its channel, and another QP type in its id.
    pub fn follow_program(&mut self, channel: RawFd, qp_type: ibv_qp_type) {
        if let Some(kernel) = self.kernel.filter(|kernel| kernel.channel() != channel) {
            self.kernel = Some(kernel.on(channel));
            self.supervision.follow(channel, true);
        }
        self.qp_type = qp_type;
    }

    fn kernel(&self) -> abi::Result<KernelId> {
        self.kernel.ok_or(Errno::EINVAL)
    }

    fn target(&self, kernel: KernelId) -> Target {
        Target { channel: kernel.channel(), uid: self.uid() }
    }

    /// Where a socket adds its counts, for as long as this id lives.
    pub fn record(&self) -> &'static Record {
        self.listing.record()
    }

    /// A datagram id makes no connections, so it is listed only as a listener or with its QP.
    fn show(&self, state: State) {
        if !self.is_datagram() || matches!(state, State::Listening | State::Datagram) {
            self.listing.show(state, &self.route);
        }
    }

    pub fn uid(&self) -> u64 {
        self.route.uid()
    }

    pub fn is_datagram(&self) -> bool {
        self.qp_type == IBV_QPT_UD
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn names(&self) -> Names {
        self.route.names()
    }

    /// What has been written in the route since the last call.
    pub fn take_changes(&mut self) -> Changes {
        self.route.take_changes()
    }

    /// The kernel also accepts a disconnect from an id that will never have another event.
    pub fn expects_connection_event(&self) -> bool {
        self.phase.expects_connection_event()
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // If the kernel refuses this thread, its side goes with the channel.
        let _ = self.destroy();
    }
}

// Options, addresses and routes.
impl Id {
    pub fn set_option(&mut self, level: c_int, name: c_int, value: &[u8]) -> abi::Result<()> {
        match (level, name, value) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => self.set_tos(tos)?,
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_PRIORITY, &[tos]) if self.phase < Phase::Routed => {
                self.set_tos(tos)?;
            }
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_PRIORITY, _) => return Err(Errno::EINVAL),
            (RDMA_OPTION_EXT, RDMA_OPTION_EXT_HIGH_AVAILABILITY, _) => {
                self.supervision.set_disconnects_on_fail_over(
                    match c_int::read_from_bytes(value) {
                        Ok(RDMA_ALIGN_WITH_NETDEVICE) => false,
                        Ok(RDMA_DISCONNECT_ON_NETDEVICE_CHANGE) => true,
                        _ => return Err(Errno::EINVAL),
                    },
                );
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &[timeout]) => {
                self.kernel()?.set_option(level, name, value)?;
                self.ack_timeout = Some(timeout);
                self.choose_retries()?;
            }
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, _) => {
                self.kernel()?.set_option(level, name, value)?;
                self.phase = Phase::Routed;
            }
            _ => self.kernel()?.set_option(level, name, value)?,
        }
        Ok(())
    }

    pub fn set_tos(&mut self, tos: u8) -> abi::Result<()> {
        self.kernel()?.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos])?;
        self.tos = Some(tos);
        Ok(())
    }

    /// Applies `RDMACM_TOS` for a service's port, unless the program has chosen.
    pub fn apply_configured_tos(&mut self, port: Option<u16>) -> abi::Result<()> {
        match policy::get()?.tos.as_ref().and_then(|rules| rules.for_port(port.unwrap_or(0))) {
            Some(tos) if self.tos.is_none() => self.set_tos(tos),
            _ => Ok(()),
        }
    }

    /// The kernel gives a request none of its listener's ACK time-out, so we put it in the QP.
    fn choose_retries(&mut self) -> abi::Result<Retries> {
        let configured = policy::get()?.retries;
        let ack_timeout = self.ack_timeout.or(configured.ack_timeout);
        self.route.set_retries(Retries { ack_timeout, ..configured });
        Ok(self.route.retries())
    }

    /// The peer's QP takes its counts from our offer.
    fn with_retries<'a>(&mut self, offer: Option<&Offer<'a>>) -> abi::Result<Offer<'a>> {
        let (offer, retries) = (offer.copied().unwrap_or_default(), self.choose_retries()?);
        Ok(Offer {
            retry_count: retries.count.unwrap_or(offer.retry_count),
            rnr_retry_count: retries.rnr_count.unwrap_or(offer.rnr_retry_count),
            ..offer
        })
    }

    /// `call` gets the uid, on a thread of ours, when `RDMACM_LINK_DOWN_MS` has run out. It is for
    /// an owner that may fetch no event, and should lead to [`Self::disconnect_if_link_is_down`].
    pub fn set_on_link_down(&mut self, call: fn(u64)) {
        self.supervision.set_on_link_down(call);
    }

    fn chosen_tos(&self) -> Option<u8> {
        self.tos.filter(|&tos| tos != 0)
    }

    pub fn bind(&mut self, address: &Address) -> Result<()> {
        let kernel = self.kernel()?;
        kernel.bind(address).explain(|| Problem::Bind(address.into()))?;
        let (binding, gids) = kernel.describe(None)?;
        self.route.store_gids(gids);
        self.route.store_binding(&binding)
    }

    pub fn listen(&mut self, backlog: c_int) -> Result<()> {
        let kernel = self.kernel()?;
        self.apply_configured_tos(self.route.source().map(|it| it.port()))?;
        kernel.listen(backlog).explain(|| Problem::Listen)?;
        self.phase = Phase::Listening;
        // Listening binds an unbound id.
        self.route.store_binding(&kernel.binding()?)?;
        self.show(State::Listening);
        info!("{}: listening", self.names());
        if let Some(address) = &self.route.source()
            && address.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
        {
            let problem = Problem::ListenOnLoopback(address.into());
            explain::warn(self.names(), &Failure::new(Errno::ENODEV, problem));
        }
        Ok(())
    }

    pub fn resolve_addr(
        &mut self,
        source: Option<&Address>,
        peer: &Address,
        timeout_ms: u32,
    ) -> Result<()> {
        self.kernel()?.resolve_addr(source, peer, timeout_ms).explain(|| {
            let port_is_down =
                self.route.device().is_some_and(|device| device.port_is_down(self.route.port()));
            Problem::ResolveAddress {
                source: source.map(Into::into),
                peer: peer.into(),
                port_is_down,
            }
        })?;
        self.route.set_destination(peer);
        self.show(State::Resolving);
        Ok(())
    }

    /// The first half of resolving a route. A usable one among `offered` comes before ibacm's.
    pub fn route_query<'a>(&mut self, offered: &'a [ibv_path_data]) -> Result<RouteQuery<'a>> {
        self.limits().explain(|| Problem::TooEarly("resolve a route"))?;
        self.apply_configured_tos(self.route.destination().map(|it| it.port()))?;
        Ok(RouteQuery::new(&self.route, self.port_space, self.chosen_tos(), offered))
    }

    /// The second half, which ends with ROUTE_RESOLVED or ROUTE_ERROR.
    pub fn resolve_route(&mut self, choice: &RouteChoice<'_>) -> Result<()> {
        choice.start(self.kernel()?, &self.route, self.chosen_tos().is_some())?;
        self.phase = Phase::Routed;
        self.show(State::Resolving);
        Ok(())
    }

    pub fn packed_paths(&self) -> abi::Result<Vec<ibv_path_data>> {
        heap::collect(self.kernel()?.paths()?.as_slice().iter().copied())
    }
}

// The QP and the connection.
impl Id {
    /// Brings a new QP to INIT, or a datagram QP all the way to RTS.
    pub fn initialise_qp(&mut self, qp: &dyn QueuePair) -> abi::Result<()> {
        let (kernel, is_datagram) = (self.kernel()?, self.is_datagram());
        self.qp_setup.initialise(qp, kernel, &mut self.route, is_datagram)?;
        if is_datagram {
            self.route.qp_path_mut().qp = qp.number();
            self.show(State::Datagram);
        }
        Ok(())
    }

    /// Call it before the QP is destroyed.
    pub fn release_qp(&mut self, qp: &dyn QueuePair) {
        self.groups.detach_all(qp);
        self.qp_setup.forget_qp();
    }

    /// For a QP that the program moves by itself, as are the next two.
    pub fn transition(&mut self, state: ibv_qp_state) -> abi::Result<Transition> {
        Ok(Transition::new(state, self.kernel()?.qp_attr(state)?, &mut self.route))
    }

    pub fn set_local_ece(&mut self, ece: ibv_ece) {
        self.qp_setup.set_local_ece(ece);
    }

    pub fn remote_ece(&self) -> ibv_ece {
        self.qp_setup.remote_ece()
    }

    pub fn set_connect_prefix(&mut self, prefix: Vec<u8>) {
        self.connect_prefix = prefix;
    }

    /// Fails for an id that has no device.
    fn limits(&self) -> abi::Result<Limits> {
        let device = self.route.device().ok_or(Errno::EINVAL)?.limits();
        Ok(Limits {
            initiator_depth: device.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX),
            responder_resources: device.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            checks_depths: self.port_space == RDMA_PS_TCP,
            has_ib_transport: self.route.has_ib_transport(),
            has_ib_addresses: self.route.source().is_some_and(|it| it.family() == AF_IB),
            is_datagram: self.is_datagram(),
        })
    }

    pub fn connect(&mut self, offer: Option<&Offer<'_>>, qp: Option<&dyn QueuePair>) -> Result<()> {
        if offer.is_none() && qp.is_none() && self.port_space == RDMA_PS_TCP {
            return Err(Failure::new(Errno::EINVAL, Problem::NoQp("connect")));
        }
        let limits = self.limits().explain(|| Problem::TooEarly("connect"))?;
        let (offer, ceilings) = (self.with_retries(offer)?, (u8::MAX, u8::MAX));
        let param = limits.encode(Message::Request, &offer, &self.connect_prefix, ceilings, qp)?;
        let kernel = self.kernel()?;
        // A second connect is refused, and must leave the limits of the first alone.
        let is_first = self.phase < Phase::Connecting;
        if is_first {
            self.supervision.limit_connect(self.target(kernel), &self.route)?;
        }
        if let Err(error) = kernel.connect(param, self.qp_setup.request_ece()) {
            if is_first {
                self.supervision.stop();
            }
            return Err(Failure::new(error, Problem::Connect));
        }
        self.supervision.await_peer("the reply to its request", self.target(kernel), &self.route);
        self.route.qp_path_mut().qp = param.qp_num;
        self.show(State::Connecting);
        self.connect_prefix = Vec::new();
        self.phase = Phase::Connecting;
        Ok(())
    }

    /// No event follows a datagram service's reply.
    pub fn accept(&mut self, offer: Option<&Offer<'_>>, qp: Option<&dyn QueuePair>) -> Result<()> {
        const REFUSED: Problem = Problem::Command {
            action: "accept",
            needs: "the id of a request that is still waiting, not its listener",
        };
        if offer.is_none() && qp.is_none() {
            return Err(Failure::new(Errno::EINVAL, Problem::NoQp("accept")));
        }
        let offer = self.with_retries(offer)?;
        let param =
            self.limits()?.encode(Message::Reply, &offer, &[], self.requested_depths, qp)?;
        let kernel = self.kernel()?;
        if let Some(qp) = qp.filter(|_| !self.is_datagram()) {
            let depths = Some((param.initiator_depth, param.responder_resources));
            self.qp_setup.make_ready(qp, kernel, &mut self.route, depths).explain(|| REFUSED)?;
        }
        if let Err(error) = kernel.accept(self.uid(), param, self.qp_setup.reply_ece()) {
            qp::flush(qp);
            return Err(Failure::new(error, REFUSED));
        }
        if !self.is_datagram() {
            self.phase = Phase::Connecting;
            self.supervision.await_peer(
                "the client's confirmation",
                self.target(kernel),
                &self.route,
            );
            self.route.qp_path_mut().qp = param.qp_num;
            self.show(State::Accepting);
        }
        Ok(())
    }

    /// A `reason` of zero says that the program refused.
    pub fn reject(&mut self, reason: u8, private_data: &[u8]) -> Result<()> {
        let data = self.limits()?.private_data(Message::Reject, &[private_data])?;
        self.kernel()?.reject(reason, data)?;
        self.listing.change(State::Failed);
        Ok(())
    }

    /// Completes a connection whose QP the program has moved by itself.
    pub fn establish(&mut self) -> abi::Result<()> {
        let kernel = self.kernel()?;
        kernel.establish()?;
        self.phase = Phase::Established;
        self.supervision.watch_link(self.target(kernel), &self.route);
        self.show(State::Established);
        self.log_event(&Event::bare(RDMA_CM_EVENT_ESTABLISHED));
        Ok(())
    }

    pub fn notify(&self, event: u32) -> abi::Result<()> {
        self.kernel()?.notify(event)
    }

    pub fn disconnect(&mut self, qp: Option<&dyn QueuePair>) -> abi::Result<()> {
        qp::stop(qp, &self.route)?;
        self.kernel()?.disconnect()?;
        self.is_disconnecting = true;
        if self.phase == Phase::Established {
            self.listing.change(State::Disconnecting);
        }
        info!("{}: disconnecting", self.names());
        Ok(())
    }

    /// Once the program has disconnected, its QP may be gone.
    pub fn disconnect_if_link_is_down(&mut self, qp: Option<&dyn QueuePair>) {
        if let Some(Cause::LinkDown(limit)) = self.supervision.due_alarm()
            && !std::mem::replace(&mut self.is_disconnecting, true)
        {
            let _ = self.disconnect(qp);
            // iWARP would drain, which needs the link.
            qp::flush(qp);
            explain::warn(self.names(), &Failure::new(Errno::ENETDOWN, Problem::LinkDown(limit)));
        }
    }
}

// Multicast, lookups and the program's own events.
impl Id {
    pub fn join(&mut self, membership: Membership) -> abi::Result<()> {
        self.groups.join(self.kernel()?, membership)
    }

    /// Returns the group's uid, and how many events it had reported.
    pub fn leave(
        &mut self,
        group: &Address,
        qp: Option<&dyn QueuePair>,
    ) -> abi::Result<(u64, u32)> {
        self.groups.leave(self.kernel()?, group, qp)
    }

    /// One of the next three must follow.
    pub fn begin_lookup(&mut self) -> abi::Result<()> {
        let Lookup::Idle = self.lookup else { return Err(Errno::EBUSY) };
        self.lookup = Lookup::Running;
        Ok(())
    }

    pub fn query_administrator(&mut self, service: &CStr) -> Result<()> {
        self.kernel()?.resolve_service(ucma::ib_service(service.to_bytes())?)
    }

    /// For an answer that is already here. Its event must still come through the channel.
    pub fn finish_lookup(&mut self, found: Vec<AddrInfo>) -> Result<()> {
        let resolved = RDMA_CM_EVENT_ADDRINFO_RESOLVED.into();
        self.kernel()?.write_event(RDMA_CM_EVENT_INTERNAL, 0, resolved)?;
        self.lookup = Lookup::Done(found);
        Ok(())
    }

    pub fn abandon_lookup(&mut self) {
        self.lookup = Lookup::Idle;
    }

    /// Hands the finished lookup to `take`, and forgets it unless that fails.
    pub fn take_lookup<R>(
        &mut self,
        take: impl FnOnce(&mut Vec<AddrInfo>) -> abi::Result<R>,
    ) -> abi::Result<R> {
        let Lookup::Done(found) = &mut self.lookup else { return Err(Errno::ENOENT) };
        let taken = take(found)?;
        self.lookup = Lookup::Idle;
        Ok(taken)
    }

    pub fn write_user_event(&self, status: c_int, argument: u64) -> Result<()> {
        self.kernel()?.write_event(RDMA_CM_EVENT_USER, status, argument)
    }
}

// Events.
impl Id {
    /// Makes the id for a request to this listener. A failure rejects the request, and is logged.
    pub fn admit(
        &self,
        raw: &RawEvent,
        place: impl FnOnce() -> Result<Placement>,
    ) -> abi::Result<Self> {
        debug_assert!(raw.is_request());
        let mut request = raw.request();
        match self.id_for_request(&mut request, raw, place) {
            Ok(id) => {
                id.log_event(&raw.decode(id.is_datagram()));
                Ok(id)
            }
            Err(failure) => {
                let _ = request.destroy();
                if self.kernel.is_some() {
                    explain::warn_alone(&failure);
                    explain::warn(self.names(), &Failure::new(failure.errno(), Problem::Admit));
                }
                Err(failure.errno())
            }
        }
    }

    /// After a failure, `request` says where the kernel's id is.
    fn id_for_request(
        &self,
        request: &mut KernelId,
        raw: &RawEvent,
        place: impl FnOnce() -> Result<Placement>,
    ) -> Result<Self> {
        // Another thread may have destroyed the listener since the kernel gave us its event.
        let own_channel = self.kernel()?.channel();
        let mut paths = Paths::new_zeroed();
        let (binding, gids) = request.describe(Some(&mut paths)).or_else(|error| {
            // A migrating listener takes its queued events along, but not their new ids.
            let fetch = |&former| request.on(former).migrate(request.channel()).ok();
            self.former_channels.iter().find_map(fetch).ok_or(error)?;
            request.describe(Some(&mut paths))
        })?;

        let placement = place()?;
        let mut id = Self::detached(placement.uid, self.port_space, self.qp_type);
        id.route.set_serial(os::status::next_serial());
        id.route.store_binding(&binding)?;
        id.route.store_paths(paths.as_slice())?;
        let target = placement.channel.unwrap_or(own_channel);
        if request.channel() != target {
            request.migrate(target)?;
        }

        id.kernel = Some(request.on(target));
        id.phase = Phase::Routed;
        if let Some(Param::Connection(asked)) = raw.decode(false).param {
            id.requested_depths = (asked.initiator_depth, asked.responder_resources);
        }
        id.qp_setup.set_remote_ece(raw.ece());
        id.route.store_gids(gids);
        id.route.inherit_class(self.tos.unwrap_or(0));
        id.supervision = self.supervision.for_request();
        id.ack_timeout = self.ack_timeout;
        id.choose_retries()?;
        id.show(State::Requested);
        Ok(id)
    }

    /// Does the library's part of any event but a request, and logs it. That can take control
    /// verbs. `None` if the owner is not to see it.
    pub fn handle_event<'a>(
        &mut self,
        raw: &'a RawEvent,
        qp: Option<&dyn QueuePair>,
    ) -> Option<Event<'a>> {
        debug_assert!(!raw.is_request());
        let mut event = match raw.is_wakeup() {
            false => raw.decode(self.is_datagram()),
            true => self.event_for_wakeup(qp)?,
        };
        // Another thread may have destroyed the id since the kernel gave us its event.
        let kernel = self.kernel?;
        if !raw.is_wakeup() && !self.react(kernel, raw, &mut event, qp) {
            return None;
        }
        if !event.is_neighbour_change {
            self.advance(kernel, event.kind);
        }
        event.explain_by_kind();
        self.log_event(&event);
        Some(event)
    }

    /// `None` if the kernel's own event came first.
    fn event_for_wakeup(&mut self, qp: Option<&dyn QueuePair>) -> Option<Event<'static>> {
        let Cause::Unanswered(limit) = self.supervision.due_alarm()? else {
            self.disconnect_if_link_is_down(qp);
            self.was_disconnected = true;
            return Some(Event::bare(RDMA_CM_EVENT_DISCONNECTED));
        };
        self.has_timed_out = true;
        let mut event = Event::bare(RDMA_CM_EVENT_UNREACHABLE);
        event.status = -libc::ETIMEDOUT;
        event.explain(Problem::Unanswered(limit));
        Some(event)
    }

    fn advance(&mut self, kernel: KernelId, event: rdma_cm_event_type) {
        let (before, is_datagram) = (self.phase, self.is_datagram());
        self.phase = before.after(event, is_datagram, self.route.has_ib_transport());
        if self.phase != before || event == RDMA_CM_EVENT_CONNECT_RESPONSE {
            self.supervision.stop();
        }
        if self.phase != before && self.phase == Phase::Established {
            self.supervision.watch_link(self.target(kernel), &self.route);
        }
        if !is_datagram {
            self.listing.follow(event, &self.route);
        }
    }

    /// False if the owner is not to see the event.
    fn react(
        &mut self,
        kernel: KernelId,
        raw: &RawEvent,
        event: &mut Event,
        qp: Option<&dyn QueuePair>,
    ) -> bool {
        match event.kind {
            // A server that answers too late must not be left with half a connection.
            RDMA_CM_EVENT_CONNECT_RESPONSE..=RDMA_CM_EVENT_DISCONNECTED
            | RDMA_CM_EVENT_TIMEWAIT_EXIT
                if self.has_timed_out =>
            {
                let _ = match event.kind {
                    RDMA_CM_EVENT_CONNECT_RESPONSE => kernel.reject(0, ([0; _], 0)),
                    RDMA_CM_EVENT_ESTABLISHED => kernel.disconnect(),
                    _ => Ok(()),
                };
                return false;
            }
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                event.fail_on(self.route.load_address(kernel), RDMA_CM_EVENT_ADDR_ERROR);
                self.explain_address_error(event, false);
            }
            RDMA_CM_EVENT_ADDR_ERROR => {
                let port_is_down = self.route.adopt_down_port(kernel);
                self.explain_address_error(event, port_is_down);
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => {
                let loaded = self.route.load_paths(kernel).explain(|| self.route.problem());
                event.fail_on(loaded, RDMA_CM_EVENT_ROUTE_ERROR);
            }
            RDMA_CM_EVENT_ROUTE_ERROR => event.explain(self.route.problem()),
            RDMA_CM_EVENT_CONNECT_RESPONSE if let Some(qp) = qp => {
                let result = self.finish_connecting(kernel, raw, qp);
                self.has_failed = result.is_err();
                if self.has_failed {
                    qp::flush(Some(qp));
                }
                event.kind = RDMA_CM_EVENT_ESTABLISHED;
                event.fail_on(result, RDMA_CM_EVENT_CONNECT_ERROR);
            }
            RDMA_CM_EVENT_CONNECT_RESPONSE => self.qp_setup.set_remote_ece(raw.ece()),
            RDMA_CM_EVENT_REJECTED | RDMA_CM_EVENT_DISCONNECTED if self.has_failed => return false,
            // After a wake-up it has been reported already.
            RDMA_CM_EVENT_DISCONNECTED if self.was_disconnected => return false,
            RDMA_CM_EVENT_DISCONNECTED => self.was_disconnected = true,
            RDMA_CM_EVENT_REJECTED => qp::flush(qp),
            RDMA_CM_EVENT_UNREACHABLE => event.is_neighbour_change = self.is_still_alive(kernel),
            RDMA_CM_EVENT_MULTICAST_JOIN | RDMA_CM_EVENT_MULTICAST_ERROR => {
                return self.groups.handle_event(raw.uid(), event, qp);
            }
            RDMA_CM_EVENT_ADDR_CHANGE => self.follow_fail_over(kernel, qp),
            RDMA_CM_EVENT_INTERNAL => event.kind = RDMA_CM_EVENT_ADDRINFO_RESOLVED,
            RDMA_CM_EVENT_ADDRINFO_RESOLVED => {
                let loaded = self.lookup.load_services(kernel, &mut self.route);
                event.fail_on(loaded, RDMA_CM_EVENT_ADDRINFO_ERROR);
            }
            RDMA_CM_EVENT_ADDRINFO_ERROR => self.abandon_lookup(),
            _ => {}
        }
        true
    }

    fn explain_address_error(&self, event: &mut Event, port_is_down: bool) {
        if let Some(peer) = &self.route.destination().filter(|_| event.status != 0) {
            let source = self.route.source().as_ref().map(Into::into);
            event.explain(Problem::ResolveAddress { source, peer: peer.into(), port_is_down });
        }
    }

    /// The client's answer to the server's reply.
    fn finish_connecting(
        &mut self,
        kernel: KernelId,
        reply: &RawEvent,
        qp: &dyn QueuePair,
    ) -> abi::Result<()> {
        self.qp_setup.adopt_reply_ece(qp, reply.ece())?;
        self.qp_setup.make_ready(qp, kernel, &mut self.route, None)?;
        kernel.establish()
    }

    /// After UNREACHABLE. A time-out leaves the kernel's id idle, with no QP attributes.
    fn is_still_alive(&self, kernel: KernelId) -> bool {
        let has_attributes = || !self.is_datagram() && kernel.qp_attr(IBV_QPS_INIT).is_ok();
        self.route.is_on_roce() && (self.phase != Phase::Connecting || has_attributes())
    }

    fn follow_fail_over(&mut self, kernel: KernelId, qp: Option<&dyn QueuePair>) {
        if self.phase == Phase::Established && self.supervision.disconnects_on_fail_over() {
            let started = self
                .disconnect(qp)
                .and_then(|()| self.supervision.report_fail_over(self.target(kernel)));
            let id = self.names();
            match started {
                Ok(()) => info!("{id}: disconnected because its interface failed over"),
                Err(error) => warning!("{id}: cannot disconnect after a fail-over: {error}"),
            }
        }
    }

    fn log_event(&self, event: &Event) {
        debug!("{}: event {}, status {}", self.names(), EventName(event.kind), event.status);
        let news = match event.kind {
            _ if let Some(failure) = &event.failure => return explain::warn(self.names(), failure),
            _ if event.is_neighbour_change => "its next hop has another link address",
            RDMA_CM_EVENT_ESTABLISHED => {
                return info!("{}: connected{}", self.names(), self.route.qp_path());
            }
            RDMA_CM_EVENT_DISCONNECTED => "disconnected",
            RDMA_CM_EVENT_ADDR_CHANGE => "its interface failed over",
            _ => return,
        };
        info!("{}: {news}", self.names());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detached() -> Id {
        Id::detached(4, RDMA_PS_TCP, IBV_QPT_RC)
    }

    #[test]
    fn a_connect_says_what_the_id_lacks() {
        let problem = |offer| detached().connect(offer, None).unwrap_err().problem().copied();
        assert!(matches!(problem(None), Some(Problem::NoQp("connect"))));
        assert!(matches!(problem(Some(&Offer::default())), Some(Problem::TooEarly("connect"))));
    }

    #[test]
    fn one_lookup_runs_at_a_time_and_a_failed_take_keeps_its_answer() {
        let mut id = detached();
        assert_eq!((id.begin_lookup(), id.begin_lookup()), (Ok(()), Err(Errno::EBUSY)));
        assert_eq!(id.take_lookup(|_| Ok(())), Err(Errno::ENOENT));
        id.lookup = Lookup::Done(vec![AddrInfo::default()]);
        assert_eq!(id.take_lookup(|_| Err::<(), _>(Errno::ENOMEM)), Err(Errno::ENOMEM));
        assert_eq!(id.take_lookup(|found| Ok(found.len())), Ok(1));
        assert_eq!(id.begin_lookup(), Ok(()));
    }
}
