//! Disconnecting an id whose interface has failed over.
//!
//! The kernel reports DISCONNECTED when the peer answers, and on a dead link only after a minute
//! of retries. To report it at once we need an event on the id's channel, and most kernels do not
//! let us write one. So a second kernel id, the *herald*, resolves the wildcard address, which
//! always ends at once, and its event is shown as the disconnect.

use super::event::{Event, Param};
use super::id::{Locked, Phase};
use super::kernel::KernelId;
use super::policy;
use abi::Result;
use abi::cma::{RDMA_CM_EVENT_DISCONNECTED, RDMA_PS_TCP};
use abi::verbs::IBV_QPT_RC;
use os::log::{info, warning};
use proto::address::Address;

/// A herald's uid is its id's plus this: not aligned as an id's is, nor odd as a group's is.
const HERALD: u64 = 2;

/// The uid of the id that a herald's event is for.
pub fn heralded(uid: u64) -> Option<u64> {
    (uid % 4 == HERALD).then(|| uid - HERALD)
}

impl Locked<'_> {
    pub fn follow_fail_over(&mut self) {
        let disconnects =
            self.disconnect_on_fail_over.unwrap_or_else(policy::disconnect_on_fail_over);
        if disconnects && self.phase == Phase::Established && self.herald.is_none() {
            match self.hang_up().and_then(|()| self.send_herald()) {
                Ok(()) => info!("{}: disconnected because its interface failed over", self.id),
                Err(error) => warning!("{}: cannot disconnect after a fail-over: {error}", self.id),
            }
        }
    }

    fn send_herald(&mut self) -> Result<()> {
        let herald =
            KernelId::create(self.channel()?, self.id.uid() + HERALD, RDMA_PS_TCP, IBV_QPT_RC)?;
        self.herald = Some(herald);
        herald.resolve_addr(None, &Address::any(libc::AF_INET), 0)
    }

    /// Makes a herald's event the disconnect. False if the kernel's own came first.
    pub fn hear_herald(&mut self, event: &mut Event) -> bool {
        self.expect_uncounted_ack();
        (event.kind, event.status, event.param) = (RDMA_CM_EVENT_DISCONNECTED, 0, Param::None);
        let was_awaited = self.herald.is_some();
        self.dismiss_herald();
        was_awaited
    }

    pub fn dismiss_herald(&mut self) {
        if let Some(herald) = self.herald.take() {
            let _ = herald.destroy();
        }
    }
}
