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
}

pub struct Flight {
    limit: u32,
    started: u64,
    finished: u64,
    /// The completions to come that free some of the ring.
    writes: u32,
    /// The newest work, which no completion will report.
    unsignalled: Receipt,
}

impl Flight {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit, started: 0, finished: 0, writes: 0, unsignalled: Receipt::default() }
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

    pub(super) fn finish(&mut self, receipt: Receipt) {
        self.finished = self.started.min(self.finished + u64::from(receipt.works));
        self.writes = self.writes.saturating_sub((receipt.ring_bytes > 0).into());
    }
}
