//! Where the threads that wait in an epoll set sleep.
//!
//! It is a second kernel set, which the program cannot see. It holds the first, and the members'
//! completion channels, whose events need not mean that a socket is ready.

use std::os::fd::RawFd;

use abi::Result;
use os::heap::Shared;
use os::poll::{Epoll, EventFd};

/// The data of the program's set and of its eventfd. A channel's is its member's key.
pub const OWN_KEY: u64 = u64::MAX;

pub struct Channels {
    epoll: Epoll,
    /// It is here too, to wake the sleepers after the program's set has been closed.
    _eventfd: Shared<EventFd>,
}

impl Channels {
    pub fn new(set: &Epoll, eventfd: Shared<EventFd>) -> Result<Self> {
        let epoll = Epoll::new()?;
        for fd in [set.0.raw(), eventfd.fd()] {
            epoll.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN as u32, OWN_KEY)?;
        }
        Ok(Self { epoll, _eventfd: eventfd })
    }

    pub fn epoll(&self) -> &Epoll {
        &self.epoll
    }

    /// While a thread sleeps here, an event wakes it and not the reactor.
    pub fn add(&self, channel: RawFd, key: u64) -> Result<()> {
        self.epoll.add_exclusive(channel, key)
    }

    pub fn remove(&self, channel: RawFd) {
        let _ = self.epoll.control(libc::EPOLL_CTL_DEL, channel, 0, 0);
    }
}
