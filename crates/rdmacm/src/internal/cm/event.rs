//! Events: as the kernel gives them, and as an id's owner sees them.

use std::ffi::{CStr, c_int};
use std::fmt;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use abi::Errno;
use abi::cma::*;
use abi::ucma::{ucma_abi_conn_param, ucma_abi_ece, ucma_abi_event_resp, ucma_abi_ud_param};
use proto::reject;
use proto::ucma::event_param;
use zerocopy::FromZeros;

use super::kernel::{self, KernelId};
use crate::internal::diagnose::{Failure, Problem};

/// An id's uid is a multiple of four, and a multicast group's is odd. This is added to an id's for
/// the second kernel id that wakes its owner; see `alarm`.
pub(super) const WAKEUP_TAG: u64 = 2;

/// A uid for an id whose owner has no address to name it by. None is given twice.
pub fn fresh_uid() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(4);
    NEXT.fetch_add(4, Ordering::Relaxed)
}

/// An event that has left the kernel. Give it to `Id::handle_event`, or if it is a request, to
/// `Id::admit` or [`Self::reject`].
#[derive(Clone, Copy)]
pub struct RawEvent {
    channel: RawFd,
    reply: ucma_abi_event_resp,
}

impl RawEvent {
    /// Takes the next event, sleeping unless the channel is non-blocking.
    pub fn fetch(channel: RawFd) -> abi::Result<Self> {
        let mut event = Self::empty(channel);
        event.fetch_next().map(|()| event)
    }

    pub fn empty(channel: RawFd) -> Self {
        Self { channel, reply: FromZeros::new_zeroed() }
    }

    /// As [`Self::fetch`], in place. A cancellation point, at which libc can act after the kernel
    /// has filled this.
    pub fn fetch_next(&mut self) -> abi::Result<()> {
        self.clear();
        kernel::get_event(self.channel, &mut self.reply)
    }

    pub fn clear(&mut self) {
        self.reply.uid = 0;
        // Older kernels do not write this far.
        self.reply.ece = ucma_abi_ece::default();
    }

    pub fn is_empty(&self) -> bool {
        self.reply.uid == 0
    }

    /// That of its id or multicast group; for a request, that of the listener.
    pub fn uid(&self) -> u64 {
        if self.is_wakeup() { self.reply.uid - WAKEUP_TAG } else { self.reply.uid }
    }

    /// The kernel does not count such an event among those of its id.
    pub fn is_wakeup(&self) -> bool {
        self.reply.uid % 4 == WAKEUP_TAG
    }

    /// As the kernel names it.
    pub fn kind(&self) -> rdma_cm_event_type {
        self.reply.event
    }

    pub fn is_request(&self) -> bool {
        self.kind() == RDMA_CM_EVENT_CONNECT_REQUEST
    }

    /// Refuses a request that no listener will admit, which can take long. Any other event is left.
    pub fn reject(&self) {
        if self.is_request() {
            let _ = self.request().destroy();
        }
    }

    pub(super) fn request(&self) -> KernelId {
        KernelId::new(self.channel, self.reply.id)
    }

    pub(super) fn ece(&self) -> ucma_abi_ece {
        self.reply.ece
    }

    /// The event before the library has done its part.
    pub fn decode(&self, is_datagram: bool) -> Event<'_> {
        let reply = &self.reply;
        let param = match reply.event {
            RDMA_CM_EVENT_ADDR_RESOLVED
            | RDMA_CM_EVENT_ROUTE_RESOLVED
            | RDMA_CM_EVENT_MULTICAST_ERROR
            | RDMA_CM_EVENT_ADDRINFO_RESOLVED
            | RDMA_CM_EVENT_ADDRINFO_ERROR
            | RDMA_CM_EVENT_INTERNAL => None,
            RDMA_CM_EVENT_USER => {
                event_param(reply).map(|&bytes| Param::Argument(u64::from_ne_bytes(bytes)))
            }
            RDMA_CM_EVENT_MULTICAST_JOIN => event_param(reply).map(Param::Datagram),
            _ if is_datagram => event_param(reply).map(Param::Datagram),
            _ => event_param(reply).map(Param::Connection),
        };
        Event { status: reply.status.cast_signed(), param, ..Event::bare(reply.event) }
    }
}

pub struct Event<'a> {
    pub kind: rdma_cm_event_type,
    pub status: c_int,
    pub param: Option<Param<'a>>,
    /// What the owner gave when it joined the multicast group.
    pub group_context: Option<usize>,
    /// On RoCE the kernel also says UNREACHABLE when the next hop gets another link address.
    /// That ends nothing.
    pub is_neighbour_change: bool,
    /// Why an error event came.
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Connection(&'a ucma_abi_conn_param),
    Datagram(&'a ucma_abi_ud_param),
    Argument(u64),
}

impl<'a> Event<'a> {
    pub(super) fn bare(kind: rdma_cm_event_type) -> Self {
        Self {
            kind,
            status: 0,
            param: None,
            group_context: None,
            is_neighbour_change: false,
            failure: None,
        }
    }

    pub fn private_data(&self) -> &'a [u8] {
        let (data, length) = match self.param {
            Some(Param::Connection(param)) => (&param.private_data, param.private_data_len),
            Some(Param::Datagram(param)) => (&param.private_data, param.private_data_len),
            _ => return &[],
        };
        data.get(..length.into()).unwrap_or(data)
    }

    /// The event as the result of a call.
    pub fn outcome(&self) -> abi::Result<()> {
        match (self.kind, self.status) {
            (_, 0) => Ok(()),
            // A positive status is the peer's reason, not an errno.
            (RDMA_CM_EVENT_REJECTED, _) | (RDMA_CM_EVENT_UNREACHABLE, 1..) => {
                Err(Errno::ECONNREFUSED)
            }
            (_, status) => Err(Errno(status.saturating_abs())),
        }
    }

    /// As [`Self::outcome`], with the cause. A device's removal is a failure too.
    pub fn result(&self) -> Result<(), Failure> {
        self.failure.map_or_else(|| Ok(self.outcome()?), Err)
    }

    /// Whether it only tells of a change in the network, and so ends no step.
    pub fn is_notice(&self) -> bool {
        self.is_neighbour_change || self.kind == RDMA_CM_EVENT_ADDR_CHANGE
    }

    /// Turns the event into `error_kind` if the library's part of it has failed.
    pub(super) fn fail_on(
        &mut self,
        result: Result<(), impl Into<Failure>>,
        error_kind: rdma_cm_event_type,
    ) {
        if let Err(failure) = result.map_err(Into::into) {
            self.kind = error_kind;
            self.status = -failure.errno().0;
            self.failure = Some(failure).filter(|failure| failure.problem().is_some());
        }
    }

    /// Gives an error event its failure, if its kind and status tell the cause.
    pub(super) fn explain_by_kind(&mut self) {
        let problem = match (self.kind, self.status) {
            _ if self.failure.is_some() || self.is_neighbour_change => return,
            (RDMA_CM_EVENT_REJECTED, reject::BY_PROGRAM)
                if self.private_data().iter().all(|&byte| byte == 0) =>
            {
                Problem::RejectedWithoutData
            }
            (RDMA_CM_EVENT_REJECTED, reason @ 1..) => Problem::Rejected(reason),
            // iWARP passes on TCP's errors, and a datagram service has statuses of its own.
            (RDMA_CM_EVENT_REJECTED, status) if status == -libc::ECONNREFUSED => {
                Problem::RejectedLike(reject::NO_LISTENER)
            }
            (RDMA_CM_EVENT_UNREACHABLE, 1) => Problem::RejectedLike(reject::NO_LISTENER),
            (RDMA_CM_EVENT_REJECTED, _) | (RDMA_CM_EVENT_UNREACHABLE, 2..) => {
                Problem::RejectedLike(reject::BY_PROGRAM)
            }
            (RDMA_CM_EVENT_UNREACHABLE, _) => Problem::Unreachable,
            (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Problem::Known {
                cause: "its device was removed",
                remedy: "destroy the id and connect again",
            },
            (
                RDMA_CM_EVENT_CONNECT_ERROR
                | RDMA_CM_EVENT_MULTICAST_ERROR
                | RDMA_CM_EVENT_ADDRINFO_ERROR,
                _,
            ) => Problem::Event(EventName(self.kind).as_str()),
            _ => return,
        };
        self.explain(problem);
    }

    /// Keeps a cause that is known already.
    pub(super) fn explain(&mut self, problem: Problem) {
        // Only a removal comes without a status.
        let errno = self.outcome().err().unwrap_or(Errno::ENETDOWN);
        self.failure.get_or_insert(Failure::new(errno, problem));
    }
}

pub struct EventName(pub rdma_cm_event_type);

impl EventName {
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

    fn as_str(&self) -> &'static str {
        self.as_c_str().to_str().unwrap_or("UNKNOWN EVENT")
    }
}

impl fmt::Display for EventName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(uid: u64, kind: rdma_cm_event_type, status: c_int) -> RawEvent {
        let mut raw = RawEvent::empty(-1);
        raw.reply.uid = uid;
        raw.reply.event = kind;
        raw.reply.status = status.cast_unsigned();
        raw
    }

    #[test]
    fn a_wakeup_belongs_to_its_id_and_a_group_to_itself() {
        let uid = fresh_uid();
        let seen = [uid, uid + WAKEUP_TAG, 7].map(|uid| raw(uid, 0, 0));
        assert_eq!(
            seen.map(|it| (it.uid(), it.is_wakeup())),
            [(uid, false), (uid, true), (7, false)]
        );
    }

    #[test]
    fn a_peers_reason_is_not_taken_for_an_errno() {
        let outcome = |kind, status| raw(4, kind, status).decode(false).outcome();
        assert_eq!(outcome(RDMA_CM_EVENT_REJECTED, 28), Err(Errno::ECONNREFUSED));
        assert_eq!(outcome(RDMA_CM_EVENT_UNREACHABLE, 1), Err(Errno::ECONNREFUSED));
        assert_eq!(outcome(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT), Err(Errno::ETIMEDOUT));
        assert_eq!(outcome(RDMA_CM_EVENT_ESTABLISHED, 0), Ok(()));
    }

    #[test]
    fn our_own_failure_keeps_its_cause() {
        let raw = raw(4, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
        let mut event = raw.decode(true);
        let failure = Failure::new(Errno::EPERM, Problem::NoDevice);
        event.fail_on(Err(failure), RDMA_CM_EVENT_MULTICAST_ERROR);
        event.explain_by_kind();
        assert_eq!((event.kind, event.status), (RDMA_CM_EVENT_MULTICAST_ERROR, -libc::EPERM));
        assert!(matches!(event.failure.unwrap().problem(), Some(Problem::NoDevice)));
    }
}
