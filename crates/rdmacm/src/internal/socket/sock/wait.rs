//! How a socket call sleeps.
//!
//! On a connection it waits for the completion channel: in `read` if a signal may restart the call,
//! and in `poll` if none may. Otherwise it sleeps on a futex. So the kernel always treats signals
//! exactly as in a socket call.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::log::warning;
use os::{cancel, poll};
use verbs::CompletionChannel;

use super::polling::{self, Waiter};
use super::role::Role;
use super::state::{Locked, Sock};
use crate::internal::socket::readiness::{Events, Sleeper, Spin, Wake, has_passed};
use crate::internal::socket::stream::{Listen, ReadTicket};
use crate::internal::watchdog::{self, SLOW_WAIT, Watch};

/// A futex wait with any time-out is not restarted after a signal.
const VERY_LONG: Duration = Duration::from_secs(1 << 24);

/// Whether one call waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    /// As the socket's mode and its time-outs say.
    AsConfigured,
    No,
    /// Whatever the socket's mode and its time-outs say.
    Until(Instant),
}

impl Blocking {
    #[inline]
    pub(super) fn from_flags(flags: c_int) -> Self {
        if flags & libc::MSG_DONTWAIT != 0 { Self::No } else { Self::AsConfigured }
    }

    #[inline]
    pub(super) fn may_wait(self, locked: &Locked<'_>) -> bool {
        match self {
            Self::AsConfigured => !locked.is_nonblocking(),
            Self::No => false,
            Self::Until(_) => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Receive,
    Send,
}

/// The sleeps of one call.
pub struct Wait {
    side: Side,
    blocking: Blocking,
    /// Fixed at the first sleep, so that a call that never sleeps reads no clock.
    deadline: Option<Option<Instant>>,
    spin: Spin,
    has_progress: bool,
}

impl Wait {
    #[inline]
    pub fn new(side: Side, blocking: Blocking) -> Self {
        let deadline = if let Blocking::Until(time) = blocking { Some(Some(time)) } else { None };
        Self { side, blocking, deadline, spin: Spin::default(), has_progress: false }
    }

    /// For a wait that the transport's own time-outs bound.
    pub fn without_limit(side: Side) -> Self {
        Self { deadline: Some(None), ..Self::new(side, Blocking::AsConfigured) }
    }

    /// Once some bytes have moved, any signal ends the call so that it can report them.
    #[inline]
    pub fn set_progress(&mut self, has_progress: bool) {
        self.has_progress = has_progress;
    }

    /// Returns when the socket is worth another look. If the call may wait no longer it fails with
    /// EAGAIN, or at a deadline of its own with ETIMEDOUT. A cancellation point.
    pub fn sleep<'a>(&mut self, mut locked: Locked<'a>) -> Result<Locked<'a>> {
        if self.deadline.is_none() && !self.blocking.may_wait(&locked) {
            return Err(Errno::EAGAIN);
        }
        let (sock, options) = (locked.sock(), locked.options());
        let (timeout, queue, interest) = match self.side {
            Side::Receive => (options.receive_timeout, &sock.queues().readers, Events::IN),
            Side::Send => (options.send_timeout, &sock.queues().writers, Events::OUT),
        };
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now().checked_add(timeout?));
        if has_passed(deadline) {
            let is_own = matches!(self.blocking, Blocking::Until(_));
            return Err(if is_own { Errno::ETIMEDOUT } else { Errno::EAGAIN });
        }
        let can_poll = matches!(locked.role(), Role::Connected(_) | Role::Datagram(_));
        if can_poll && self.spin.goes_on(sock.runtime().config.polling_time) {
            drop(locked);
            return Ok(sock.lock());
        }
        if polling::finds_news(&mut locked, interest)
            || locked.listener().is_some_and(|listener| listener.is_ready())
        {
            return Ok(locked);
        }

        let (watch, may_restart) =
            (self.warn_if_slow(&mut locked), deadline.is_none() && !self.has_progress);
        if may_restart
            && let Some((channel, ticket)) = locked.connection().and_then(|it| it.begin_read())
        {
            drop(locked);
            let read = Read { sock, channel, ticket: Some(ticket), _watch: watch };
            return cancel::owning(read, Read::run);
        }
        if locked.connection().is_some() {
            locked.publish();
        }
        if !may_restart
            && locked.connection().is_some()
            && let Ok(sleeper) = sock.runtime().wakers.sleeper()
            && let wake = Wake::Thread(sleeper.waker())
            && let Ok(waiter) = Waiter::begin(&mut locked, wake, interest, Listen::Always)
        {
            drop(locked);
            let poll = Poll { sock, waiter: Some(waiter), sleeper, _watch: watch };
            return cancel::owning(poll, |poll| poll.run(deadline));
        }
        let ticket = queue.listen();
        drop(locked);
        let deadline = deadline.or_else(|| self.has_progress.then(|| Instant::now() + VERY_LONG));
        match cancel::owning(watch, |_| queue.wait(ticket, deadline)) {
            Ok(()) | Err(Errno::ETIMEDOUT) => Ok(sock.lock()),
            Err(error) => Err(error),
        }
    }

    /// A listener's waits are its work, and the core warns of a slow connect.
    #[inline]
    fn warn_if_slow(&self, locked: &mut Locked<'_>) -> Option<Watch> {
        let transport = locked.transport()?;
        watchdog::if_slow(|| {
            let what = match self.side {
                Side::Receive if transport.meter().awaits_reply() => {
                    "a receive has waited for a reply"
                }
                Side::Receive => "a receive has waited for the peer to send",
                Side::Send if transport.machine().peer_room() > 0 => {
                    "a send has waited for an ack from the peer's adapter"
                }
                Side::Send => "a send has waited for the peer's reader",
            };
            let names = transport.id().names();
            move || {
                warning!("{names}: for {SLOW_WAIT:?} {what}; see \"rdmacm ss\" on the peer's host")
            }
        })
    }
}

/// A sleep in `read` on the completion channel. Dropping it ends one that was cancelled.
struct Read<'a> {
    sock: &'a Sock,
    channel: CompletionChannel,
    ticket: Option<ReadTicket>,
    _watch: Option<Watch>,
}

impl<'a> Read<'a> {
    #[inline]
    fn run(&mut self) -> Result<Locked<'a>> {
        let seen = self.channel.await_event();
        let locked = self.end(seen == Ok(true));
        seen.map(|_| locked)
    }

    #[inline]
    fn end(&mut self, has_seen_event: bool) -> Locked<'a> {
        let mut locked = self.sock.lock();
        if let Some(ticket) = self.ticket.take() {
            polling::end_read(&mut locked, ticket, has_seen_event);
        }
        locked
    }
}

impl Drop for Read<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.end(false);
        }
    }
}

/// A sleep in `poll`, likewise.
struct Poll<'a> {
    sock: &'a Sock,
    waiter: Option<Waiter>,
    sleeper: Sleeper,
    _watch: Option<Watch>,
}

impl<'a> Poll<'a> {
    fn run(&mut self, deadline: Option<Instant>) -> Result<Locked<'a>> {
        let channel = self.waiter.as_ref().and_then(Waiter::channel);
        let mut entries = [poll::readable(channel.unwrap_or(-1)); 2];
        let slept = self.sleeper.sleep(&mut entries, deadline);
        let locked = self.end(entries[1].revents != 0);
        slept.map(|()| locked)
    }

    fn end(&mut self, was_readable: bool) -> Locked<'a> {
        let mut locked = self.sock.lock();
        self.waiter.take().map(|waiter| waiter.leave(&mut locked, was_readable));
        locked
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        if self.waiter.is_some() {
            self.end(false);
        }
    }
}
