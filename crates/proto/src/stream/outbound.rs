//! The send buffer: a ring, and an overflow for the bytes that wait for room in it.

use super::place::{Area, Place, Span, Transfer};

pub struct Outbound {
    /// The most that may be undelivered, which is also the size of the overflow.
    capacity: u32,
    ring: u32,
    /// The ring takes no more, so that it can be replaced.
    is_sealed: bool,

    // Positions, counted from the start of the stream.
    accepted: u64,
    /// The bytes from here on are in the overflow.
    staged: u64,
    posted: u64,
    delivered: u64,
    /// The position at the start of the overflow. A short backlog so touches few pages.
    overflow_origin: u64,
}

impl Outbound {
    pub fn new(ring: u32, capacity: u32) -> Self {
        Self {
            capacity,
            ring,
            is_sealed: false,
            accepted: 0,
            staged: 0,
            posted: 0,
            delivered: 0,
            overflow_origin: 0,
        }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn ring(&self) -> u32 {
        self.ring
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// Bytes that were accepted and wait to be posted.
    pub fn waiting(&self) -> u64 {
        self.accepted - self.posted
    }

    /// Bytes that were accepted and are not known to have arrived.
    pub fn undelivered(&self) -> u64 {
        self.accepted - self.delivered
    }

    pub fn has_overflow(&self) -> bool {
        self.staged < self.accepted
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub(super) fn room(&self) -> u64 {
        u64::from(self.capacity) - self.undelivered()
    }

    fn ring_room(&self) -> u64 {
        if self.is_sealed { 0 } else { u64::from(self.ring) - (self.staged - self.delivered) }
    }

    /// How many new bytes would go straight into the ring.
    pub(super) fn direct_room(&self) -> u64 {
        if self.has_overflow() { 0 } else { self.ring_room() }
    }

    /// Where the next bytes go, as far as up to `wanted` of them lie in one piece.
    #[inline]
    pub(super) fn next_place(&self, wanted: u64) -> Place {
        let wanted = wanted.min(self.room());
        match self.direct_room() {
            0 => {
                let origin = if self.has_overflow() { self.overflow_origin } else { self.accepted };
                let span = Span::at(self.accepted - origin, wanted, self.capacity);
                Place { area: Area::Overflow, span }
            }
            room => {
                let span = Span::at(self.accepted, wanted.min(room), self.ring);
                Place { area: Area::Ring, span }
            }
        }
    }

    /// The caller has filled the place that it was last given.
    #[inline]
    pub fn accept(&mut self, place: Place) {
        if !self.has_overflow() {
            self.overflow_origin = self.accepted;
        }
        self.accepted += place.span.length as u64;
        if place.area == Area::Ring {
            self.staged = self.accepted;
        }
    }

    /// The next bytes for the caller to copy from the overflow into the ring.
    #[inline]
    pub fn stage(&mut self) -> Option<Transfer> {
        let length =
            Some((self.accepted - self.staged).min(self.ring_room())).filter(|&it| it > 0)?;
        let to = Span::at(self.staged, length, self.ring);
        let span = Span::at(self.staged - self.overflow_origin, to.length as u64, self.capacity);
        self.staged += span.length as u64;
        Some(Transfer { from: Place { area: Area::Overflow, span }, to: to.offset })
    }

    /// The next bytes to post, up to `limit` of them. While more wait in the overflow there are
    /// none until they make a quarter of the ring, so that few credits are enough.
    #[inline]
    pub(super) fn postable(&self, limit: u32) -> Option<Span> {
        let ready = self.staged - self.posted;
        let is_early =
            self.has_overflow() && !self.is_sealed && ready < self.ring.div_ceil(4).into();
        let span = Span::at(self.posted, ready.min(limit.into()), self.ring);
        (!is_early && span.length > 0).then_some(span)
    }

    pub(super) fn post(&mut self, count: u32) {
        self.posted += u64::from(count);
    }

    pub(super) fn deliver(&mut self, count: u32) {
        self.delivered = (self.delivered + u64::from(count)).min(self.posted);
    }

    /// Changes to a ring of another size, if the present one is empty. If not, that one takes no
    /// more bytes until a later call succeeds.
    pub fn replace_ring(&mut self, size: u32) -> bool {
        self.is_sealed = self.staged > self.delivered;
        if !self.is_sealed {
            self.ring = size.min(self.capacity);
        }
        !self.is_sealed
    }
}
