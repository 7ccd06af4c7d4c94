//! loom's stand-ins for `crate::primitives`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Instant;

use loom::sync::atomic::{self, AtomicU32};

use abi::Result;

pub use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
pub use loom::sync::{Condvar, Mutex, MutexGuard};
pub use loom::thread::yield_now;

/// loom's cannot be made in a constant, so it is made on first use. In a model, that use must
/// come before the pointer is shared.
pub struct AtomicPtr<T> {
    initial: std::sync::atomic::AtomicPtr<T>,
    modelled: OnceLock<atomic::AtomicPtr<T>>,
}

impl<T> AtomicPtr<T> {
    pub const fn new(initial: *mut T) -> Self {
        Self { initial: std::sync::atomic::AtomicPtr::new(initial), modelled: OnceLock::new() }
    }
}

impl<T> std::ops::Deref for AtomicPtr<T> {
    type Target = atomic::AtomicPtr<T>;

    fn deref(&self) -> &Self::Target {
        self.modelled.get_or_init(|| atomic::AtomicPtr::new(self.initial.load(Ordering::Relaxed)))
    }
}

/// As in the kernel, one lock covers a waiter's look at the word and its going to sleep.
#[derive(Default)]
pub struct Futex {
    pub word: AtomicU32,
    queue: Mutex<()>,
    woken: Condvar,
}

impl Futex {
    pub fn wait(&self, expected: u32, _deadline: Option<Instant>) -> Result<()> {
        let queue = self.queue.lock().unwrap();
        if self.word.load(Ordering::Relaxed) == expected {
            drop(self.woken.wait(queue));
        }
        Ok(())
    }

    pub fn wake_all(&self) {
        let _queue = self.queue.lock().unwrap();
        self.woken.notify_all();
    }
}
