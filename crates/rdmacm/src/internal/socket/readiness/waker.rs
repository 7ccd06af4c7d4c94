//! Waking a thread that sleeps in the kernel's `poll`.

use std::time::Instant;

use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::poll::{self, EventFd};
use os::sync::Mutex;
use os::wake::WakeFlag;

const MAX_SPARES: usize = 16;

pub struct ThreadWaker {
    eventfd: EventFd,
    is_asleep: WakeFlag,
}

impl ThreadWaker {
    fn new() -> Result<Shared<Self>> {
        Shared::new(Self { eventfd: EventFd::new()?, is_asleep: WakeFlag::default() })
    }

    pub fn wake(&self) {
        if self.is_asleep.take() {
            self.eventfd.set();
        }
    }
}

/// Wakers that are kept for the next wait, to spare it two system calls.
pub struct WakerPool(Mutex<Vec<Shared<ThreadWaker>>>);

impl WakerPool {
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new(heap::collect([ThreadWaker::new()?])?)))
    }

    /// The thread counts as asleep at once, so that nothing is missed before [`Sleeper::sleep`].
    pub fn sleeper(&'static self) -> Result<Sleeper> {
        let spare = self.0.lock().pop();
        let waker = spare.map_or_else(ThreadWaker::new, Ok)?;
        waker.is_asleep.arm();
        Ok(Sleeper { waker, pool: self })
    }
}

/// One sleep of a thread, with a waker from the pool.
pub struct Sleeper {
    waker: Shared<ThreadWaker>,
    pool: &'static WakerPool,
}

impl Sleeper {
    pub fn waker(&self) -> Shared<ThreadWaker> {
        self.waker.clone()
    }

    /// Polls `entries`, whose first is overwritten with our own. A cancellation point.
    pub fn sleep(&self, entries: &mut [libc::pollfd], deadline: Option<Instant>) -> Result<()> {
        *entries.first_mut().ok_or(Errno::EINVAL)? = poll::readable(self.waker.eventfd.fd());
        let result = poll::poll(entries, deadline);
        self.waker.is_asleep.disarm();
        if entries.first().is_some_and(|own| own.revents != 0) {
            self.waker.eventfd.clear();
        }
        result.map(drop)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let mut spares = self.pool.0.lock();
        if spares.len() < MAX_SPARES {
            let _ = heap::push(&mut spares, self.waker.clone());
        }
    }
}
