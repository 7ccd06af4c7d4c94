//! Changing a socket's poll mode, and waiting for the socket in either mode.

use std::os::fd::RawFd;
use std::time::Instant;

use abi::Result;

use super::state::Locked;
use crate::internal::socket::readiness::{Events, WaiterId, Wake};
use crate::internal::socket::stream::PollMode;

pub fn is_caller_polled(locked: &mut Locked<'_>) -> bool {
    locked.connection().is_some_and(|connection| connection.is_caller_polled())
}

/// An epoll set that is only polled from outside has no caller who would poll the CQ.
fn caller_can_poll(locked: &mut Locked<'_>) -> bool {
    locked.watchers().sets().all(|(set, key)| set.can_poll(key))
}

/// For the reactor. Returns whether the caller polls from now on, which needs ticks.
pub fn on_completion_event(locked: &mut Locked<'_>, now: Instant, can_tick: bool) -> bool {
    let Some(connection) = locked.connection() else { return false };
    let hands_over = connection.on_completion_event(now) && can_tick && caller_can_poll(locked);
    set_mode(locked, if hands_over { PollMode::Caller } else { PollMode::Reactor });
    hands_over
}

/// For the reactor. Returns whether the caller goes on polling.
pub fn on_tick(locked: &mut Locked<'_>) -> bool {
    let stays = locked.connection().is_some_and(|it| it.take_use()) && caller_can_poll(locked);
    let Some(connection) = locked.connection().filter(|_| stays) else {
        set_mode(locked, PollMode::Reactor);
        return false;
    };
    connection.on_tick();
    locked.publish();
    for (set, _) in locked.watchers().sets() {
        set.sync_eventfd();
    }
    true
}

fn set_mode(locked: &mut Locked<'_>, mode: PollMode) {
    if locked.connection().is_some_and(|connection| connection.set_poll_mode(mode)) {
        // Those who sleep must now do it in the other way.
        locked.watchers().wake_all();
        for (set, key) in locked.watchers().sets() {
            set.set_caller_polled(key, mode == PollMode::Caller);
        }
    }
}

/// Due before every sleep. It may take in completions, and returns the events that they concern.
///
/// What has happened so far is published, so that it does not wake the new sleeper. A listener can
/// become ready without its lock, so its readiness must be tested after this.
pub fn prepare_to_wait(locked: &mut Locked<'_>) -> Events {
    locked.publish();
    let Some(connection) = locked.connection() else { return Events::empty() };
    connection.prepare_to_wait();
    let pending = *connection.transport_mut().pending_events();
    locked.publish();
    pending
}

/// Returns the channel that a sleeper must watch, after which [`end_cq_wait`] is due.
pub fn begin_cq_wait(locked: &mut Locked<'_>) -> Option<RawFd> {
    locked.connection()?.begin_cq_wait()
}

pub fn end_cq_wait(locked: &mut Locked<'_>, was_readable: bool) {
    if let Some(connection) = locked.connection() {
        connection.end_cq_wait(was_readable);
    }
}

/// A thread or a task that waits for one socket, until [`Self::end`].
pub struct Waiter {
    id: WaiterId,
    channel: Option<RawFd>,
}

impl Waiter {
    /// Call [`prepare_to_wait`] first, under the same lock.
    pub fn begin(locked: &mut Locked<'_>, wake: Wake, interest: Events) -> Result<Self> {
        let id = locked.watchers().add_waiter(wake, interest)?;
        Ok(Self { id, channel: begin_cq_wait(locked) })
    }

    /// As [`Self::begin`] with its preparation, unless an event of `interest` holds.
    pub fn begin_unless_ready(
        mut locked: Locked<'_>,
        wake: Wake,
        interest: Events,
    ) -> Result<Option<Self>> {
        prepare_to_wait(&mut locked);
        if locked.events().concern(interest) {
            return Ok(None);
        }
        Self::begin(&mut locked, wake, interest).map(Some)
    }

    /// While the caller polls, the waiter must also wake when this is readable.
    pub fn channel(&self) -> Option<RawFd> {
        self.channel
    }

    pub fn end(self, mut locked: Locked<'_>, channel_was_readable: bool) {
        let wake = locked.watchers().remove_waiter(self.id);
        if self.channel.is_some() {
            end_cq_wait(&mut locked, channel_was_readable);
        }
        drop(locked);
        drop(wake);
    }
}
