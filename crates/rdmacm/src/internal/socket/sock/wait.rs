//! How a socket call sleeps.
//!
//! Normally it sleeps on a futex and the reactor wakes it; the kernel then treats signals exactly
//! as in a socket call. While the caller polls, it waits for the completion channel itself.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::log::warning;
use os::{cancel, poll, signal};

use super::polling::{self, Waiter};
use super::role::Role;
use super::state::{Locked, Sock};
use crate::internal::socket::readiness::{Events, Sleeper, Spin, Wake, has_passed};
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
    pub fn sleep(&mut self, mut locked: Locked<'_>) -> Result<()> {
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
            return Ok(());
        }

        if polling::prepare_to_wait(&mut locked).concern(interest)
            || locked.listener().is_some_and(|listener| listener.is_ready())
        {
            return Ok(());
        }
        if polling::is_caller_polled(&mut locked)
            && let Ok(sleeper) = sock.runtime().wakers.sleeper()
            && let Ok(waiter) = Waiter::begin(&mut locked, Wake::Thread(sleeper.waker()), interest)
        {
            drop(locked);
            return match wait_on_cq(sock, sleeper, waiter, deadline) {
                // `poll` never restarts, and does not say which signal came.
                Err(Errno::EINTR)
                    if deadline.is_none() && !self.has_progress && signal::handlers_restart() =>
                {
                    Ok(())
                }
                result => result,
            };
        }
        let (ticket, watch) = (queue.listen(), self.warn_if_slow(&mut locked));
        drop(locked);
        let deadline = deadline.or_else(|| self.has_progress.then(|| Instant::now() + VERY_LONG));
        match cancel::owning(watch, |_| queue.wait(ticket, deadline)) {
            Err(Errno::ETIMEDOUT) => Ok(()),
            result => result,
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

fn wait_on_cq(
    sock: &Sock,
    sleeper: Sleeper,
    waiter: Waiter,
    deadline: Option<Instant>,
) -> Result<()> {
    struct CqWait<'a> {
        sock: &'a Sock,
        sleeper: Sleeper,
        waiter: Option<Waiter>,
        /// The sleeper's own, and the channel.
        entries: [libc::pollfd; 2],
    }

    impl Drop for CqWait<'_> {
        fn drop(&mut self) {
            if let Some(waiter) = self.waiter.take() {
                waiter.end(self.sock.lock(), self.entries[1].revents != 0);
            }
        }
    }

    let entries = [poll::readable(waiter.channel().unwrap_or(-1)); 2];
    let wait = CqWait { sock, sleeper, waiter: Some(waiter), entries };
    cancel::owning(wait, |wait| wait.sleeper.sleep(&mut wait.entries, deadline))
}
