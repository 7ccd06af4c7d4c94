//! Bringing a QP from another crate.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::{fmt, io};

use abi::Errno;
use abi::verbs::*;
use verbs::QpRef;

use crate::error::ErrorExt;
use crate::internal::cm;

/// A reliable connected QP that the connection manager can move through its states.
///
/// For a `struct ibv_qp *`, [`QpRef`] implements it. For an owning type, pass each transition on:
///
/// ```
/// use rdmacm::cm::{QueuePair, Transition};
/// use std::ffi::{c_int, c_void};
/// use std::io;
/// # unsafe fn ibv_modify_qp(_: *mut c_void, _: *mut c_void, _: c_int) -> c_int { 0 }
///
/// struct MyQp { raw: *mut c_void, number: u32 }
///
/// impl QueuePair for MyQp {
///     fn number(&self) -> u32 {
///         self.number
///     }
///
///     fn modify(&mut self, to: &mut Transition) -> io::Result<()> {
///         match unsafe { ibv_modify_qp(self.raw, to.as_mut_ptr(), to.mask()) } {
///             0 => Ok(()),
///             code => Err(io::Error::from_raw_os_error(code)),
///         }
///     }
/// }
/// ```
pub trait QueuePair {
    /// The QP's number.
    fn number(&self) -> u32;

    /// Does what `ibv_modify_qp` does.
    fn modify(&mut self, to: &mut Transition) -> io::Result<()>;

    /// Whether its receives come from a shared receive queue.
    fn has_srq(&self) -> bool {
        false
    }
}

impl QueuePair for QpRef<'_> {
    fn number(&self) -> u32 {
        QpRef::number(*self)
    }

    fn modify(&mut self, to: &mut Transition) -> io::Result<()> {
        QpRef::modify(*self, to.attr, to.mask)
            .map_err(|error| io::Error::from_raw_os_error(error.0))
    }

    fn has_srq(&self) -> bool {
        QpRef::has_srq(*self)
    }
}

macro_rules! forward {
    ($($pointer:ty),+) => {$(
        impl<Q: QueuePair + ?Sized> QueuePair for $pointer {
            fn number(&self) -> u32 {
                Q::number(self)
            }

            fn modify(&mut self, to: &mut Transition) -> io::Result<()> {
                Q::modify(self, to)
            }

            fn has_srq(&self) -> bool {
                Q::has_srq(self)
            }
        }
    )+};
}
forward!(&mut Q, Box<Q>);

/// In place of the QP that a connection does not have yet.
#[derive(Debug)]
pub struct NoQp;

/// The states to which the connection manager moves a QP. The values are `enum ibv_qp_state`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpState {
    /// Receives can be posted.
    Init = 1,
    /// Ready to receive.
    ReadyToReceive = 2,
    /// Ready to send.
    ReadyToSend = 3,
    /// The send queue drains, with which iWARP closes.
    SendQueueDrain = 4,
    /// All work is flushed.
    Error = 6,
}

/// The arguments of one `ibv_modify_qp`: whole for C, and one by one for a crate with builders.
/// Only the attributes in [`mask`](Self::mask) count.
pub struct Transition {
    attr: ibv_qp_attr,
    mask: c_int,
}

macro_rules! attributes {
    ($($(#[$doc:meta])+ $name:ident: $type:ty = $($member:ident).+,)+) => {$(
        $(#[$doc])+
        pub fn $name(&self) -> $type {
            self.attr.$($member).+
        }
    )+};
}

impl Transition {
    /// The `struct ibv_qp_attr *`.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        (&raw mut self.attr).cast()
    }

    /// The bits of `enum ibv_qp_attr_mask`.
    pub fn mask(&self) -> c_int {
        self.mask
    }

    /// The state to move to.
    pub fn state(&self) -> QpState {
        match self.attr.qp_state {
            IBV_QPS_INIT => QpState::Init,
            IBV_QPS_RTR => QpState::ReadyToReceive,
            IBV_QPS_RTS => QpState::ReadyToSend,
            IBV_QPS_SQD => QpState::SendQueueDrain,
            _ => QpState::Error,
        }
    }

    attributes! {
        /// The number of the local port.
        port_num: u8 = port_num,
        /// The place of the partition key in the port's table.
        pkey_index: u16 = pkey_index,
        /// What the peer may do, as bits of `enum ibv_access_flags`.
        qp_access_flags: u32 = qp_access_flags,
        /// As an `enum ibv_mtu`.
        path_mtu: u32 = path_mtu,
        /// The number of the peer's QP.
        dest_qp_num: u32 = dest_qp_num,
        /// The first packet sequence number to receive.
        rq_psn: u32 = rq_psn,
        /// The first packet sequence number to send.
        sq_psn: u32 = sq_psn,
        /// How many reads and atomics this end may have under way.
        max_rd_atomic: u8 = max_rd_atomic,
        /// How many of the peer's it serves at once.
        max_dest_rd_atomic: u8 = max_dest_rd_atomic,
        /// The code for how long the peer waits when no receive is posted.
        min_rnr_timer: u8 = min_rnr_timer,
        /// The code for how long to wait for an acknowledgement.
        timeout: u8 = timeout,
        /// How often to send again without an acknowledgement.
        retry_cnt: u8 = retry_cnt,
        /// How often to send again when the peer has no receive posted.
        rnr_retry: u8 = rnr_retry,
        /// The path's destination LID.
        dlid: u16 = ah_attr.dlid,
        /// The path's service level.
        sl: u8 = ah_attr.sl,
        /// The low bits of the path's source LID.
        src_path_bits: u8 = ah_attr.src_path_bits,
        /// The path's rate, as an `enum ibv_rate`.
        static_rate: u8 = ah_attr.static_rate,
        /// The local port of the path.
        ah_port_num: u8 = ah_attr.port_num,
        /// Not zero if the path has a routing header, which the next five describe.
        is_global: u8 = ah_attr.is_global,
        /// The destination GID.
        dgid: [u8; 16] = ah_attr.grh.dgid.raw,
        /// The place of the source GID in the port's table.
        sgid_index: u8 = ah_attr.grh.sgid_index,
        /// The flow label.
        flow_label: u32 = ah_attr.grh.flow_label,
        /// The hop limit.
        hop_limit: u8 = ah_attr.grh.hop_limit,
        /// The traffic class.
        traffic_class: u8 = ah_attr.grh.traffic_class,
    }
}

impl fmt::Debug for Transition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("Transition");
        out.field("state", &self.state()).field("mask", &self.mask).finish_non_exhaustive()
    }
}

/// The program's QP, as the core takes it.
pub(super) struct Lent<'a, Q>(RefCell<&'a mut Q>);

impl<'a, Q> Lent<'a, Q> {
    pub fn new(qp: &'a mut Q) -> Self {
        Self(RefCell::new(qp))
    }
}

impl<Q: QueuePair> cm::QueuePair for Lent<'_, Q> {
    fn number(&self) -> u32 {
        self.0.borrow().number()
    }

    fn has_srq(&self) -> bool {
        self.0.borrow().has_srq()
    }

    fn modify(&self, attr: &ibv_qp_attr, mask: c_int) -> abi::Result<()> {
        let modified = self.0.borrow_mut().modify(&mut Transition { attr: *attr, mask });
        modified.map_err(|error| error.errno().map_or(Errno::EIO, Errno))
    }
}
