//! Names for sources of events.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Names a source for as long as the process lives, unlike a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(usize);

impl Token {
    // The reactor's own descriptors.
    pub const CHANNEL: Self = Self(0);
    pub const TIMERS: Self = Self(1);
    pub const WAKEUP: Self = Self(2);
    /// Its own timer.
    pub const SPARES: Self = Self(3);

    pub fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(4);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn key(self) -> u64 {
        self.0 as u64
    }

    /// The epoll data for the descriptor that the source knows by `index`.
    pub fn pack(self, index: u16) -> u64 {
        self.key() << 16 | u64::from(index)
    }

    pub fn unpack(data: u64) -> (Self, u16) {
        (Self((data >> 16) as usize), data as u16)
    }
}
