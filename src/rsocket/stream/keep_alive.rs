//! `SO_KEEPALIVE`.
//!
//! An adapter fails an unanswered probe like any write. Soft-RoCE retries it for ever, so the
//! time is watched here as well.

use std::time::{Duration, Instant};

use crate::abi::Errno;
use crate::rsocket::socket::{Locked, Role};
use crate::sys::log::warning;

#[derive(Clone, Copy, PartialEq)]
pub struct KeepAlive {
    /// Between probes.
    pub interval: Duration,
    /// How long a probe may go unanswered.
    pub patience: Duration,
}

impl Locked<'_> {
    pub(in crate::rsocket) fn schedule_keep_alive(&mut self) {
        if let Role::Connected(connection) = &self.role {
            let setting = self.options.keep_alive.filter(|_| !connection.peer_has_closed());
            self.set_timer(setting.map(|setting| Instant::now() + setting.interval));
        }
    }

    pub(in crate::rsocket) fn keep_alive(&mut self) {
        let (now, setting) = (Instant::now(), self.options.keep_alive);
        if let (Role::Connected(connection), Some(setting)) = (&mut self.role, setting)
            && !connection.peer_has_closed()
            && connection.listener.is_none()
        {
            connection.progress();
            match connection.unanswered_since.map(|since| since + setting.patience) {
                Some(limit) if now < limit => return self.set_timer(Some(limit)),
                Some(_) => {
                    let id = &*connection.link.id;
                    warning!("{id}: keep-alive had no answer; check the peer and the network");
                    connection.abort(Errno::ETIMEDOUT);
                }
                None => {
                    connection.unanswered_since = Some(now);
                    // Without room for a probe, the work that is stuck serves as one.
                    connection.machine.probe().inspect(|&probe| connection.post(probe));
                }
            }
        }
        self.schedule_keep_alive();
    }
}
