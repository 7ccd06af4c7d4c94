//! Delivers what is still unsent when the process exits, as the kernel does for TCP.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::internal::socket;

/// Not a `Once`, which a child would wait on for ever if the fork came in the middle.
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
/// Threads that open their first sockets together may each have registered the hook.
static HAS_RUN: AtomicBool = AtomicBool::new(false);

pub fn register_hook() {
    if !IS_REGISTERED.load(Ordering::Acquire) {
        os::exit::at_exit(hook);
        IS_REGISTERED.store(true, Ordering::Release);
    }
}

extern "C" fn hook() {
    if !HAS_RUN.swap(true, Ordering::Relaxed) {
        socket::end_streams();
    }
}
