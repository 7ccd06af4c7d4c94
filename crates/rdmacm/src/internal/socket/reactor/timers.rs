//! One timer for each socket, behind one descriptor.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::time::Instant;

use abi::Result;
use os::poll::TimerFd;
use os::sync::Mutex;

use super::token::Token;

pub struct Timers {
    /// The earliest is last. Most are set for later than all others, and fall due in order.
    sorted: Mutex<VecDeque<(Instant, Token)>>,
    timerfd: TimerFd,
}

impl Timers {
    pub fn new() -> Result<Self> {
        Ok(Self { sorted: Mutex::default(), timerfd: TimerFd::new()? })
    }

    pub fn fd(&self) -> RawFd {
        self.timerfd.fd()
    }

    /// So that setting a timer cannot fail.
    pub fn make_room_for(&self, sockets: usize) -> Result<()> {
        let mut sorted = self.sorted.lock();
        let missing = sockets.saturating_sub(sorted.len());
        Ok(sorted.try_reserve(missing)?)
    }

    /// A removed timer wakes nobody.
    pub fn replace(&self, owner: Token, from: Option<Instant>, to: Option<Instant>) {
        let mut sorted = self.sorted.lock();
        let earliest = sorted.back().copied();
        let place = |sorted: &VecDeque<(Instant, Token)>, time| {
            sorted.binary_search_by(|it| (time, owner).cmp(it))
        };
        if let Some(Ok(at)) = from.map(|time| place(&sorted, time)) {
            sorted.remove(at);
        }
        if let Some(time) = to {
            let (Ok(at) | Err(at)) = place(&sorted, time);
            sorted.insert(at, (time, owner));
        }
        if sorted.back().copied() != earliest {
            self.timerfd.set(sorted.back().map(|timer| timer.0));
        }
    }

    /// Takes a timer that is due. If there is none, it sets the descriptor for the next.
    pub fn take_due(&self, now: Instant) -> Option<Token> {
        let mut sorted = self.sorted.lock();
        let due = sorted.pop_back_if(|timer| timer.0 <= now);
        if due.is_none() {
            self.timerfd.set(sorted.back().map(|timer| timer.0));
        }
        due.map(|(_, owner)| owner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn timers_fall_due_in_order_unless_they_are_moved_or_removed() {
        let (timers, now) = (Timers::new().unwrap(), Instant::now());
        let at = |seconds| Some(now + Duration::from_secs(seconds));
        let [late, early, twin, moved, removed] = [(); 5].map(|()| Token::fresh());
        for (owner, time) in [(late, 30), (early, 10), (twin, 10), (moved, 5), (removed, 10)] {
            timers.replace(owner, None, at(time));
        }
        timers.replace(moved, at(5), at(20));
        timers.replace(removed, at(10), None);
        let due = |time| std::iter::from_fn(|| timers.take_due(at(time)?)).collect::<Vec<_>>();
        assert_eq!(due(9), []);
        assert_eq!(due(20), [early, twin, moved]);
        // Its owner does not know that it has been taken.
        timers.replace(early, at(10), None);
        assert_eq!(due(99), [late]);
    }
}
