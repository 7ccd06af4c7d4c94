//! The end of the process. A kernel would go on sending for it, and then end each stream.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::state::Sock;
use super::{close, open};

/// How long all connections together may take.
const EXIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one may take when only its end is undelivered. Nothing can finish after the exit.
const EXIT_END_TIMEOUT: Duration = Duration::from_secs(2);
/// A signal handler may have called `exit` over the holder of a socket's lock.
const EXIT_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

pub fn is_on_this_thread() -> bool {
    IS_EXITING.get()
}

/// Ends every stream as a close would, and waits for that to arrive. Afterwards this thread's
/// transfers fail, and those of other threads wait for ever.
pub fn end_streams() {
    let Some(runtime) = open::existing_runtime() else { return };
    IS_EXITING.set(true);
    runtime.streams.begin_exit();
    let deadline = Instant::now() + EXIT_FLUSH_TIMEOUT;
    let Some(mut sockets) = runtime.sockets.all(deadline) else { return };
    sockets.retain(|sock| end_stream(sock, deadline));

    let began = Instant::now();
    for sock in sockets {
        let mut locked = sock.lock();
        locked.refresh();
        let has_data = close::has_undelivered(&mut locked);
        close::await_host(
            locked,
            began,
            if has_data { EXIT_FLUSH_TIMEOUT } else { EXIT_END_TIMEOUT },
        );
    }
}

/// Returns whether there is anything to wait for.
fn end_stream(sock: &Sock, deadline: Instant) -> bool {
    let locked = sock.lock_until(deadline.min(Instant::now() + EXIT_LOCK_TIMEOUT));
    let Some(mut locked) = locked.filter(|locked| !locked.awaits_accept()) else { return false };
    let (is_closed, aborts) = (locked.is_closed(), close::aborts(&locked));
    let Some(transport) = locked.transport() else { return false };
    if !is_closed {
        transport.close(aborts);
    }
    true
}
