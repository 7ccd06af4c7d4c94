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
    /// The most that may be unsignalled. It leaves room to go on until a completion is asked for.
    unsignalled_limit: Receipt,
}

impl Flight {
    pub fn new(limit: u32, spare_ring_bytes: u32) -> Self {
        let unsignalled_limit = Receipt { works: limit / 4, ring_bytes: spare_ring_bytes };
        Self {
            limit,
            started: 0,
            finished: 0,
            writes: 0,
            unsignalled: Receipt::default(),
            unsignalled_limit,
        }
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
    pub fn start(&mut self, ring_bytes: u32, may_be_unsignalled: bool) -> Option<Receipt> {
        self.started += 1;
        self.unsignalled.works += 1;
        self.unsignalled.ring_bytes += ring_bytes;
        if may_be_unsignalled
            && self.unsignalled.works <= self.unsignalled_limit.works
            && self.unsignalled.ring_bytes <= self.unsignalled_limit.ring_bytes
        {
            return None;
        }
        self.writes += u32::from(self.unsignalled.ring_bytes > 0);
        Some(std::mem::take(&mut self.unsignalled))
    }

    pub fn finish(&mut self, receipt: Receipt) {
        self.finished = self.started.min(self.finished + u64::from(receipt.works));
        self.writes = self.writes.saturating_sub((receipt.ring_bytes > 0).into());
    }
}
