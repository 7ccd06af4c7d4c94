//! The control verbs of a QP, whoever owns it.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering};

use abi::verbs::*;
use abi::{Errno, Result};

use crate::bindings::*;
use crate::optional::{ibv_query_ece, ibv_set_ece};

/// A borrowed `struct ibv_qp`, such as one that another crate made.
#[derive(Clone, Copy, PartialEq)]
pub struct QpRef<'a>(*mut ibv_qp, PhantomData<&'a ()>);

// SAFETY: libibverbs lets any threads use a QP at once.
unsafe impl Send for QpRef<'_> {}
// SAFETY: likewise.
unsafe impl Sync for QpRef<'_> {}

impl QpRef<'_> {
    /// Borrows the QP that `qp` points to.
    ///
    /// # Safety
    /// `qp` is a `struct ibv_qp *` from the process's `libibverbs.so.1`, and the QP is not
    /// destroyed while the result or a copy of it is in use.
    pub unsafe fn from_raw(qp: *mut c_void) -> Self {
        Self(qp.cast(), PhantomData)
    }

    /// The QP's number.
    pub fn number(self) -> u32 {
        // SAFETY: the QP is alive.
        unsafe { (*self.0).qp_num }
    }

    /// Whether its receives come from a shared receive queue.
    pub fn has_srq(self) -> bool {
        // SAFETY: the QP is alive.
        !unsafe { (*self.0).srq }.is_null()
    }

    /// The state to which it was last moved.
    #[doc(hidden)]
    pub fn state(self) -> ibv_qp_state {
        // SAFETY: the QP is alive. Another thread may be modifying it.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.0).state) }.load(Ordering::Relaxed)
    }

    #[doc(hidden)]
    pub fn modify(self, mut attr: ibv_qp_attr, mask: c_int) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_modify_qp(self.0, &mut attr, mask) })
    }

    /// All zero if the device or libibverbs lacks enhanced connection establishment.
    #[doc(hidden)]
    pub fn ece(self) -> Result<ibv_ece> {
        let mut ece = ibv_ece::default();
        let Some(query) = ibv_query_ece() else { return Ok(ece) };
        // SAFETY: the QP is alive, and `ece` is writable.
        unless_unsupported(unsafe { query(self.0, &mut ece) }).map(|()| ece)
    }

    /// Does nothing if the device or libibverbs lacks enhanced connection establishment.
    #[doc(hidden)]
    pub fn set_ece(self, mut ece: ibv_ece) -> Result<()> {
        let Some(set) = ibv_set_ece() else { return Ok(()) };
        // SAFETY: the QP is alive.
        unless_unsupported(unsafe { set(self.0, &mut ece) })
    }

    #[doc(hidden)]
    pub fn attach(self, gid: &ibv_gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_attach_mcast(self.0, gid, lid) })
    }

    #[doc(hidden)]
    pub fn detach(self, gid: &ibv_gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_detach_mcast(self.0, gid, lid) })
    }
}

impl fmt::Debug for QpRef<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("QpRef").field("number", &self.number()).finish()
    }
}

fn unless_unsupported(code: c_int) -> Result<()> {
    match status(code) {
        Err(Errno::EOPNOTSUPP) => Ok(()),
        result => result,
    }
}

/// Fills every attribute but the state and the rate limit.
pub fn unmarshal_qp_attr(to: &mut ibv_qp_attr, from: &ib_uverbs_qp_attr) {
    // SAFETY: both are valid.
    unsafe { ibv_copy_qp_attr_from_kern(to, from) }
}

pub fn unmarshal_ah_attr(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) {
    // SAFETY: both are valid.
    unsafe { ibv_copy_ah_attr_from_kern(to, from) }
}
