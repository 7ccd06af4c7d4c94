//! Closing a socket without losing what it has accepted.
//!
//! No kernel sends on for us once the process is gone, so `rclose` waits for delivery. That needs
//! only the network, never the peer's program. If it takes long, the service finishes.

use std::time::{Duration, Instant};

use crate::rsocket::readiness::CHANGE;
use crate::rsocket::socket::{Locked, Socket};
use crate::rsocket::wait::{Side, Wait};
use abi::Errno;
use os::cancel;

/// How long `rclose` waits when only the end is undelivered, or the socket is non-blocking.
const BRIEF: Duration = Duration::from_millis(250);
/// How long it waits for data, unless `SO_LINGER` says.
const PATIENT: Duration = Duration::from_secs(5);
/// How long an exit waits when only the end is undelivered. Nothing can finish after it.
const BRIEF_AT_EXIT: Duration = Duration::from_secs(2);
/// How long a closed connection may live on in all.
const ORPHAN_LIFE: Duration = Duration::from_secs(60);

impl Socket {
    /// A cancellation point, after which the socket is closed all the same.
    pub fn close(&self) {
        let mut locked = self.lock();
        let (linger, port) = (locked.options.linger, locked.take_port());
        let mappings = locked.connection().map(|it| std::mem::take(&mut it.mappings));
        locked.start_closing(linger == Some(Duration::ZERO));
        let waits_for_data = !locked.nonblocking
            && locked.connection().is_some_and(|it| it.machine.undelivered() > 0);
        drop(locked);
        self.release_port(port);

        // The program may free its mapped buffers as soon as we return.
        cancel::owning(mappings, |_| match linger.filter(|linger| !linger.is_zero()) {
            Some(linger) if waits_for_data => {
                self.await_delivery(self.lock(), Instant::now() + linger);
            }
            _ => {
                let limit = if waits_for_data { PATIENT } else { BRIEF };
                self.await_host(self.lock(), Instant::now(), limit);
            }
        });
    }

    /// Returns whether there is anything to wait for.
    pub(in crate::rsocket) fn start_exiting(&self, deadline: Instant) -> bool {
        // A signal handler may have called `exit` over the lock's holder.
        let Some(mut locked) = self.lock_until(deadline.min(Instant::now() + BRIEF_AT_EXIT / 2))
        else {
            return false;
        };
        let (is_held, aborts) =
            (locked.fd.is_some(), locked.options.linger == Some(Duration::ZERO));
        let is_closed = locked.is_closed;
        let Some(connection) = locked.connection().filter(|_| is_held || is_closed) else {
            return false;
        };
        if is_held {
            connection.close(aborts);
        }
        true
    }

    pub(in crate::rsocket) fn await_delivery_at_exit(&self, began: Instant, limit: Duration) {
        let mut locked = self.lock();
        locked.refresh();
        let has_data = locked.connection().is_some_and(|it| it.machine.undelivered() > 0);
        self.await_host(locked, began, if has_data { limit } else { BRIEF_AT_EXIT });
    }

    /// Waits for `limit`, less what the closes just before have waited for the same host in vain.
    fn await_host<'a>(&'a self, mut locked: Locked<'a>, began: Instant, limit: Duration) {
        let Some(connection) = locked.connection() else { return };
        let left = connection.host.start_waiting(limit, Instant::now());
        if !self.await_delivery(locked, began + left)
            && let Some(connection) = self.lock().connection()
        {
            connection.host.give_up(limit, Instant::now());
        }
    }

    /// False if the time runs out.
    fn await_delivery<'a>(&'a self, mut locked: Locked<'a>, deadline: Instant) -> bool {
        let mut wait = Wait::until(Side::Send, deadline);
        loop {
            locked.refresh();
            if locked.connection().is_none_or(|connection| connection.is_done_sending()) {
                return true;
            }
            if wait.sleep(locked) == Err(Errno::EAGAIN) {
                return false;
            }
            locked = self.lock();
        }
    }
}

impl Locked<'_> {
    /// The peer sees a reset if `aborts`, or if data is left unread.
    pub(super) fn start_closing(&mut self, aborts: bool) {
        self.leave_sets();
        self.is_closed = true;
        self.fd = None;
        self.news |= CHANGE;
        let Some(connection) = self.connection() else { return self.finish() };
        connection.close(aborts);
        let deadline = Instant::now() + ORPHAN_LIFE;
        connection.orphan_deadline = Some(deadline);
        self.set_timer(Some(deadline));
    }

    /// Closes a socket whose descriptor is already another's.
    pub(in crate::rsocket) fn abandon(&mut self) {
        self.fd.take().map(|fd| os::fd::Fd::from(fd).into_raw());
        self.start_closing(false);
    }

    #[cold]
    pub(in crate::rsocket) fn finish_if_delivered(&mut self) {
        if self.connection().is_some_and(|connection| connection.is_done_sending()) {
            self.finish();
        }
    }
}
