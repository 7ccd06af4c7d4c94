//! A client whose connect is under way.

use abi::{Errno, Result};

use crate::internal::socket::link::Link;
use crate::internal::socket::reactor::{Handle, SocketId};

/// How often a connect may begin anew, because the kernel chose a port or a QP number that is taken.
const MAX_RESTARTS: u8 = 16;

pub struct Attempt {
    /// Once the request is sent. It is dropped before the id.
    link: Option<Link>,
    id: SocketId,
    restarts: u8,
}

impl Attempt {
    pub fn new(id: SocketId) -> Self {
        Self { link: None, id, restarts: 0 }
    }

    pub fn id(&self) -> &SocketId {
        &self.id
    }

    pub fn may_restart(&self) -> bool {
        self.restarts < MAX_RESTARTS
    }

    /// Returns the old id. Its link stays until the next is made, which so gets another QP number.
    pub fn restart(&mut self, id: SocketId) -> SocketId {
        self.restarts += 1;
        std::mem::replace(&mut self.id, id)
    }

    /// Returns the link from before a restart.
    pub fn set_link(&mut self, link: Link) -> Option<Link> {
        self.link.replace(link)
    }

    /// The last step that can fail. [`Self::into_parts`] then has a result.
    pub fn watch_link(&mut self, owner: Handle) -> Result<()> {
        self.link.as_mut().ok_or(Errno::ECONNRESET)?.watch(owner)
    }

    pub fn into_parts(self) -> Option<(SocketId, Link)> {
        Some((self.id, self.link?))
    }
}
