//! Who listens for a connection's completions.
//!
//! Normally the reactor does, and passes the news on. That hop is too dear for a busy
//! connection, which therefore turns *hot*: the reactor stops listening, the program's
//! calls poll the CQ, and a call that must sleep *attends* to the channel itself. The reactor
//! only looks in on each tick, and takes the connection back after a tick without a call.

use std::time::{Duration, Instant};

use super::Connection;
use crate::rsocket::readiness::CHANGE;
use crate::rsocket::socket::{Locked, Role};
use os::poll;

/// A connection turns hot after so many calls, each with an event soon after the last.
const BUSY_STREAK: u8 = 8;
const SOON: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Heat {
    is_hot: bool,
    /// The program has sent or received since the reactor last looked.
    pub is_used: bool,
    /// Some of what it sent since then was kept back for merging.
    pub has_merged: bool,
    streak: u8,
    last_event: Option<Instant>,
    attendants: u32,
}

impl Connection {
    /// Whether there are bytes that only a tick may send.
    #[inline]
    pub(super) fn awaits_tick(&self) -> bool {
        self.heat.is_hot && self.machine.waiting() > 0
    }

    /// Polls after arming, or a completion in between would have no event.
    fn arm_and_progress(&mut self) {
        if !self.is_cut() {
            self.link.completions.arm().unwrap_or_else(|error| self.fail_at_once(error));
        }
        self.progress();
    }

    fn take_event(&mut self) {
        self.link.completions.take_event().unwrap_or_else(|error| self.fail_at_once(error));
    }
}

impl Locked<'_> {
    pub(in crate::rsocket) fn is_hot(&self) -> bool {
        matches!(&self.role, Role::Connected(connection) if connection.heat.is_hot && !connection.is_cut())
    }

    /// A set that is polled from outside has nobody who could attend.
    fn can_be_attended(&self) -> bool {
        self.sets().all(|(set, key)| set.can_attend(key))
    }

    /// For the reactor. Returns whether the connection has turned hot.
    pub(in crate::rsocket) fn on_completion_event(&mut self, now: Instant, may_heat: bool) -> bool {
        let Some(connection) = self.connection() else { return false };
        connection.take_event();
        let heat = &mut connection.heat;
        let is_soon = heat.last_event.replace(now).is_some_and(|last| now - last < SOON);
        let is_used = std::mem::take(&mut heat.is_used);
        heat.streak = if is_soon { heat.streak.saturating_add(is_used.into()) } else { 0 };
        let turns_hot = may_heat && heat.streak >= BUSY_STREAK && self.can_be_attended();
        self.set_hot(turns_hot);
        turns_hot
    }

    /// For the reactor. Returns whether the connection stays hot.
    pub(in crate::rsocket) fn on_tick(&mut self) -> bool {
        let is_used = self
            .connection()
            .is_some_and(|it| std::mem::take(&mut it.heat.is_used) && !it.is_cut());
        if !is_used || !self.can_be_attended() {
            self.set_hot(false);
            return false;
        }
        // Taking a completion from under a sleeper would cost a second wake-up.
        if self.connection().is_some_and(|it| it.heat.attendants == 0) {
            self.refresh();
        }
        if self
            .connection()
            .is_some_and(|it| std::mem::take(&mut it.heat.has_merged) || it.awaits_tick())
        {
            self.socket.service.keep_pace();
        }
        self.publish();
        self.sets().for_each(|(set, _)| set.settle());
        true
    }

    fn set_hot(&mut self, is_hot: bool) {
        let socket = self.socket;
        let Some(connection) = self.connection() else { return };
        let changes = std::mem::replace(&mut connection.heat.is_hot, is_hot) != is_hot;
        connection.heat.is_used = is_hot;
        // Cooling asks for what was saved, with an empty write. Not every iWARP device takes one.
        connection.machine.saves_completions = is_hot && !connection.link.is_iwarp;
        if is_hot {
            connection.progress();
        } else {
            connection.arm_and_progress();
            if !connection.is_cut() {
                let watched =
                    socket.service.watch_again(connection.link.completions.fd(), socket.token, 0);
                watched.unwrap_or_else(|error| connection.fail_at_once(error));
            }
        }
        if changes {
            // Those who sleep must now do it in the other way.
            self.news |= CHANGE;
            self.sets().for_each(|(set, key)| set.set_hot(key, is_hot));
        }
    }

    /// Before a sleep: sends what was kept for merging, and arms a hot connection.
    /// Returns the news that this brought.
    pub(in crate::rsocket) fn prepare_to_attend(&mut self) -> u32 {
        self.publish();
        let Some(connection) = self.connection() else { return 0 };
        connection.pump(true);
        if connection.heat.is_hot {
            connection.arm_and_progress();
        }
        if connection.news & CHANGE == 0 { connection.news } else { u32::MAX }
    }

    /// Returns the channel to poll, which is nothing unless the connection is hot.
    pub(in crate::rsocket) fn start_attending(&mut self) -> libc::pollfd {
        let is_hot = self.is_hot();
        poll::readable(self.connection().filter(|_| is_hot).map_or(-1, |connection| {
            connection.heat.attendants += 1;
            connection.link.completions.fd()
        }))
    }

    /// `polled` is what `start_attending` returned, after the poll.
    pub(in crate::rsocket) fn stop_attending(&mut self, polled: &libc::pollfd) {
        let Some(connection) = self.connection().filter(|_| polled.fd >= 0) else { return };
        connection.heat.attendants -= 1;
        if polled.revents != 0 {
            connection.take_event();
            let is_last_listener = connection.heat.is_hot && connection.heat.attendants == 0;
            if is_last_listener { connection.progress() } else { connection.arm_and_progress() }
        }
    }
}
