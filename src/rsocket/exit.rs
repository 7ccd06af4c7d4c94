//! The end of the process. A kernel would go on sending for it, and then end each stream.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::service::Service;

/// How long all connections together may take.
const LIMIT: Duration = Duration::from_secs(5);

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_this_thread() -> bool {
    IS_EXITING.get()
}

/// Whether [`end_streams`] is to be called after the destructors.
pub fn is_due() -> bool {
    Service::existing().is_some() && !IS_DEFERRED.load(Ordering::Relaxed)
}

/// The caller will call [`end_streams`] itself.
pub fn defer() {
    IS_DEFERRED.store(true, Ordering::Relaxed);
}

/// Ends every stream as a close would, and waits for that to arrive.
pub fn end_streams() {
    let Some(service) = Service::existing() else { return };
    IS_EXITING.set(true);
    service.is_exiting.store(true, Ordering::Relaxed);
    let began = Instant::now();
    let mut sockets = service.all_sockets(began + LIMIT);
    sockets.retain(|socket| socket.start_exiting(began + LIMIT));
    let began = Instant::now();
    for socket in sockets {
        socket.await_delivery_at_exit(began, LIMIT);
    }
}
