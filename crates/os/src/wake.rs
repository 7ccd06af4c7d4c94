//! Sparing the system call that would wake a thread that is not asleep.

use std::sync::atomic::Ordering;

use super::primitives::AtomicBool;

/// Whether a thread wants to be woken, as through an eventfd.
///
/// The sleeper arms it, tests its condition under a lock, and sleeps. The waker changes the
/// condition under that lock, and then wakes the sleeper if it can take the flag. The lock is what
/// orders the two.
#[derive(Default)]
pub struct WakeFlag(AtomicBool);

impl WakeFlag {
    #[inline]
    pub fn arm(&self) {
        self.0.store(true, Ordering::Release);
    }

    #[inline]
    pub fn disarm(&self) {
        self.0.store(false, Ordering::Release);
    }

    #[inline]
    pub fn is_armed(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Disarms it. Of the wakers that race, one gets `true`.
    #[inline]
    pub fn take(&self) -> bool {
        self.is_armed() && self.0.swap(false, Ordering::AcqRel)
    }
}
