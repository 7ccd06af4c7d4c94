//! The work that was posted and is not known to have finished.
//!
//! A completion would wake a caller that sleeps for the peer's answer. So while requests and
//! answers alternate, a write may be unsignalled, and the next signalled one stands for both.

/// What one completion stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Receipt {
    pub works: u32,
    /// How many bytes of the send ring it frees.
    pub ring_bytes: u32,
    /// The last of the works is a read.
    pub is_read: bool,
}

#[derive(Default)]
pub struct Flight {
    limit: u32,
    started: u64,
    finished: u64,
    /// The completions to come that free some of the ring.
    writes: u32,
    /// The newest work, which no completion will report.
    unsignalled: Receipt,
    unanswered_reads: u32,
    /// How many works had started before the first of those.
    before_reads: u64,
}

impl Flight {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.started - self.finished < self.limit.into()
    }

    pub fn is_empty(&self) -> bool {
        self.started == self.finished
    }

    pub fn started(&self) -> u64 {
        self.started
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// As [`Self::finished`], without what is behind an unanswered read. Soft-iWARP completes that
    /// work first.
    pub fn finished_in_order(&self) -> u64 {
        if self.unanswered_reads > 0 { self.finished.min(self.before_reads) } else { self.finished }
    }

    pub fn has_unsignalled(&self) -> bool {
        self.unsignalled.works > 0
    }

    pub fn writes(&self) -> u32 {
        self.writes
    }

    /// Counts one more work. Returns its receipt, unless it is to have no completion.
    ///
    /// It may go without one if there are `spare` bytes of the ring that need not be freed soon.
    pub(super) fn start(&mut self, ring_bytes: u32, spare: Option<u32>) -> Option<Receipt> {
        self.started += 1;
        self.unsignalled.works += 1;
        self.unsignalled.ring_bytes += ring_bytes;
        // Room is left to go on until a completion is asked for.
        if spare.is_some_and(|spare| self.unsignalled.ring_bytes <= spare)
            && self.unsignalled.works <= self.limit / 4
        {
            return None;
        }
        self.writes += u32::from(self.unsignalled.ring_bytes > 0);
        Some(std::mem::take(&mut self.unsignalled))
    }

    /// As [`Self::start`]. A read always has a completion.
    pub(super) fn start_read(&mut self) -> Option<Receipt> {
        if self.unanswered_reads == 0 {
            self.before_reads = self.started;
        }
        self.unanswered_reads += 1;
        self.start(0, None).map(|receipt| Receipt { is_read: true, ..receipt })
    }

    pub(super) fn finish(&mut self, receipt: Receipt) {
        self.unanswered_reads = self.unanswered_reads.saturating_sub(receipt.is_read.into());
        self.finished = self.started.min(self.finished + u64::from(receipt.works));
        self.writes = self.writes.saturating_sub((receipt.ring_bytes > 0).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_overtakes_a_read_makes_room_but_is_no_answer() {
        let mut flight = Flight::new(3);
        let receipts = [flight.start(9, None), flight.start_read(), flight.start(9, None)];
        let [earlier, read, later] = receipts.map(Option::unwrap);
        flight.finish(earlier);
        flight.finish(later);
        assert!(flight.has_room() && !flight.is_empty());
        assert_eq!(flight.finished_in_order(), 1);
        flight.finish(read);
        assert!(flight.is_empty());
        assert_eq!(flight.finished_in_order(), 3);
    }
}
