//! What our locks and wake-ups are built from. `models::primitives` has loom's stand-ins.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

use super::time::time_until;
use super::{cancel, checked};
use abi::{Errno, Result};

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
pub use std::sync::{Condvar, Mutex, MutexGuard};
pub use std::thread::yield_now;

#[derive(Default)]
pub struct Futex {
    pub word: AtomicU32,
}

impl Futex {
    /// Sleeps if the word is `expected`. A cancellation point.
    pub fn wait(&self, expected: u32, deadline: Option<Instant>) -> Result<()> {
        let timeout = deadline.map(time_until);
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the time-out outlive the call.
        let sleep = || unsafe {
            checked(libc::syscall(
                libc::SYS_futex,
                self.word.as_ptr(),
                operation,
                expected,
                timeout,
            ))
        };
        match cancel::raw_point(sleep) {
            Ok(_) | Err(Errno::EAGAIN) => Ok(()),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub fn wake_all(&self) {
        let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word outlives the call.
        unsafe { libc::syscall(libc::SYS_futex, self.word.as_ptr(), operation, i32::MAX) };
    }
}
