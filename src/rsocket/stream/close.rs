//! Closing a socket without losing what it has accepted.
//!
//! No kernel sends on for us once the process is gone, so `rclose` waits for delivery. That needs
//! only the network, never the peer's program. If it takes long, the service thread finishes.

use std::time::{Duration, Instant};

use super::Connection;
use crate::abi::Errno;
use crate::proto::stream::wire::Ending;
use crate::rsocket::readiness::CHANGE;
use crate::rsocket::socket::{Locked, Role, Socket};
use crate::rsocket::wait::{Side, Wait};

/// How long `rclose` waits when only the end is undelivered, or the socket is non-blocking.
const BRIEF: Duration = Duration::from_millis(250);
/// How long it waits for data, unless `SO_LINGER` says.
const PATIENT: Duration = Duration::from_secs(5);
/// How long a closed connection may live on in all.
const ORPHAN_LIFE: Duration = Duration::from_secs(60);

impl Socket {
    /// A cancellation point, after which the socket is closed all the same.
    pub fn close(&self) {
        let mut locked = self.lock();
        let linger = locked.options.linger;
        locked.start_closing(linger == Some(Duration::ZERO));
        let Role::Connected(connection) = &locked.role else { return };
        let has_data = connection.machine.undelivered() > 0 && !locked.nonblocking;
        let patience = if has_data { linger.unwrap_or(PATIENT).max(BRIEF) } else { BRIEF };
        self.wait_while(locked, Instant::now() + patience, |_| true);
    }

    /// For a process that is exiting with this socket open, or still closing.
    pub(in crate::rsocket) fn finish_sending(&self, deadline: Instant) {
        // A signal handler may have called `exit` over the lock's holder.
        let Some(mut locked) = self.lock_until(deadline.min(Instant::now() + BRIEF)) else {
            return;
        };
        if let Role::Connected(connection) = &mut locked.role {
            connection.machine.saves_completions = false;
            connection.pump(true);
        }
        self.wait_while(locked, deadline, |it| {
            it.machine.undelivered() > 0 && !it.peer_has_closed()
        });
    }

    fn wait_while<'a>(
        &'a self,
        mut locked: Locked<'a>,
        deadline: Instant,
        goes_on: impl Fn(&Connection) -> bool,
    ) {
        let mut wait = Wait::until(Side::Send, deadline);
        loop {
            locked.refresh();
            if locked.is_closed {
                locked.finish_if_delivered();
            }
            let is_busy =
                matches!(&locked.role, Role::Connected(connection) if goes_on(connection));
            if !is_busy || wait.sleep(locked) == Err(Errno::EAGAIN) {
                return;
            }
            locked = self.lock();
        }
    }
}

impl Locked<'_> {
    /// The peer sees a reset if `aborts`, or if data is left unread.
    pub(super) fn start_closing(&mut self, aborts: bool) {
        self.leave_sets();
        (self.is_closed, self.fd) = (true, None);
        self.news |= CHANGE;
        match &mut self.role {
            Role::Connected(connection) if connection.listener.is_none() => {
                connection.progress();
                let resets = aborts || connection.machine.unread_count() > 0;
                connection.machine.end(if resets { Ending::Reset } else { Ending::Disconnect });
                connection.progress();
                self.finish_if_delivered();
                if matches!(self.role, Role::Connected(_)) {
                    self.set_timer(Some(Instant::now() + ORPHAN_LIFE));
                }
            }
            _ => self.finish(),
        }
    }

    /// Closes a socket whose descriptor is already another's.
    pub(in crate::rsocket) fn abandon(&mut self) {
        self.fd.take().map(|fd| fd.into_raw());
        self.start_closing(false);
    }

    #[cold]
    pub(in crate::rsocket) fn finish_if_delivered(&mut self) {
        let Role::Connected(connection) = &mut self.role else { return };
        // On iWARP a completion only says that TCP has the bytes. Its close says that they arrived.
        if connection.link.is_iwarp && connection.machine.is_drained() {
            connection.hang_up();
        }
        if connection.peer_has_closed()
            || (connection.machine.is_drained() && !connection.link.is_iwarp)
        {
            self.finish();
        }
    }
}
