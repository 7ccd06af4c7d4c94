//! Locks and waits. They are bare futexes: nothing is allocated and no table outlives a fork.

mod mutex;
mod notifier;

pub use crate::primitives::MutexGuard as Guard;
pub use mutex::{Condvar, Mutex};
pub use notifier::{Notifier, Ticket};
