//! Creating and configuring CQs, SRQs and QPs.

use std::ffi::c_int;

use super::bindings::*;
use super::device::extended_op;
use super::{created, status};
use crate::memory::{Cookie, Exposed, Handle, Owned};
use abi::verbs::*;
use abi::{Errno, Result};

impl Handle<ibv_context> {
    pub fn create_comp_channel(self) -> Result<Owned<ibv_comp_channel>> {
        // SAFETY: the context is alive.
        unsafe { created(|| ibv_create_comp_channel(self.as_ptr())) }
    }

    pub fn create_cq(
        self,
        entries: u32,
        cookie: Cookie,
        channel: Handle<ibv_comp_channel>,
    ) -> Result<Owned<ibv_cq>> {
        let entries = c_int::try_from(entries).map_err(|_| Errno::EINVAL)?;
        // SAFETY: the context and the channel are alive.
        unsafe {
            created(|| ibv_create_cq(self.as_ptr(), entries, cookie.as_ptr(), channel.as_ptr(), 0))
        }
    }

    /// Providers without the extended verb can still make a plain SRQ.
    pub fn create_srq(self, attr: &Exposed<ibv_srq_init_attr_ex>) -> Result<Owned<ibv_srq>> {
        let plain_mask = attr.comp_mask().get() == IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
        if plain_mask && attr.srq_type().get() == IBV_SRQT_BASIC {
            let pd = attr.pd().get().ok_or(Errno::EINVAL)?;
            // SAFETY: the domain is alive, as is whatever the attributes name.
            return unsafe { created(|| ibv_create_srq(pd.as_ptr(), attr.plain().as_ptr())) };
        }
        let create = extended_op!(self, create_srq_ex)?;
        // SAFETY: the operation is this context's, and whatever the attributes name is alive.
        unsafe { created(|| create(self.as_ptr(), attr.as_ptr())) }
    }

    /// Providers without the extended verb can still make a plain QP.
    pub fn create_qp(self, attr: &Exposed<ibv_qp_init_attr_ex>) -> Result<Owned<ibv_qp>> {
        if attr.comp_mask().get() == IBV_QP_INIT_ATTR_PD {
            let pd = attr.pd().get().ok_or(Errno::EINVAL)?;
            // SAFETY: the domain is alive, as is whatever the attributes name.
            return unsafe { created(|| ibv_create_qp(pd.as_ptr(), attr.plain().as_ptr())) };
        }
        let create = extended_op!(self, create_qp_ex)?;
        // SAFETY: the operation is this context's, and whatever the attributes name is alive.
        unsafe { created(|| create(self.as_ptr(), attr.as_ptr())) }
    }
}

impl Handle<ibv_qp> {
    pub fn modify(self, mut attr: ibv_qp_attr, mask: c_int) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_modify_qp(self.as_ptr(), &mut attr, mask) })
    }

    /// All zero on a device without enhanced connection establishment.
    pub fn ece(self) -> Result<ibv_ece> {
        let mut ece = ibv_ece::default();
        // SAFETY: the QP is alive, and `ece` is writable.
        unless_unsupported(unsafe { ibv_query_ece(self.as_ptr(), &mut ece) }).map(|()| ece)
    }

    /// Does nothing on a device without enhanced connection establishment.
    pub fn set_ece(self, mut ece: ibv_ece) -> Result<()> {
        // SAFETY: the QP is alive.
        unless_unsupported(unsafe { ibv_set_ece(self.as_ptr(), &mut ece) })
    }

    pub fn attach(self, gid: &ibv_gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_attach_mcast(self.as_ptr(), gid, lid) })
    }

    pub fn detach(self, gid: &ibv_gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is alive.
        status(unsafe { ibv_detach_mcast(self.as_ptr(), gid, lid) })
    }
}

fn unless_unsupported(code: c_int) -> Result<()> {
    match status(code) {
        Err(Errno::EOPNOTSUPP) => Ok(()),
        result => result,
    }
}

/// Fills every attribute but the state and the rate limit.
pub fn unmarshal_qp_attr(to: &Exposed<ibv_qp_attr>, from: &ib_uverbs_qp_attr) {
    // SAFETY: both are valid.
    unsafe { ibv_copy_qp_attr_from_kern(to.as_ptr(), from) }
}

pub fn unmarshal_ah_attr(to: &Exposed<ibv_ah_attr>, from: &ib_uverbs_ah_attr) {
    // SAFETY: both are valid.
    unsafe { ibv_copy_ah_attr_from_kern(to.as_ptr(), from) }
}
