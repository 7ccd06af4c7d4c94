//! When a connection's rings grow, and when it gives memory back.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::verbs::IBV_ACCESS_REMOTE_WRITE;
use os::time::now_ms;
use proto::stream::Machine;

use crate::internal::socket::link::{GrownRing, Link};
use crate::internal::socket::reactor::{Handle, Lane};

/// A first ring grows when it has been too small for twice its size in bytes within this time.
const DEMAND_PERIOD_MS: u64 = 1000;
const SECOND_RING: u32 = 256 * 1024;
/// Each later ring is so many times the last. Pinning a byte costs more than copying it, so there
/// must first be demand for so many times the new ring.
const GROWTH_FACTOR: u32 = 8;
/// Reading no more than this at a time is a dialogue, which a small ring serves as well.
const SMALL_BACKLOG: usize = 1024;
/// A spill costs a second copy, so it is put off by this long for a reader that would empty its whole
/// buffer within so many such times.
const SPILL_DELAY: Duration = Duration::from_millis(10);
const SPILL_DELAYS: u32 = 128;
/// A direction that moves less than its first ring holds in this time goes back to that ring.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Send,
    Receive,
}

/// A ring for a worker to make.
#[derive(Clone, Copy)]
pub struct Growth {
    direction: Direction,
    pub size: u32,
}

impl Growth {
    pub fn remote_access(self) -> c_int {
        if self.direction == Direction::Receive { IBV_ACCESS_REMOTE_WRITE } else { 0 }
    }
}

/// The bytes that a larger ring would have served better.
#[derive(Default)]
struct Demand {
    bytes: u64,
    gathered: usize,
    period_end_ms: u64,
    /// It has asked once in this period, which spaces the tries of one that is refused.
    has_asked: bool,
    is_due: bool,
}

impl Demand {
    /// Adds small counts up, to spare the clock.
    #[inline]
    fn gather(&mut self, count: usize) -> Option<usize> {
        self.gathered += count;
        (self.gathered > SMALL_BACKLOG).then(|| std::mem::take(&mut self.gathered))
    }

    /// Returns whether the ring is to grow now.
    fn note(&mut self, count: usize, ring: u32, capacity: u32, now_ms: u64) -> bool {
        let Some(next) = larger(ring, capacity) else { return false };
        let is_first = ring < SECOND_RING;
        if now_ms >= self.period_end_ms {
            (self.period_end_ms, self.has_asked) = (now_ms + DEMAND_PERIOD_MS, false);
            self.bytes = if is_first { 0 } else { self.bytes };
        }
        self.bytes += count as u64;
        let enough = if is_first { 2 * u64::from(ring) } else { u64::from(GROWTH_FACTOR * next) };
        let asks = !self.has_asked && self.bytes >= enough;
        self.has_asked |= asks;
        self.is_due |= asks;
        asks
    }
}

pub struct Sizing {
    owner: Handle,
    /// The program is left to make room in a full ring, until this time or one that a worker sets.
    spill_delay: Option<Option<Instant>>,
    /// What had been consumed when that was last decided.
    consumed_before: u64,
    send: Demand,
    receive: Demand,
    /// A worker is to look for quiet at `next_check`, or to set that.
    is_watched: bool,
    next_check: Option<Instant>,
    /// A change of ring is under way, or the next movement must start the watch.
    is_unsettled: bool,
    /// The receive ring could not be replaced, when that was last asked.
    was_held: bool,
    /// The result of [`progress_of`] at the last look.
    seen: (u64, u64),
}

/// Counts that rise as each direction moves.
fn progress_of(Machine { outbound, inbound, .. }: &Machine) -> (u64, u64) {
    (outbound.accepted() - outbound.undelivered(), inbound.consumed())
}

fn larger(ring: u32, capacity: u32) -> Option<u32> {
    let next = if ring < SECOND_RING { SECOND_RING } else { ring * GROWTH_FACTOR };
    (ring < capacity).then_some(next.min(capacity))
}

impl Sizing {
    pub fn new(owner: Handle) -> Self {
        let (send, receive) = Default::default();
        Self {
            owner,
            spill_delay: None,
            consumed_before: 0,
            send,
            receive,
            is_watched: false,
            next_check: None,
            is_unsettled: false,
            was_held: false,
            seen: (0, 0),
        }
    }

    /// So many bytes did not fit into the send ring.
    pub fn note_full(&mut self, Machine { outbound, .. }: &Machine, count: usize) {
        if self.send.note(count, outbound.ring(), outbound.capacity(), now_ms()) {
            self.owner.schedule(Lane::Setup);
        }
    }

    /// The program is about to consume so many bytes.
    #[inline]
    pub fn note_read(&mut self, Machine { inbound, .. }: &Machine, count: usize) {
        if inbound.unread_count() > SMALL_BACKLOG
            && inbound.ring() < inbound.capacity()
            && let Some(count) = self.receive.gather(count)
            && self.receive.note(count, inbound.ring(), inbound.capacity(), now_ms())
        {
            self.owner.schedule(Lane::Setup);
        }
    }

    /// Whether [`Self::adjust`] can have anything to do.
    #[inline]
    pub fn is_active(&self, machine: &Machine) -> bool {
        self.is_unsettled
            || machine.outbound.has_overflow()
            || (machine.inbound.needs_spill() && self.spill_delay.is_none())
    }

    /// Makes room in a receive ring that is full.
    #[inline]
    pub fn spill(&mut self, machine: &mut Machine, link: &mut Link) {
        if machine.inbound.needs_spill() {
            link.inbound.spill(&mut machine.inbound);
            self.is_unsettled = true;
        }
    }

    /// Moves bytes between the rings and the overflows, and retires the rings that are done with.
    /// Returns whether it has retired any.
    pub fn adjust(&mut self, machine: &mut Machine, link: &mut Link) -> bool {
        if machine.inbound.needs_spill() && self.spill_delay.is_none() {
            let before = std::mem::replace(&mut self.consumed_before, machine.inbound.consumed());
            if self.consumed_before - before >= (machine.inbound.capacity() / SPILL_DELAYS).into() {
                self.spill_delay = Some(None);
                self.owner.schedule(Lane::Events);
            } else {
                self.spill(machine, link);
            }
        }
        let retired = [
            link.inbound.take_spent_ring(&machine.inbound),
            link.outbound.change_ring(&mut machine.outbound),
        ];
        link.outbound.stage(&mut machine.outbound);
        let is_enlarged = link.outbound.is_enlarged() || link.inbound.is_enlarged();
        let is_held = !machine.inbound.can_replace_ring();
        let is_freed = std::mem::replace(&mut self.was_held, is_held) && !is_held;
        if is_enlarged && !self.is_watched && (is_freed || progress_of(machine) != self.seen) {
            self.is_watched = true;
            self.owner.schedule(Lane::Events);
        }
        self.is_unsettled =
            (is_enlarged && !self.is_watched) || machine.outbound.is_sealed() || is_held;
        retired.map(|ring| self.retire(ring)).contains(&true)
    }

    fn retire(&self, ring: Option<GrownRing>) -> bool {
        ring.map(|ring| self.owner.reactor().retire(ring)).is_some()
    }

    /// For a worker, which answers with [`Self::install`] if it can make the ring.
    pub fn take_growth(&mut self, Machine { outbound, inbound, .. }: &Machine) -> Option<Growth> {
        if std::mem::take(&mut self.send.is_due)
            && !outbound.is_sealed()
            && let Some(size) = larger(outbound.ring(), outbound.capacity())
        {
            return Some(Growth { direction: Direction::Send, size });
        }
        let is_due = std::mem::take(&mut self.receive.is_due) && inbound.can_replace_ring();
        let size = larger(inbound.ring(), inbound.capacity()).filter(|_| is_due)?;
        Some(Growth { direction: Direction::Receive, size })
    }

    pub fn install(
        &mut self,
        growth: Growth,
        ring: GrownRing,
        machine: &mut Machine,
        link: &mut Link,
    ) {
        if growth.direction == Direction::Send {
            self.send = Demand::default();
            link.outbound.grow(ring);
        } else {
            self.receive = Demand::default();
            link.inbound.grow(&mut machine.inbound, ring);
        }
        (self.is_watched, self.is_unsettled) = (true, true);
    }

    /// For a worker: does what is due, and returns when more will be. [`Self::adjust`] must follow.
    pub fn maintain(
        &mut self,
        machine: &mut Machine,
        link: &mut Link,
        now: Instant,
    ) -> Option<Instant> {
        self.spill_delay.take_if(|end| now >= *end.get_or_insert(now + SPILL_DELAY));
        [self.spill_delay.flatten(), self.shrink_if_quiet(machine, link, now)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Returns when to look again. A connection that has stood still needs no look until it moves.
    fn shrink_if_quiet(
        &mut self,
        machine: &mut Machine,
        link: &mut Link,
        now: Instant,
    ) -> Option<Instant> {
        if !self.is_watched || self.next_check.is_some_and(|time| now < time) {
            return self.next_check;
        }
        let progress = progress_of(machine);
        let before = std::mem::replace(&mut self.seen, progress);
        if self.next_check.is_some() {
            if progress.0 - before.0 < link.outbound.first_size().into() {
                self.send = Demand::default();
                self.retire(link.outbound.shrink(&mut machine.outbound));
            }
            if progress.1 - before.1 < link.inbound.first_size().into() {
                self.receive = Demand::default();
                link.inbound.shrink(machine);
            }
            self.is_unsettled = true;
            self.is_watched =
                progress != before && (link.outbound.is_enlarged() || link.inbound.is_enlarged());
        }
        self.next_check = self.is_watched.then(|| now + QUIET_PERIOD);
        self.next_check
    }
}

#[cfg(test)]
mod tests {
    use proto::stream::MAX_RING;

    use super::*;

    #[test]
    fn a_ring_grows_for_a_burst_and_not_for_a_trickle() {
        let asks = |gap_ms: u64| {
            let mut demand = Demand::default();
            (0..100).filter(|&count| demand.note(500, 1000, 1 << 20, count * gap_ms)).count()
        };
        assert_eq!([asks(1), asks(100), asks(400)], [1, 10, 0]);
    }

    #[test]
    fn a_ring_grows_in_steps_up_to_its_capacity() {
        let sizes = std::iter::successors(Some(1000), |&ring| larger(ring, MAX_RING));
        assert_eq!(Vec::from_iter(sizes), [1000, 1 << 18, 1 << 21, 1 << 24, 1 << 27, MAX_RING]);
    }

    #[test]
    fn a_later_ring_grows_for_a_long_stream_however_slow() {
        let mut demand = Demand::default();
        let first = (1..).find(|&count| demand.note(1 << 16, SECOND_RING, 1 << 20, count * 400));
        assert_eq!(first, Some(128));
    }
}
