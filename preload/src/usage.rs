//! What the program has lately done with a connection on TCP.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use os::time::now_ms;
use proto::migration::Evidence;
use proto::migration::wire::{self, RECENT, Tag};

use crate::sys::buffers::Bytes;

const BUSY_CALLS: u32 = 100;
const BUSY_BYTES: u64 = 1 << 20;
const BUSY_WITHIN_MS: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Out,
    In,
}

/// Threads that race here can spoil a count or a digest, which only puts a move off.
#[derive(Default)]
pub struct Usage {
    directions: [Counters; 2],
    period_start: AtomicU64,
    calls: AtomicU32,
    last_call: AtomicU64,
    last_wait: AtomicU64,
}

#[derive(Default)]
struct Counters {
    /// In this period.
    bytes: AtomicU64,
    /// What the kernel's own count is, unless some bytes have gone past us.
    offset: AtomicU64,
    /// The latest bytes, in a circle.
    recent: [AtomicU8; RECENT],
    recent_count: AtomicU64,
}

impl Usage {
    #[inline]
    fn of(&self, direction: Direction) -> &Counters {
        let [out, into] = &self.directions;
        if direction == Direction::Out { out } else { into }
    }

    /// Counts a call that has moved so many bytes. Returns whether the connection is busy.
    #[inline]
    pub fn count(&self, direction: Direction, count: usize) -> bool {
        let now = now_ms();
        self.last_call.store(now, Relaxed);
        if now.saturating_sub(self.period_start.load(Relaxed)) > BUSY_WITHIN_MS {
            self.restart_at(now);
        }
        self.of(direction).offset.fetch_add(count as u64, Relaxed);
        self.of(direction).bytes.fetch_add(count as u64, Relaxed);
        let bytes: u64 = self.directions.iter().map(|it| it.bytes.load(Relaxed)).sum();
        self.calls.fetch_add(1, Relaxed) + 1 >= BUSY_CALLS || bytes >= BUSY_BYTES
    }

    /// Keeps the last of the `count` bytes that a call has just done. `None` if they are unknown.
    #[inline]
    pub fn remember(&self, direction: Direction, bytes: Option<&impl Bytes>, count: usize) {
        let (counters, mut buffer) = (self.of(direction), [0; RECENT]);
        let latest = buffer.split_at_mut(count.min(RECENT)).0;
        if !bytes.is_some_and(|bytes| bytes.latest(latest)) {
            return counters.recent_count.store(0, Relaxed);
        }
        let start = counters.recent_count.fetch_add(latest.len() as u64, Relaxed) as usize;
        let places = counters.recent.iter().cycle().skip(start % RECENT);
        places.zip(latest).for_each(|(place, byte)| place.store(*byte, Relaxed));
    }

    /// Bytes that we have put on TCP or taken from it, past the program's calls.
    pub fn skip(&self, direction: Direction, count: u64) {
        self.of(direction).offset.fetch_add(count, Relaxed);
        self.of(direction).recent_count.store(0, Relaxed);
    }

    /// Takes the kernel's count as ours. Returns whether they were the same.
    pub fn align(&self, direction: Direction, offset: u64) -> bool {
        let is_same = self.of(direction).offset.swap(offset, Relaxed) == offset;
        if !is_same {
            self.skip(direction, 0);
        }
        is_same
    }

    /// The connection must prove busy again.
    pub fn restart(&self) {
        self.restart_at(now_ms());
    }

    fn restart_at(&self, now: u64) {
        self.period_start.store(now, Relaxed);
        self.calls.store(0, Relaxed);
        self.directions.iter().for_each(|it| it.bytes.store(0, Relaxed));
    }

    pub fn note_call(&self) {
        self.last_call.store(now_ms(), Relaxed);
    }

    pub fn idle_ms(&self) -> u64 {
        now_ms().saturating_sub(self.last_call.load(Relaxed))
    }

    /// The program waits for the connection in a call that we see.
    #[inline]
    pub fn note_wait(&self) {
        self.last_wait.store(now_ms(), Relaxed);
    }

    pub fn has_waited(&self) -> bool {
        let last = self.last_wait.load(Relaxed);
        last != 0 && now_ms().saturating_sub(last) <= BUSY_WITHIN_MS
    }

    pub fn has_read(&self) -> bool {
        self.of(Direction::In).bytes.load(Relaxed) > 0
    }

    pub fn evidence(&self, tag: Tag, is_optional: bool) -> Evidence {
        let digest = |counters: &Counters| {
            let count = counters.recent_count.load(Relaxed) as usize;
            let mut bytes = counters.recent.each_ref().map(|byte| byte.load(Relaxed));
            bytes.rotate_left(count % RECENT);
            (count >= RECENT).then(|| wire::digest(tag, &bytes))
        };
        let is_required =
            |it: &Counters| digest(it).is_some() && it.bytes.load(Relaxed) >= RECENT as u64;
        let directions = self.directions.each_ref();
        Evidence {
            digests: directions.map(digest),
            required: directions.map(is_required),
            is_optional,
        }
    }
}
