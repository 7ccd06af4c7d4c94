//! What an id needs of the QP that it connects.

use std::ffi::c_int;

use abi::verbs::{ibv_ece, ibv_gid, ibv_qp_attr, ibv_qp_state};
use abi::{Errno, Result};
use verbs::QpRef;

pub trait QueuePair {
    fn number(&self) -> u32;

    fn has_srq(&self) -> bool;

    fn modify(&self, attr: &ibv_qp_attr, mask: c_int) -> Result<()>;

    /// The state to which it was last moved, if that can be known without asking the device.
    fn state(&self) -> Option<ibv_qp_state> {
        None
    }

    /// All zero without enhanced connection establishment.
    fn ece(&self) -> Result<ibv_ece> {
        Ok(ibv_ece::default())
    }

    fn set_ece(&self, _: ibv_ece) -> Result<()> {
        Ok(())
    }

    fn attach(&self, _: &ibv_gid, _lid: u16) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn detach(&self, _: &ibv_gid, _lid: u16) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }
}

impl QueuePair for QpRef<'_> {
    fn number(&self) -> u32 {
        QpRef::number(*self)
    }

    fn has_srq(&self) -> bool {
        QpRef::has_srq(*self)
    }

    fn modify(&self, attr: &ibv_qp_attr, mask: c_int) -> Result<()> {
        QpRef::modify(*self, *attr, mask)
    }

    fn state(&self) -> Option<ibv_qp_state> {
        Some(QpRef::state(*self))
    }

    fn ece(&self) -> Result<ibv_ece> {
        QpRef::ece(*self)
    }

    fn set_ece(&self, ece: ibv_ece) -> Result<()> {
        QpRef::set_ece(*self, ece)
    }

    fn attach(&self, gid: &ibv_gid, lid: u16) -> Result<()> {
        QpRef::attach(*self, gid, lid)
    }

    fn detach(&self, gid: &ibv_gid, lid: u16) -> Result<()> {
        QpRef::detach(*self, gid, lid)
    }
}
