//! Fetching an event from the kernel, and the work that is done before the program sees it.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::os::fd::RawFd;

use zerocopy::FromZeros;

use super::explain;
use super::fail_over::heralded;
use super::id::{Id, Locked, Phase};
use super::kernel::{self, KernelId};
use crate::memory::Cookie;
use abi::cma::*;
use abi::ucma::{ucma_abi_conn_param, ucma_abi_event_resp, ucma_abi_ud_param};
use abi::verbs::{IBV_LINK_LAYER_ETHERNET, IBV_QPS_INIT, IBV_TRANSPORT_IB};
use abi::{Errno, Result};
use os::cancel;
use os::heap::Shared;
use os::log::{Text, debug};
use proto::ucma::event_param;

/// An event that is acknowledged when it is dropped, which locks its id.
pub struct Event<'a> {
    /// For a request, the new id.
    pub id: Shared<Id>,
    pub kind: rdma_cm_event_type,
    pub status: c_int,
    pub(super) param: Param<'a>,
    pub(super) group_context: Option<Cookie>,
    /// The kernel reported a success.
    pub(super) is_our_failure: bool,
    /// On RoCE the kernel also says UNREACHABLE when the next hop gets another link address.
    /// That ends nothing.
    pub is_neighbour_change: bool,
    pub(super) receipt: Receipt,
}

pub(super) enum Param<'a> {
    None,
    Connection(&'a ucma_abi_conn_param),
    Datagram(&'a ucma_abi_ud_param),
    Argument(u64),
}

/// The kernel counts each event against an id, which cannot be destroyed until this is dropped.
pub(super) struct Receipt {
    pub debtor: Shared<Id>,
    /// The id's own, or a multicast group's.
    pub uid: u64,
}

impl Receipt {
    fn of(raw: &ucma_abi_event_resp) -> Option<Self> {
        Some(Self { debtor: Id::by_uid(heralded(raw.uid).unwrap_or(raw.uid))?, uid: raw.uid })
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.debtor.acknowledge(self.uid);
    }
}

impl Event<'_> {
    pub fn listener(&self) -> Option<&Id> {
        (self.kind == RDMA_CM_EVENT_CONNECT_REQUEST).then(|| &*self.receipt.debtor)
    }

    pub fn private_data(&self) -> &[u8] {
        match &self.param {
            Param::Connection(param) => param.private_data.get(..param.private_data_len.into()),
            Param::Datagram(param) => param.private_data.get(..param.private_data_len.into()),
            _ => None,
        }
        .unwrap_or_default()
    }

    /// The event as the result of a call.
    pub fn outcome(&self) -> Result<()> {
        match (self.kind, self.status) {
            (_, 0) => Ok(()),
            // A positive status is the peer's reason, not an errno.
            (RDMA_CM_EVENT_REJECTED, _) | (RDMA_CM_EVENT_UNREACHABLE, 1..) => {
                Err(Errno::ECONNREFUSED)
            }
            (_, status) => Err(Errno(status.saturating_abs())),
        }
    }

    /// Turns the event into `error_kind` if our part of it failed.
    pub(super) fn fail_on(&mut self, result: Result<()>, error_kind: rdma_cm_event_type) {
        if let Err(Errno(code)) = result {
            (self.kind, self.status, self.is_our_failure) = (error_kind, -code, true);
        }
    }
}

/// The kernel's reply. libc can act on a cancellation after the kernel has filled it, and then
/// the event must still be acted on and counted, or its id would wait for it for ever.
struct Fetched {
    channel: RawFd,
    raw: ucma_abi_event_resp,
    is_taken: bool,
}

impl Drop for Fetched {
    fn drop(&mut self) {
        if !self.is_taken && self.raw.uid != 0 {
            drop(Pending { channel: self.channel, raw: self.raw, receipt: Receipt::of(&self.raw) });
        }
    }
}

/// An event that has left the kernel. The library's part of it, which can be slow, is still to do.
/// Dropping it does that part, and rejects a request.
pub struct Pending {
    channel: RawFd,
    raw: ucma_abi_event_resp,
    receipt: Option<Receipt>,
}

impl Pending {
    /// For a non-blocking channel. It takes no id's lock.
    pub fn fetch(channel: RawFd) -> Result<Self> {
        let mut raw = ucma_abi_event_resp::new_zeroed();
        kernel::get_event(channel, &mut raw)?;
        Ok(Self { channel, receipt: Receipt::of(&raw), raw })
    }

    /// As the kernel names it.
    pub fn kind(&self) -> rdma_cm_event_type {
        self.raw.event
    }

    /// That of its id, or for a request, of the listener.
    pub fn context(&self) -> Option<Cookie> {
        self.receipt.as_ref().map(|receipt| Cookie::new(receipt.debtor.public.context().get()))
    }

    /// `None` if there is nothing for the id's owner to see.
    pub fn interpret(&mut self) -> Option<Event<'_>> {
        interpret(self.channel, &self.raw, self.receipt.take()?).ok()?
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(lost) = self.interpret().filter(|event| event.listener().is_some()) {
            let _ = lost.id.abandon();
        }
    }
}

/// Waits for the next event that the program should see, and gives it to `receive`.
/// A cancellation point, but not within `receive`.
pub fn next<R>(channel: RawFd, receive: impl FnOnce(Event<'_>) -> Result<R>) -> Result<R> {
    let fetched = Fetched { channel, raw: FromZeros::new_zeroed(), is_taken: false };
    cancel::owning(fetched, |fetched| {
        loop {
            (fetched.raw.uid, fetched.raw.ece, fetched.is_taken) = Default::default();
            kernel::get_event(channel, &mut fetched.raw)?;
            fetched.is_taken = true;
            if let Some(receipt) = Receipt::of(&fetched.raw)
                && let Some(event) = interpret(channel, &fetched.raw, receipt)?
            {
                return receive(event);
            }
        }
    })
}

fn interpret(
    channel: RawFd,
    raw: &ucma_abi_event_resp,
    receipt: Receipt,
) -> Result<Option<Event<'_>>> {
    let id = receipt.debtor.clone();
    let mut event = Event {
        id: id.clone(),
        kind: raw.event,
        status: raw.status.cast_signed(),
        param: param(&id, raw),
        group_context: None,
        is_our_failure: false,
        is_neighbour_change: false,
        receipt,
    };
    let mut locked = id.lock();
    let reported = if raw.event == RDMA_CM_EVENT_CONNECT_REQUEST {
        locked
            .admit(KernelId { channel, handle: raw.id }, raw)
            .map(|new| new.map(|new| event.id = new).is_some())
    } else {
        let is_news = heralded(raw.uid).is_none() || locked.hear_herald(&mut event);
        // Another thread may have destroyed the id since the kernel gave us its event.
        Ok(is_news && !locked.is_destroyed() && locked.react(&mut event, raw))
    };
    if reported == Ok(true) && locked.awaited.is_some_and(|step| step.ends_with(event.kind)) {
        locked.awaited = None;
    }
    drop(locked);
    if !reported? {
        return Ok(None);
    }
    debug!("{}: event {}, status {}", *event.id, Name(event.kind), event.status);
    explain::event(&event);
    Ok(Some(event))
}

fn param<'a>(id: &Id, raw: &'a ucma_abi_event_resp) -> Param<'a> {
    let datagram = || event_param(raw).map_or(Param::None, Param::Datagram);
    match raw.event {
        RDMA_CM_EVENT_ADDR_RESOLVED
        | RDMA_CM_EVENT_ROUTE_RESOLVED
        | RDMA_CM_EVENT_MULTICAST_ERROR
        | RDMA_CM_EVENT_ADDRINFO_RESOLVED
        | RDMA_CM_EVENT_ADDRINFO_ERROR
        | RDMA_CM_EVENT_INTERNAL => Param::None,
        RDMA_CM_EVENT_USER => event_param(raw)
            .map_or(Param::None, |&bytes| Param::Argument(u64::from_ne_bytes(bytes))),
        RDMA_CM_EVENT_MULTICAST_JOIN => datagram(),
        _ if id.is_datagram() => datagram(),
        _ => event_param(raw).map_or(Param::None, Param::Connection),
    }
}

impl Locked<'_> {
    /// Does the library's part of an event. False if the program is not to see it.
    fn react(&mut self, event: &mut Event, raw: &ucma_abi_event_resp) -> bool {
        match event.kind {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                event.fail_on(self.load_address(), RDMA_CM_EVENT_ADDR_ERROR)
            }
            RDMA_CM_EVENT_ADDR_ERROR => self.adopt_down_port(),
            RDMA_CM_EVENT_ROUTE_RESOLVED => {
                event.fail_on(self.load_route(), RDMA_CM_EVENT_ROUTE_ERROR)
            }
            RDMA_CM_EVENT_CONNECT_RESPONSE if self.id.public.qp().get().is_some() => {
                let result = self.finish_connecting(raw.ece);
                self.failed = result.is_err();
                event.kind = RDMA_CM_EVENT_ESTABLISHED;
                event.fail_on(result, RDMA_CM_EVENT_CONNECT_ERROR);
            }
            RDMA_CM_EVENT_CONNECT_RESPONSE => self.remote_ece = raw.ece,
            RDMA_CM_EVENT_REJECTED | RDMA_CM_EVENT_DISCONNECTED if self.failed => return false,
            // A herald has brought this one already.
            RDMA_CM_EVENT_DISCONNECTED if self.was_disconnected => return false,
            RDMA_CM_EVENT_DISCONNECTED => {
                self.was_disconnected = true;
                self.dismiss_herald();
            }
            RDMA_CM_EVENT_REJECTED => self.flush_qp(),
            RDMA_CM_EVENT_UNREACHABLE if self.outlives_unreachable() => {
                event.is_neighbour_change = true;
                return true;
            }
            RDMA_CM_EVENT_MULTICAST_JOIN | RDMA_CM_EVENT_MULTICAST_ERROR => {
                return self.react_to_group(event);
            }
            RDMA_CM_EVENT_ADDR_CHANGE => self.follow_fail_over(),
            RDMA_CM_EVENT_INTERNAL => event.kind = RDMA_CM_EVENT_ADDRINFO_RESOLVED,
            RDMA_CM_EVENT_ADDRINFO_RESOLVED => {
                event.fail_on(self.load_services(), RDMA_CM_EVENT_ADDRINFO_ERROR);
            }
            RDMA_CM_EVENT_ADDRINFO_ERROR => self.lookup = Default::default(),
            _ => {}
        }
        self.phase = self.phase_after(event.kind);
        true
    }

    /// A time-out leaves the kernel's id idle, and an idle id has no QP attributes.
    fn outlives_unreachable(&self) -> bool {
        let is_roce = self.link_layer() == Some(IBV_LINK_LAYER_ETHERNET)
            && self.bound_device().is_ok_and(|device| device.transport() == IBV_TRANSPORT_IB);
        let has_attributes = || self.kernel().and_then(|it| it.qp_attr(IBV_QPS_INIT)).is_ok();
        is_roce && (self.phase != Phase::Connecting || (!self.id.is_datagram() && has_attributes()))
    }

    fn phase_after(&self, event: rdma_cm_event_type) -> Phase {
        let has_time_wait = self.bound_device().is_ok_and(|it| it.transport() == IBV_TRANSPORT_IB);
        match event {
            RDMA_CM_EVENT_ROUTE_ERROR => Phase::Idle,
            RDMA_CM_EVENT_ESTABLISHED if !self.id.is_datagram() => Phase::Established,
            RDMA_CM_EVENT_DISCONNECTED if has_time_wait => Phase::Closing,
            RDMA_CM_EVENT_ESTABLISHED
            | RDMA_CM_EVENT_DISCONNECTED
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_REJECTED
            | RDMA_CM_EVENT_DEVICE_REMOVAL
            | RDMA_CM_EVENT_TIMEWAIT_EXIT => Phase::Finished,
            _ => self.phase,
        }
    }
}

pub struct Name(pub rdma_cm_event_type);

impl Name {
    pub fn as_c_str(&self) -> &'static CStr {
        const NAMES: [&CStr; 19] = [
            c"RDMA_CM_EVENT_ADDR_RESOLVED",
            c"RDMA_CM_EVENT_ADDR_ERROR",
            c"RDMA_CM_EVENT_ROUTE_RESOLVED",
            c"RDMA_CM_EVENT_ROUTE_ERROR",
            c"RDMA_CM_EVENT_CONNECT_REQUEST",
            c"RDMA_CM_EVENT_CONNECT_RESPONSE",
            c"RDMA_CM_EVENT_CONNECT_ERROR",
            c"RDMA_CM_EVENT_UNREACHABLE",
            c"RDMA_CM_EVENT_REJECTED",
            c"RDMA_CM_EVENT_ESTABLISHED",
            c"RDMA_CM_EVENT_DISCONNECTED",
            c"RDMA_CM_EVENT_DEVICE_REMOVAL",
            c"RDMA_CM_EVENT_MULTICAST_JOIN",
            c"RDMA_CM_EVENT_MULTICAST_ERROR",
            c"RDMA_CM_EVENT_ADDR_CHANGE",
            c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
            c"RDMA_CM_EVENT_ADDRINFO_RESOLVED",
            c"RDMA_CM_EVENT_ADDRINFO_ERROR",
            c"RDMA_CM_EVENT_USER",
        ];
        NAMES.get(self.0 as usize).unwrap_or(&c"UNKNOWN EVENT")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text(self.as_c_str().to_bytes()).fmt(out)
    }
}
