//! The one thread that meets peers, makes and destroys links, and minds connections while the
//! program does not. It runs only while some connection needs it.

mod event_loop;

mod job;

mod meeting;
mod turns;

mod inbox;

use crate::reason::Reason;
use crate::sys::signals::Critical;

pub use inbox::{dismiss, forget_parents, retire};

/// Has the worker look at a connection's request. It is started if need be.
pub fn submit(critical: &Critical, key: u32) -> Result<(), Reason> {
    inbox::push(critical, key, event_loop::run)
}

/// Starts the worker now, and keeps it while it has no work.
pub fn reserve(critical: &Critical) {
    inbox::reserve(critical, event_loop::run);
}
