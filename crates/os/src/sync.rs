//! Locks and waits. They are bare futexes: nothing is allocated and no table outlives a fork.

use std::ptr;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use super::{cancel, checked};
use abi::{Errno, Result};

pub use std::sync::MutexGuard as Guard;

#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock().ok()
    }

    /// With `spins`, outwaits a holder that makes a few system calls before it makes one itself.
    #[inline]
    pub fn lock_spinning(&self, spins: bool) -> Guard<'_, T> {
        let attempts = if spins { 1000 } else { 0 };
        let attempt = |_| self.try_lock().ok_or_else(std::hint::spin_loop).ok();
        (0..attempts).find_map(attempt).unwrap_or_else(|| self.lock())
    }

    /// Gives up at `deadline`, for code that a signal handler may run over the lock's holder.
    pub fn lock_until(&self, deadline: Instant) -> Option<Guard<'_, T>> {
        loop {
            match self.0.try_lock() {
                Err(_) if Instant::now() < deadline => std::thread::yield_now(),
                result => return result.ok(),
            }
        }
    }
}

/// A condition variable for waits that neither signals nor cancellation end.
#[derive(Default)]
pub struct Condvar(std::sync::Condvar);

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

/// A condition variable whose wait can be cancelled, and interrupted like a socket call.
///
/// The count of notifications is kept above a bit that says whether anyone listens.
#[derive(Default)]
pub struct Notifier(AtomicU32);

/// A place in a [`Notifier`]'s history.
#[derive(Clone, Copy)]
pub struct Ticket(u32);

const LISTENED: u32 = 1;

impl Notifier {
    /// Call this before releasing the lock under which the condition was tested.
    pub fn listen(&self) -> Ticket {
        Ticket(self.0.fetch_or(LISTENED, Ordering::SeqCst) | LISTENED)
    }

    /// Sleeps until a notification later than `ticket`. A cancellation point: hold no lock.
    ///
    /// A signal handler gives EINTR, unless it has `SA_RESTART` and there is no deadline.
    pub fn wait(&self, ticket: Ticket, deadline: Option<Instant>) -> Result<()> {
        let timeout = deadline.map(time_until);
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the time-out outlive the call.
        let sleep = || unsafe {
            checked(libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, ticket.0, timeout))
        };
        match cancel::raw_point(sleep) {
            Ok(_) | Err(Errno::EAGAIN) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Wakes every listener; with none, it makes no system call.
    #[inline]
    pub fn notify(&self) {
        let advance = |word: u32| (word & LISTENED != 0).then(|| word.wrapping_add(1));
        if self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, advance).is_ok() {
            let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: the word outlives the call.
            unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, i32::MAX) };
        }
    }
}

pub(super) fn time_until(deadline: Instant) -> libc::timespec {
    let left = deadline.saturating_duration_since(Instant::now());
    libc::timespec {
        tv_sec: left.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: left.subsec_nanos() as _,
    }
}
