//! The receive buffer: a ring that is offered to the peer in halves, and an overflow.
//!
//! The peer may count on sending as much as the capacity, however small the ring. If the program
//! leaves a small ring full, the unread bytes are *spilled* into the overflow to keep that promise.

use super::place::{Area, Place, Span, Transfer};
use super::wire::{Extent, Promise};

/// It holds the stream from `start` on. Its length is even.
#[derive(Clone, Copy)]
struct Ring {
    extent: Extent,
    start: u64,
    /// The position at its first byte. Its halves end at round positions, as large writes do.
    origin: u64,
}

impl Ring {
    fn new(extent: Extent, start: u64) -> Self {
        Self { extent, start, origin: start - start % u64::from(extent.length / 2) }
    }

    /// It reaches the end of a half, and is large enough for the peer to count as writable.
    fn first_offer(self) -> u32 {
        let (half, skipped) = (self.extent.length / 2, (self.start - self.origin) as u32);
        if skipped <= half / 2 { half - skipped } else { 2 * half - skipped }
    }

    fn span(self, from: u64, to: u64) -> Span {
        Span::at(from - self.origin, to - from, self.extent.length)
    }
}

/// Asking the peer to forget its offers. Nothing is offered until it has.
#[derive(Clone, Copy, PartialEq)]
enum Recall {
    None,
    Due,
    Sent,
}

pub struct Inbound {
    capacity: u32,
    ring: Ring,
    earlier: Option<Ring>,
    next_length: u32,
    recall: Recall,

    // Positions, counted from the start of the stream.
    promised: u64,
    /// As much of the promise as the peer has been told.
    announced: u64,
    offered: u64,
    /// Where the newest offer begins.
    last_offer: u64,
    arrived: u64,
    /// The bytes before this have left the rings: they are consumed, or in the overflow.
    freed: u64,
    consumed: u64,
    overflow_origin: u64,
}

impl Inbound {
    /// The first offer is the whole ring.
    pub fn new(ring: Extent, capacity: u32) -> Self {
        Self {
            capacity,
            ring: Ring::new(ring, 0),
            next_length: ring.length / 2,
            earlier: None,
            recall: Recall::None,
            promised: capacity.into(),
            announced: capacity.into(),
            offered: ring.length.into(),
            last_offer: 0,
            arrived: 0,
            freed: 0,
            consumed: 0,
            overflow_origin: 0,
        }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn ring(&self) -> u32 {
        self.ring.extent.length
    }

    /// The last offer can reach beyond the capacity.
    pub fn overflow_size(&self) -> u32 {
        2 * self.capacity
    }

    pub fn consumed(&self) -> u64 {
        self.consumed
    }

    pub fn unread_count(&self) -> usize {
        (self.arrived - self.consumed) as usize
    }

    pub fn has_overflow(&self) -> bool {
        self.freed > self.consumed
    }

    pub fn has_earlier_ring(&self) -> bool {
        self.earlier.is_some()
    }

    /// The unread bytes after the first `skipped`, as far as they lie in one piece.
    #[inline]
    pub fn unread(&self, skipped: usize) -> Place {
        let from = (self.consumed + skipped as u64).min(self.arrived);
        if from >= self.freed {
            return self.in_ring(from);
        }
        let span = Span::at(from - self.overflow_origin, self.freed - from, self.overflow_size());
        Place { area: Area::Overflow, span }
    }

    #[inline]
    fn in_ring(&self, from: u64) -> Place {
        match self.earlier.filter(|_| from < self.ring.start) {
            Some(earlier) => {
                let span = earlier.span(from, self.arrived.min(self.ring.start));
                Place { area: Area::EarlierRing, span }
            }
            None => Place { area: Area::Ring, span: self.ring.span(from, self.arrived) },
        }
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.consumed = (self.consumed + count as u64).min(self.arrived);
        self.freed = self.freed.max(self.consumed);
        self.settle();
    }

    #[inline]
    fn settle(&mut self) {
        // A ring of the full size needs no promise beyond its offers.
        if self.ring() < self.capacity || self.earlier.is_some() {
            self.promised = self.promised.max(self.consumed + u64::from(self.capacity));
        }
        self.earlier.take_if(|_| self.freed >= self.ring.start);
    }

    /// Whether so many more bytes can have been written.
    pub(super) fn has_offered(&self, length: u32) -> bool {
        u64::from(length) <= self.offered - self.arrived
    }

    pub(super) fn arrive(&mut self, length: u32) {
        self.arrived += u64::from(length);
    }

    #[inline]
    fn has_room_to_offer(&self) -> bool {
        self.offered - self.freed.max(self.ring.start) <= (self.ring() - self.next_length).into()
    }

    /// Whether the peer is about to run out of offers before it has had what was promised.
    #[inline]
    pub fn needs_spill(&self) -> bool {
        self.offered - self.arrived < self.ring().div_ceil(4).into()
            && self.offered < self.promised
            && !self.has_room_to_offer()
    }

    /// The next unread bytes for the caller to copy from a ring into the overflow.
    pub fn spill(&mut self) -> Option<Transfer> {
        if !self.has_overflow() {
            self.overflow_origin = self.freed;
        }
        let (mut from, size) = (self.in_ring(self.freed), self.overflow_size());
        let room = u64::from(size) - (self.freed - self.consumed);
        let to =
            Span::at(self.freed - self.overflow_origin, room.min(from.span.length as u64), size);
        from.span.length = to.length;
        self.freed += to.length as u64;
        self.settle();
        (to.length > 0).then_some(Transfer { from, to: to.offset })
    }

    /// The peer's table has two slots, so the offer before the newest must be used up.
    #[inline]
    fn can_offer(&self) -> bool {
        self.arrived >= self.last_offer && self.has_room_to_offer()
    }

    #[inline]
    pub(super) fn next_offer(&mut self) -> Option<Extent> {
        let is_due = self.can_offer()
            && self.recall == Recall::None
            && self.offered < self.promised.max(self.consumed + u64::from(self.capacity));
        is_due.then(|| {
            let Ring { extent, origin, .. } = self.ring;
            let length = std::mem::replace(&mut self.next_length, extent.length / 2);
            self.last_offer = self.offered;
            self.offered += u64::from(length);
            extent.part((self.last_offer - origin) % u64::from(extent.length), length)
        })
    }

    /// Whether there can be an offer, a promise or a recall to send.
    #[inline]
    pub(super) fn may_have_message(&self) -> bool {
        self.can_offer() || self.has_new_promise() || self.recall == Recall::Due
    }

    /// Whether the promise has grown enough to be worth a message.
    #[inline]
    pub(super) fn has_new_promise(&self) -> bool {
        self.promised >= self.announced + u64::from(self.capacity.div_ceil(4))
    }

    pub(super) fn announce_promise(&mut self) -> Promise {
        self.announced = self.promised.max(self.offered);
        Promise::new(self.announced, self.capacity)
    }

    pub fn can_replace_ring(&self) -> bool {
        self.earlier.is_none() && self.recall == Recall::None
    }

    /// Later offers are of this ring. The present one becomes the earlier ring.
    pub fn replace_ring(&mut self, extent: Extent) {
        debug_assert!(self.can_replace_ring());
        self.earlier = Some(self.ring);
        self.begin_ring(extent);
    }

    fn begin_ring(&mut self, extent: Extent) {
        self.ring = Ring::new(extent, self.offered);
        self.next_length = self.ring.first_offer();
        self.settle();
    }

    pub(super) fn recall(&mut self) {
        if self.recall == Recall::None {
            self.recall = Recall::Due;
        }
    }

    #[inline]
    pub(super) fn take_recall(&mut self) -> bool {
        let is_due = self.recall == Recall::Due;
        if is_due {
            self.recall = Recall::Sent;
        }
        is_due
    }

    /// The peer has answered the recall. False if there was none.
    pub(super) fn on_release(&mut self) -> bool {
        let was_asked = self.recall == Recall::Sent;
        if was_asked {
            self.withdraw_offers();
        }
        was_asked
    }

    /// The peer will write to none of them.
    pub(super) fn withdraw_offers(&mut self) {
        self.recall = Recall::None;
        self.promised = self.promised.max(self.offered);
        (self.offered, self.last_offer) = (self.arrived, self.arrived);
        if self.arrived <= self.ring.start {
            self.begin_ring(self.ring.extent);
        } else {
            let half = self.ring() / 2;
            self.next_length = half - ((self.arrived - self.ring.origin) % u64::from(half)) as u32;
        }
    }
}
