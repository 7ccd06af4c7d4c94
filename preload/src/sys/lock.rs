//! A lock that a signal handler may take, and that a forked child can start afresh.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::signals::Critical;

#[derive(Default)]
pub struct Lock<T>(UnsafeCell<Mutex<T>>);

// SAFETY: the mutex is only replaced while the process has one thread.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Shows that the process has just been forked, and that its one thread holds no [`Lock`].
pub struct InChild(());

impl InChild {
    /// # Safety
    /// As the type says, for as long as the result lives.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(Mutex::new(value)))
    }

    /// With signals blocked, no handler can find the lock held by its own thread.
    #[inline]
    pub fn lock<'a>(&'a self, _: &'a Critical) -> MutexGuard<'a, T> {
        // SAFETY: see `Sync`.
        unsafe { &*self.0.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The old value is not dropped. A thread of the parent's may have been changing it, so `renew`
    /// may take from it only what changes in one word.
    pub fn renew(&self, _: &InChild, renew: impl FnOnce(&mut T) -> T) {
        // SAFETY: by `InChild`.
        unsafe {
            let value = renew((*self.0.get()).get_mut().unwrap_or_else(PoisonError::into_inner));
            self.0.get().write(Mutex::new(value));
        }
    }
}
