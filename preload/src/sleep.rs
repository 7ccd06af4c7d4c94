//! How a thread sleeps for connections that are not simply on TCP.

use std::time::{Duration, Instant};

use abi::{Errno, Result};
use libc::{pollfd, sigset_t};
use os::cancel;

use crate::completions::{self, Demand, Listener, MAX_DEVICES};
use crate::connection::{Connection, Locked, deliver_completions};
use crate::sys::signals::Critical;
use crate::sys::wait::{self, NO_ENTRY, time_until};
use crate::wakers::Waker;

/// How many entries [`poll`] needs at the end of its list.
pub const OWN_ENTRIES: usize = 1 + MAX_DEVICES;
/// How long a call listens for completions itself. Its signals wait meanwhile.
const LISTEN_TIME: Duration = Duration::from_millis(10);
/// A thread without a waker looks so often.
const NAP: Duration = Duration::from_millis(1);
/// A futex wait with any time-out is not restarted after a signal.
const VERY_LONG: Duration = Duration::from_secs(1 << 24);

/// Polls all but the last [`OWN_ENTRIES`] of `list`, until `waker` is woken or a completion comes.
/// With a mask it is a cancellation point. Returns how many of those entries are ready.
#[inline]
pub fn poll(
    critical: &Critical,
    list: &mut [pollfd],
    waker: Option<&Waker>,
    timeout: Option<Duration>,
    mask: Option<&sigset_t>,
) -> Result<usize> {
    let theirs = list.len() - OWN_ENTRIES;
    let Some([own, channels @ ..]) = list.get_mut(theirs..) else { return Err(Errno::EINVAL) };
    *own = pollfd { fd: waker.map_or(-1, Waker::fd), events: libc::POLLIN, revents: 0 };
    let (role, count) = match timeout {
        Some(Duration::ZERO) => ((None, None), completions::entries(critical, channels)),
        _ => match Listener::begin(critical, channels) {
            Some((listener, count)) => ((Some(listener), None), count),
            None => ((None, Some(Demand::new(critical))), 0),
        },
    };
    let timeout =
        if waker.is_some() { timeout } else { Some(timeout.map_or(NAP, |it| it.min(NAP))) };
    let list = list.split_at_mut(theirs + 1 + count).0;
    let result = cancel::owning(role, |_| match mask {
        Some(_) => cancel::point(|| wait::poll(list, timeout, mask)),
        None => wait::poll(list, timeout, None),
    });
    let ours = list.split_at(theirs).1;
    waker.inspect(|waker| waker.disarm(ours.first().is_some_and(|it| it.revents != 0)));
    for (index, _) in ours.iter().skip(1).enumerate().filter(|(_, it)| it.revents != 0) {
        deliver_completions(critical, index);
    }
    Ok(result? - ours.iter().filter(|it| it.revents != 0).count())
}

/// The sleeps of one call for one connection.
pub struct Sleep {
    deadline: Option<Instant>,
    /// Whether a handler with `SA_RESTART` lets the call go on.
    restarts: bool,
    listens_until: Option<Instant>,
    has_progress: bool,
}

impl Sleep {
    #[inline]
    pub fn new(deadline: Option<Instant>, restarts: bool) -> Self {
        Self {
            deadline,
            restarts: restarts && deadline.is_none(),
            listens_until: None,
            has_progress: false,
        }
    }

    /// Once some bytes have moved, any handler ends the call so that it can report them.
    #[inline]
    pub fn note_progress(&mut self) {
        self.restarts = false;
        self.has_progress = true;
    }

    /// Returns when the connection is worth another look. At the deadline it fails with EAGAIN.
    #[inline]
    pub fn sleep(
        &mut self,
        critical: &Critical,
        connection: &Connection,
        mut locked: Locked<'_>,
    ) -> Result<()> {
        locked.publish();
        if !locked.is_managed() {
            return Ok(());
        }
        let now = Instant::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(Errno::EAGAIN);
        }
        let mut until = *self.listens_until.get_or_insert(now + LISTEN_TIME);
        if now >= until {
            match critical.pending_handler() {
                Some(restarts) if !(restarts && self.restarts) => return Err(Errno::EINTR),
                None if std::mem::take(&mut self.has_progress) => {
                    until = *self.listens_until.insert(now + LISTEN_TIME);
                }
                _ => {}
            }
        }
        if now < until
            && completions::is_free()
            && let Some(waker) = Waker::borrow()
        {
            waker.arm();
            connection.wakers().add(&waker);
            drop(locked);
            let timeout = time_until(self.deadline.map_or(until, |it| it.min(until)));
            return poll(critical, &mut [NO_ENTRY; OWN_ENTRIES], Some(&waker), Some(timeout), None)
                .map(drop)
                .or_else(|error| if error == Errno::EINTR { Ok(()) } else { Err(error) });
        }
        self.wait_for_worker(critical, connection, locked)
    }

    /// On a futex, where the kernel treats signals exactly as in a socket call.
    fn wait_for_worker(
        &self,
        critical: &Critical,
        connection: &Connection,
        locked: Locked<'_>,
    ) -> Result<()> {
        let ticket = connection.changed().listen();
        drop(locked);
        let deadline =
            self.deadline.or_else(|| (!self.restarts).then(|| Instant::now() + VERY_LONG));
        let sleep = |_: &mut Demand| critical.allow(|| connection.changed().wait(ticket, deadline));
        match cancel::owning(Demand::new(critical), sleep) {
            Err(Errno::ETIMEDOUT) => Ok(()),
            result => result,
        }
    }
}
