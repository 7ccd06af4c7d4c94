//! Reporting at once that an id was disconnected because its interface failed over.
//!
//! The kernel reports DISCONNECTED when the peer answers, and on a dead link only after a minute
//! of retries. To report it sooner we need an event on the id's channel, and most kernels do not
//! let us write one. So a second kernel id resolves the wildcard address, which always ends at
//! once, and its event is shown as the disconnect.

use std::os::fd::RawFd;

use abi::cma::RDMA_PS_TCP;
use abi::verbs::IBV_QPT_RC;
use proto::address::Address;

use super::event::WAKEUP_TAG;
use super::kernel::KernelId;
use super::policy;

#[derive(Default)]
pub struct FailOver {
    /// `None` leaves it to `RDMACM_HA`.
    disconnects: Option<bool>,
    wakeup_id: Option<KernelId>,
}

impl FailOver {
    pub fn for_request(&self) -> Self {
        Self { disconnects: self.disconnects, wakeup_id: None }
    }

    pub fn set_disconnects(&mut self, disconnects: bool) {
        self.disconnects = Some(disconnects);
    }

    pub fn should_disconnect(&self) -> bool {
        self.wakeup_id.is_none() && self.disconnects.unwrap_or_else(policy::disconnect_on_fail_over)
    }

    pub fn start_wakeup(&mut self, channel: RawFd, uid: u64) -> abi::Result<()> {
        let id = KernelId::create(channel, uid + WAKEUP_TAG, RDMA_PS_TCP, IBV_QPT_RC)?;
        self.wakeup_id = Some(id);
        Ok(id.resolve_addr(None, &Address::any(libc::AF_INET), 0)?)
    }

    /// Returns whether a wake-up was under way.
    pub fn end_wakeup(&mut self) -> bool {
        let Some(id) = self.wakeup_id.take() else { return false };
        let _ = id.destroy();
        true
    }

    pub fn migrate(&mut self, channel: RawFd) {
        if let Some(id) = &mut self.wakeup_id
            && id.migrate(channel).is_ok()
        {
            *id = id.on(channel);
        }
    }
}
