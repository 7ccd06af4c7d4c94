//! Limits the links that are being connected to one host. If a burst began all at once, a loaded
//! process would finish none of them in time.

use std::collections::VecDeque;
use std::net::IpAddr;

use os::heap;

const AT_ONCE: usize = 4;

/// Each entry is a connection's number, and its peer's host.
#[derive(Default)]
pub struct Turns {
    taken: Vec<(u32, IpAddr)>,
    waiting: VecDeque<(u32, IpAddr)>,
}

impl Turns {
    fn has_room(&self, host: IpAddr) -> bool {
        self.taken.iter().filter(|it| it.1 == host).count() < AT_ONCE
    }

    /// False if the connection must wait.
    pub fn take(&mut self, key: u32, host: IpAddr) -> bool {
        self.taken.iter().any(|it| it.0 == key)
            || self.has_room(host) && heap::push(&mut self.taken, (key, host)).is_ok()
    }

    pub fn queue(&mut self, key: u32, host: IpAddr) {
        if self.waiting.try_reserve(1).is_ok() {
            self.waiting.push_back((key, host));
        }
    }

    /// Returns the host, if the connection had a turn.
    pub fn give_back(&mut self, key: u32) -> Option<IpAddr> {
        let at = self.taken.iter().position(|it| it.0 == key)?;
        Some(self.taken.swap_remove(at).1)
    }

    /// A connection that has waited, and would now get a turn.
    pub fn next_for(&mut self, host: IpAddr) -> Option<u32> {
        let at = self.has_room(host).then(|| self.waiting.iter().position(|it| it.1 == host))??;
        self.waiting.remove(at).map(|(key, _)| key)
    }
}
