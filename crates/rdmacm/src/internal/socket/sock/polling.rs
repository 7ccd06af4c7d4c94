//! Waiting for a socket, and what follows a completion event or a tick.

use std::os::fd::RawFd;

use abi::Result;

use super::state::Locked;
use crate::internal::socket::readiness::{Events, WaiterId, Wake};
use crate::internal::socket::stream::{Listen, ReadTicket};

pub fn is_busy(locked: &mut Locked<'_>) -> bool {
    locked.connection().is_some_and(|connection| connection.is_busy())
}

/// An epoll set that is only polled from outside has no caller who would poll the CQ.
fn may_be_busy(locked: &mut Locked<'_>) -> bool {
    locked.watchers().sets().all(|(set, key)| set.can_poll(key))
}

/// For the reactor or an epoll set, which found the completion channel readable.
pub fn on_readable(locked: &mut Locked<'_>) {
    if let Some(connection) = locked.connection() {
        connection.on_readable();
        after_event(locked);
    }
}

#[inline]
fn after_event(locked: &mut Locked<'_>) {
    if locked.connection().is_some_and(|connection| connection.wants_ticks())
        && may_be_busy(locked)
        && locked.sock().handle().start_ticks().is_ok()
    {
        set_busy(locked, true);
    }
}

/// For the reactor. Returns whether the connection stays busy.
pub fn on_tick(locked: &mut Locked<'_>) -> bool {
    let has_idle_set = locked.watchers().sets().any(|(set, _)| !set.is_waited_in());
    if !(may_be_busy(locked) && locked.connection().is_some_and(|it| it.on_tick(has_idle_set))) {
        set_busy(locked, false);
        return false;
    }
    locked.publish();
    for (set, _) in locked.watchers().sets() {
        set.sync_eventfd();
    }
    true
}

fn set_busy(locked: &mut Locked<'_>, is_busy: bool) {
    let Some(connection) = locked.connection() else { return };
    connection.set_busy(is_busy);
    locked.follow_deadline();
    // Those who listen only while it is busy must now sleep in the other way.
    locked.watchers().wake_all();
    for (set, key) in locked.watchers().sets() {
        set.set_caller_polled(key, is_busy);
    }
}

/// Due before every sleep. It may take in completions.
///
/// What has happened so far is published, so that it does not wake the new sleeper. A listener can
/// become ready without its lock, so its readiness must be tested after this.
#[inline]
pub fn prepare_to_wait(locked: &mut Locked<'_>) {
    if let Some(connection) = locked.connection() {
        connection.prepare_to_wait();
    }
    locked.publish();
}

/// As [`prepare_to_wait`], for a call that has just looked at the socket. Returns whether something
/// of `interest` has happened since. Nothing new is published, as the call may undo it.
#[inline]
pub fn finds_news(locked: &mut Locked<'_>, interest: Events) -> bool {
    if locked.transport().is_none_or(|transport| !transport.pending_events().is_empty()) {
        locked.publish_if_watched();
    }
    let Some(connection) = locked.connection() else { return false };
    connection.prepare_to_wait();
    connection.transport_mut().pending_events().concern(interest)
}

#[inline]
pub fn end_poll(locked: &mut Locked<'_>, listen: Listen, was_readable: bool) {
    if let Some(connection) = locked.connection() {
        connection.end_poll(listen, was_readable);
    }
    if was_readable {
        after_event(locked);
    }
}

#[inline]
pub fn end_read(locked: &mut Locked<'_>, ticket: ReadTicket, has_seen_event: bool) {
    if locked.connection().is_some_and(|connection| connection.end_read(ticket, has_seen_event)) {
        locked.watchers().wake_all();
    }
    after_event(locked);
}

/// A thread or a task that waits for one socket, until [`Self::end`].
pub struct Waiter {
    id: WaiterId,
    /// If the connection counts it.
    listen: Option<Listen>,
    channel: Option<RawFd>,
}

impl Waiter {
    /// Prepare and publish first, under the same lock.
    pub fn begin(
        locked: &mut Locked<'_>,
        wake: Wake,
        interest: Events,
        listen: Listen,
    ) -> Result<Self> {
        let id = locked.watchers().add_waiter(wake, interest)?;
        let poll = locked.connection().and_then(|connection| connection.begin_poll(listen));
        Ok(Self { id, listen: poll.map(|_| listen), channel: poll.flatten() })
    }

    /// As [`Self::begin`] with its preparation, unless an event of `interest` holds.
    pub fn begin_unless_ready(
        mut locked: Locked<'_>,
        wake: Wake,
        interest: Events,
        listen: Listen,
    ) -> Result<Option<Self>> {
        prepare_to_wait(&mut locked);
        if locked.events().concern(interest) {
            return Ok(None);
        }
        Self::begin(&mut locked, wake, interest, listen).map(Some)
    }

    /// The waiter must also wake when this is readable.
    pub fn channel(&self) -> Option<RawFd> {
        self.channel
    }

    /// Dropping a task's waker can run any code, so the caller does it after the socket's lock.
    pub fn leave(self, locked: &mut Locked<'_>, channel_was_readable: bool) -> Option<Wake> {
        let wake = locked.watchers().remove_waiter(self.id);
        if let Some(listen) = self.listen {
            end_poll(locked, listen, channel_was_readable);
        }
        wake
    }

    pub fn end(self, mut locked: Locked<'_>, channel_was_readable: bool) {
        let wake = self.leave(&mut locked, channel_was_readable);
        drop(locked);
        drop(wake);
    }
}
