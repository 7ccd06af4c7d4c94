//! An id that has only been created, which takes little memory.

use std::os::fd::RawFd;

use abi::cma::rdma_port_space;
use abi::verbs::ibv_qp_type;
use os::log::debug;

use super::kernel::KernelId;
use super::names::Names;
use crate::internal::diagnose::{Explain, Problem, Result};

/// Its owner destroys it, or makes an `Id` of it.
#[derive(Clone, Copy)]
pub struct NewId {
    pub(super) kernel: KernelId,
    pub(super) serial: u64,
}

impl NewId {
    #[inline]
    pub fn create(
        channel: RawFd,
        uid: u64,
        port_space: rdma_port_space,
        qp_type: ibv_qp_type,
    ) -> Result<Self> {
        let kernel =
            KernelId::create(channel, uid, port_space, qp_type).explain(|| Problem::CreateId)?;
        let id = Self { kernel, serial: os::status::next_serial() };
        debug!("{}: created in port space {port_space:#x}", id.names());
        Ok(id)
    }

    pub fn names(self) -> Names {
        Names { serial: self.serial, ..Names::default() }
    }

    /// A C program may have put another descriptor in its channel. Returns how many events it has reported.
    #[inline]
    pub fn destroy(self, channel: RawFd) -> abi::Result<u32> {
        self.kernel.on(channel).destroy()
    }
}
