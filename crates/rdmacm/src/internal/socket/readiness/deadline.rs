//! How long a call waits.

use std::ffi::c_int;
use std::time::{Duration, Instant};

/// A negative time-out is none.
pub fn deadline_after(timeout_ms: c_int) -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(timeout_ms.try_into().ok()?))
}

pub fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Lets a call poll for a short while before it sleeps, which costs less when the answer is near.
#[derive(Default)]
pub struct Spin(Option<Instant>);

impl Spin {
    pub fn goes_on(&mut self, limit: Duration) -> bool {
        if limit.is_zero() {
            return false;
        }
        let now = Instant::now();
        now - *self.0.get_or_insert(now) < limit
    }
}
