//! A connection manager's id that a socket and its worker both use.

use std::ffi::c_int;
use std::fmt;

use abi::cma::{RDMA_OPTION_ID, RDMA_PS_TCP};
use abi::sa::ibv_path_data;
use abi::verbs::IBV_QPT_RC;
use os::heap::Shared;
use os::sync::Mutex;
use proto::address::Address;
use proto::status::Record;
use verbs::Qp;

use crate::internal::cm::{
    self, Device, Id, Names, Offer, Placement, QueuePair, RawEvent, Route, explain,
};
use crate::internal::diagnose::Result;

/// Its commands log their own failures. They can be slow, and fail once the id is destroyed.
#[derive(Clone)]
pub struct SharedId(Shared<Inner>);

struct Inner {
    uid: u64,
    /// Held during control verbs.
    state: Mutex<State>,
    /// A copy, for the reactor and others who must not wait for that lock.
    names: Mutex<Names>,
    record: Mutex<&'static Record>,
}

struct State {
    id: Id,
    qp: Option<Qp>,
}

impl SharedId {
    pub(super) fn new(id: Id) -> abi::Result<Self> {
        let (uid, names) = (id.uid(), Mutex::new(id.names()));
        let record = Mutex::new(id.record());
        Shared::new(Inner { uid, names, record, state: Mutex::new(State { id, qp: None }) })
            .map(Self)
    }

    pub(super) fn uid(&self) -> u64 {
        self.0.uid
    }

    pub fn is(&self, other: &Self) -> bool {
        self.uid() == other.uid()
    }

    pub fn names(&self) -> Names {
        *self.0.names.lock()
    }

    /// See [`Id::record`].
    pub fn record(&self) -> &'static Record {
        *self.0.record.lock()
    }

    pub fn source(&self) -> Option<Address> {
        self.0.names.lock().source
    }

    pub fn destination(&self) -> Option<Address> {
        self.0.names.lock().destination
    }

    pub fn with_route<R>(&self, read: impl FnOnce(&Route) -> R) -> R {
        read(self.0.state.lock().id.route())
    }

    pub fn device(&self) -> Option<Shared<Device>> {
        self.with_route(|route| route.device().cloned())
    }

    fn with<R>(&self, call: impl FnOnce(&mut Id, Option<&dyn QueuePair>) -> R) -> R {
        let State { id, qp } = &mut *self.0.state.lock();
        let qp = qp.as_ref().map(Qp::as_ref);
        let result = call(id, qp.as_ref().map(|qp| qp as &dyn QueuePair));
        if !id.take_changes().is_empty() {
            *self.0.names.lock() = id.names();
            *self.0.record.lock() = id.record();
        }
        result
    }

    fn command<R>(
        &self,
        call: impl FnOnce(&mut Id, Option<&dyn QueuePair>) -> Result<R>,
    ) -> Result<R> {
        let result = self.with(call);
        if let Err(failure) = &result {
            explain::warn(self, failure);
        }
        result
    }

    /// One of `RDMA_OPTION_ID_*` that is on or off.
    pub fn set_flag(&self, name: c_int, is_on: bool) -> abi::Result<()> {
        self.with(|id, _| id.set_option(RDMA_OPTION_ID, name, &c_int::from(is_on).to_ne_bytes()))
    }

    pub fn set_tos(&self, tos: u8) -> abi::Result<()> {
        self.with(|id, _| id.set_tos(tos))
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        self.command(|id, _| id.bind(address))
    }

    pub fn listen(&self) -> Result<()> {
        self.command(|id, _| id.listen(0))
    }

    pub fn resolve_addr(
        &self,
        source: Option<&Address>,
        peer: &Address,
        timeout_ms: u32,
    ) -> Result<()> {
        self.command(|id, _| id.resolve_addr(source, peer, timeout_ms))
    }

    /// Without a usable path among `offered`, it may wait for ibacm.
    pub fn resolve_route(&self, offered: &[ibv_path_data], timeout_ms: u32) -> Result<()> {
        let choice = self.command(|id, _| id.route_query(offered))?.run(timeout_ms);
        self.command(|id, _| id.resolve_route(&choice))
    }

    pub fn packed_paths(&self) -> abi::Result<Vec<ibv_path_data>> {
        self.with(|id, _| id.packed_paths())
    }

    /// Initialises a new QP, and keeps it for the commands and events that move it on.
    pub fn attach_qp(&self, qp: &Qp) -> abi::Result<()> {
        let mut state = self.0.state.lock();
        state.id.initialise_qp(&qp.as_ref())?;
        state.qp = Some(qp.clone());
        Ok(())
    }

    pub fn detach_qp(&self) {
        let mut state = self.0.state.lock();
        if let Some(qp) = state.qp.take() {
            state.id.release_qp(&qp.as_ref());
        }
    }

    pub fn connect(&self, offer: &Offer<'_>) -> Result<()> {
        self.command(|id, qp| id.connect(Some(offer), qp))
    }

    pub fn accept(&self, offer: &Offer<'_>) -> Result<()> {
        self.command(|id, qp| id.accept(Some(offer), qp))
    }

    pub fn disconnect(&self) -> abi::Result<()> {
        self.with(|id, qp| id.disconnect(qp))
    }

    /// The id of a request to this listener. A failure rejects the request.
    pub(super) fn admit(&self, request: &RawEvent) -> abi::Result<Id> {
        let place = || Ok(Placement { uid: cm::fresh_uid(), channel: None });
        self.with(|id, _| id.admit(request, place))
    }

    pub(super) fn handle_event<'a>(&self, raw: &'a RawEvent) -> Option<cm::Event<'a>> {
        self.with(|id, qp| id.handle_event(raw, qp))
    }

    /// Whoever still holds it is left with an id that has no kernel side.
    pub(super) fn destroy(&self) {
        let detached = Id::detached(self.uid(), RDMA_PS_TCP, IBV_QPT_RC);
        let id = std::mem::replace(&mut self.0.state.lock().id, detached);
        drop(id);
    }
}

/// The id as the log names it.
impl fmt::Display for SharedId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names().fmt(out)
    }
}
