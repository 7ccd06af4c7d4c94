//! A client whose connect is under way.

use abi::{Errno, Result};

use crate::internal::socket::link::Link;
use crate::internal::socket::reactor::{Handle, SocketId};

pub struct Attempt {
    /// Once the request is sent. It is dropped before the id.
    link: Option<Link>,
    id: SocketId,
}

impl Attempt {
    pub fn new(id: SocketId) -> Self {
        Self { link: None, id }
    }

    pub fn id(&self) -> &SocketId {
        &self.id
    }

    pub fn set_link(&mut self, link: Link) {
        self.link = Some(link);
    }

    /// The last step that can fail. [`Self::into_parts`] then has a result.
    pub fn watch_link(&mut self, owner: Handle) -> Result<()> {
        self.link.as_mut().ok_or(Errno::ECONNRESET)?.watch(owner)
    }

    pub fn into_parts(self) -> Option<(SocketId, Link)> {
        Some((self.id, self.link?))
    }
}
