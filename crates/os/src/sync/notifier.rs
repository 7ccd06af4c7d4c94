//! A condition variable for the program's own threads.

use std::sync::atomic::Ordering;
use std::time::Instant;

use crate::primitives::Futex;
use abi::Result;

/// A condition variable whose wait can be cancelled, and interrupted like a socket call.
///
/// Bit 0 of the word says whether anyone listens, and the rest counts notifications. So adding
/// one to a word that has the bit clears it and counts.
#[derive(Default)]
pub struct Notifier(Futex);

/// The word as a listener saw it.
#[derive(Clone, Copy)]
pub struct Ticket(u32);

const HAS_LISTENER: u32 = 1;

impl Notifier {
    #[cfg(not(test))]
    pub const fn new() -> Self {
        Self(Futex { word: std::sync::atomic::AtomicU32::new(0) })
    }

    /// Call this before releasing the lock under which the condition was tested.
    pub fn listen(&self) -> Ticket {
        Ticket(self.0.word.fetch_or(HAS_LISTENER, Ordering::SeqCst) | HAS_LISTENER)
    }

    /// Sleeps until a notification later than `ticket`. A cancellation point: hold no lock.
    ///
    /// A signal handler gives EINTR, unless it has `SA_RESTART` and there is no deadline.
    pub fn wait(&self, ticket: Ticket, deadline: Option<Instant>) -> Result<()> {
        self.0.wait(ticket.0, deadline)
    }

    /// Call it under the lock that [`Self::listen`] is called under.
    #[inline]
    pub fn has_listener(&self) -> bool {
        self.0.word.load(Ordering::Relaxed) & HAS_LISTENER != 0
    }

    /// Wakes every listener; with none, it makes no system call.
    #[inline]
    pub fn notify(&self) {
        let advance = |word: u32| (word & HAS_LISTENER != 0).then(|| word.wrapping_add(1));
        if self.0.word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, advance).is_ok() {
            self.0.wake_all();
        }
    }
}
