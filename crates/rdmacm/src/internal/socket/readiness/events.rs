//! Poll events. `poll` and `epoll` use the same bits.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u32 {
        const IN = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
        const OUT = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
        const WRITE_BAND = libc::EPOLLWRBAND as u32;
        const ERROR = libc::EPOLLERR as u32;
        const HANGUP = libc::EPOLLHUP as u32;
        const READ_HANGUP = libc::EPOLLRDHUP as u32;
        const INVALID = libc::POLLNVAL as u32;

        // Only in the interest of an epoll set's member.
        const EDGE = libc::EPOLLET as u32;
        const ONE_SHOT = libc::EPOLLONESHOT as u32;
        const EXCLUSIVE = libc::EPOLLEXCLUSIVE as u32;
    }
}

impl Events {
    /// What is reported without being asked for.
    pub const ALWAYS: Self = Self::ERROR.union(Self::HANGUP).union(Self::INVALID);
    /// As a pending event it wakes every waiter, but is no edge for an epoll set.
    pub const WAKE_ALL: Self = Self::INVALID;

    /// These events if `condition` holds, and otherwise none.
    #[inline]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }

    /// Those of these events that a waiter with `interest` is told of.
    #[inline]
    pub fn reported_to(self, interest: Self) -> Self {
        self & (interest | Self::ALWAYS)
    }

    #[inline]
    pub fn concern(self, interest: Self) -> bool {
        !self.reported_to(interest).is_empty()
    }
}
