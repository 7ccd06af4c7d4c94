//! One timer for each socket, behind one descriptor.

use std::os::fd::RawFd;
use std::time::Instant;

use super::Token;
use abi::Result;
use os::poll::TimerFd;
use os::sync::Mutex;

pub struct Timers {
    /// The earliest is last.
    sorted: Mutex<Vec<(Instant, Token)>>,
    alarm: TimerFd,
}

impl Timers {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { sorted: Mutex::default(), alarm: TimerFd::new()? })
    }

    pub(super) fn fd(&self) -> RawFd {
        self.alarm.fd()
    }

    /// So that setting a timer cannot fail.
    pub(super) fn make_room_for(&self, sockets: usize) -> Result<()> {
        let mut sorted = self.sorted.lock();
        let missing = sockets.saturating_sub(sorted.len());
        Ok(sorted.try_reserve(missing)?)
    }

    /// A removed timer wakes nobody.
    pub fn replace(&self, owner: Token, from: Option<Instant>, to: Option<Instant>) {
        let mut sorted = self.sorted.lock();
        let earliest = sorted.last().copied();
        let place =
            |sorted: &[(Instant, Token)], time| sorted.binary_search_by(|it| (time, owner).cmp(it));
        if let Some(Ok(at)) = from.map(|time| place(&sorted, time)) {
            sorted.remove(at);
        }
        if let Some(time) = to {
            let (Ok(at) | Err(at)) = place(&sorted, time);
            sorted.insert(at, (time, owner));
        }
        if sorted.last().copied() != earliest {
            self.alarm.set(sorted.last().map(|timer| timer.0));
        }
    }

    /// Takes a timer that is due. If there is none, it sets the descriptor for the next.
    pub(super) fn take_due(&self, now: Instant) -> Option<Token> {
        let mut sorted = self.sorted.lock();
        let due = sorted.pop_if(|timer| timer.0 <= now);
        if due.is_none() {
            self.alarm.set(sorted.last().map(|timer| timer.0));
        }
        due.map(|(_, owner)| owner)
    }
}
