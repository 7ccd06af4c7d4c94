//! One value, passed from one thread to another.

use std::time::Instant;

use abi::{Errno, Result};
use os::heap::Shared;
use os::sync::{Condvar, Mutex};

/// With the value, or the error for a sender that has gone.
type Place<T> = Shared<(Mutex<Option<Result<T>>>, Condvar)>;

pub struct Sender<T>(Place<T>);
pub struct Receiver<T>(Place<T>);

pub fn channel<T>() -> Result<(Sender<T>, Receiver<T>)> {
    let place = Shared::new((Mutex::default(), Condvar::default()))?;
    Ok((Sender(place.clone()), Receiver(place)))
}

impl<T> Sender<T> {
    pub fn send(self, value: T) {
        *self.0.0.lock() = Some(Ok(value));
    }

    pub fn is_awaited(&self) -> bool {
        !self.0.is_only_owner()
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.0.lock().get_or_insert(Err(Errno::ECONNABORTED));
        self.0.1.notify_all();
    }
}

impl<T> Receiver<T> {
    /// ETIMEDOUT if it may still come.
    pub fn receive(&self, deadline: Instant) -> Result<T> {
        let mut place = self.0.0.lock();
        while place.is_none() && Instant::now() < deadline {
            place = self.0.1.wait(place, Some(deadline));
        }
        place.take().unwrap_or(Err(Errno::ETIMEDOUT))
    }
}
