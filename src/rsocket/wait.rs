//! How a socket call sleeps.
//!
//! Normally it sleeps on a futex and the reactor wakes it; the kernel then treats signals
//! exactly as in a socket call. On a hot socket it waits for the completion channel itself.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::readiness;
use super::service::Service;
use super::socket::{Locked, Role, Socket};
use abi::{Errno, Result};
use os::heap::{self, Shared};
use os::poll::{self, EventFd};
use os::{cancel, thread};

const MAX_SPARE_WAKERS: usize = 16;

/// Ends the sleep of one thread that is in the kernel's `poll`.
pub struct Waker {
    bell: EventFd,
    is_asleep: AtomicBool,
}

impl Waker {
    pub fn new() -> Result<Shared<Self>> {
        Shared::new(Self { bell: EventFd::new()?, is_asleep: AtomicBool::new(false) })
    }

    pub fn wake(&self) {
        if self.is_asleep.swap(false, Ordering::AcqRel) {
            self.bell.set();
        }
    }
}

/// A [`Waker`] that is borrowed from the service's spares.
pub struct Sleeper {
    pub waker: Shared<Waker>,
    service: &'static Service,
}

impl Sleeper {
    /// It counts as asleep at once, so that nothing is missed before [`Self::sleep`].
    pub fn new(service: &'static Service) -> Result<Self> {
        let spare = service.spare_wakers.lock().pop();
        let waker = spare.map_or_else(Waker::new, Ok)?;
        waker.is_asleep.store(true, Ordering::Release);
        Ok(Self { waker, service })
    }

    /// Polls `entries`, whose first is overwritten with our own. A cancellation point.
    pub fn sleep(&self, entries: &mut [libc::pollfd], deadline: Option<Instant>) -> Result<()> {
        *entries.first_mut().ok_or(Errno::EINVAL)? = poll::readable(self.waker.bell.fd());
        let result = poll::poll(entries, deadline);
        self.waker.is_asleep.store(false, Ordering::Release);
        if entries.first().is_some_and(|own| own.revents != 0) {
            self.waker.bell.clear();
        }
        result.map(drop)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let mut spares = self.service.spare_wakers.lock();
        if spares.len() < MAX_SPARE_WAKERS {
            let _ = heap::push(&mut spares, self.waker.clone());
        }
    }
}

/// Lets a call poll for a short while before it sleeps, which costs less when the answer is near.
#[derive(Default)]
pub struct Spin(Option<Instant>);

impl Spin {
    pub fn goes_on(&mut self, limit: Duration) -> bool {
        if limit.is_zero() {
            return false;
        }
        let now = Instant::now();
        now - *self.0.get_or_insert(now) < limit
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
    dont_wait: bool,
    /// Fixed at the first sleep, so that a call that never sleeps reads no clock.
    deadline: Option<Option<Instant>>,
    spin: Spin,
    /// Once some bytes have moved, any signal ends the call so that it can report them.
    pub has_progress: bool,
}

impl Wait {
    /// Follows the socket's blocking mode and time-out.
    pub fn new(side: Side, flags: c_int) -> Self {
        Self {
            side,
            dont_wait: flags & libc::MSG_DONTWAIT != 0,
            deadline: None,
            spin: Spin::default(),
            has_progress: false,
        }
    }

    /// Ignores them.
    pub fn until(side: Side, deadline: Instant) -> Self {
        Self { deadline: Some(Some(deadline)), ..Self::new(side, 0) }
    }

    /// Ignores them, for a wait that the transport's own time-outs bound.
    pub fn without_limit(side: Side) -> Self {
        Self { deadline: Some(None), ..Self::new(side, 0) }
    }

    /// Returns when the socket is worth another look; EAGAIN if the call may wait no longer.
    /// A cancellation point.
    pub fn sleep(&mut self, mut locked: Locked<'_>) -> Result<()> {
        if self.deadline.is_none() && (self.dont_wait || locked.nonblocking) {
            return Err(Errno::EAGAIN);
        }
        let socket = locked.socket;
        let (timeout, notifier, interest) = match self.side {
            Side::Receive => (locked.options.receive_timeout, &socket.readers, readiness::IN),
            Side::Send => (locked.options.send_timeout, &socket.writers, readiness::OUT),
        };
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now().checked_add(timeout?));
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Errno::EAGAIN);
        }
        let can_poll = matches!(locked.role, Role::Connected(_) | Role::Datagram(_));
        if can_poll && self.spin.goes_on(socket.service.config.polling_time) {
            return Ok(());
        }

        if locked.prepare_to_attend() & interest != 0 {
            return Ok(());
        }
        // What is news to others so far is not to this call.
        locked.publish();
        if locked.is_hot()
            && let Ok(sleeper) = Sleeper::new(socket.service)
            && let Ok(channel) = locked.add_waker(&sleeper.waker, interest)
        {
            drop(locked);
            return match attend(socket, sleeper, channel, deadline) {
                // `poll` never restarts, and does not say which signal came.
                Err(Errno::EINTR)
                    if deadline.is_none() && !self.has_progress && thread::handlers_restart() =>
                {
                    Ok(())
                }
                result => result,
            };
        }
        let ticket = notifier.listen();
        drop(locked);
        let some_day = || self.has_progress.then(|| Instant::now() + Duration::from_secs(1 << 24));
        match notifier.wait(ticket, deadline.or_else(some_day)) {
            Err(Errno::ETIMEDOUT) => Ok(()),
            result => result,
        }
    }
}

fn attend(
    socket: &Socket,
    sleeper: Sleeper,
    channel: libc::pollfd,
    deadline: Option<Instant>,
) -> Result<()> {
    struct Attendance<'a> {
        socket: &'a Socket,
        sleeper: Sleeper,
        entries: [libc::pollfd; 2],
    }

    impl Drop for Attendance<'_> {
        fn drop(&mut self) {
            self.socket.lock().remove_waker(&self.sleeper.waker, &self.entries[1]);
        }
    }

    let attendance = Attendance { socket, sleeper, entries: [channel; 2] };
    cancel::owning(attendance, |it| it.sleeper.sleep(&mut it.entries, deadline))
}
