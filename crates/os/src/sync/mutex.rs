//! std's lock and condition variable, without poisoning.

use std::sync::{PoisonError, TryLockError};
use std::time::Instant;

use crate::primitives::{self, MutexGuard as Guard};

const SPIN_LIMIT: usize = 1000;

#[derive(Default)]
pub struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    #[cfg(not(test))]
    pub const fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// With `spins`, it spins for as long as a few system calls take before it sleeps.
    #[inline]
    pub fn lock_spinning(&self, spins: bool) -> Guard<'_, T> {
        for _ in 0..if spins { SPIN_LIMIT } else { 0 } {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            std::hint::spin_loop();
        }
        self.lock()
    }

    /// Gives up at `deadline`. A signal handler needs that: it may have interrupted the holder.
    pub fn lock_until(&self, deadline: Instant) -> Option<Guard<'_, T>> {
        loop {
            match self.try_lock() {
                None if Instant::now() < deadline => primitives::yield_now(),
                result => return result,
            }
        }
    }
}

/// A condition variable for waits that neither signals nor cancellation end.
#[derive(Default)]
pub struct Condvar(primitives::Condvar);

impl Condvar {
    /// It may also return for no reason.
    pub fn wait<'a, T>(&self, guard: Guard<'a, T>, deadline: Option<Instant>) -> Guard<'a, T> {
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(left) => {
                self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
