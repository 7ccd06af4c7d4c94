//! The work that was posted and is not known to have finished.
//!
//! A completion would wake a caller that sleeps for the peer's answer. So in a dialogue a write
//! may go without one, and the next that has one stands for both.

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
    silent: Receipt,
    /// The most that may be silent. It leaves room to go on until a completion is asked for.
    silent_limit: Receipt,
}

impl Flight {
    pub fn new(limit: u32, spare_ring_bytes: u32) -> Self {
        let silent_limit = Receipt { works: limit / 4, ring_bytes: spare_ring_bytes };
        Self { limit, started: 0, finished: 0, writes: 0, silent: Receipt::default(), silent_limit }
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

    pub fn has_silent(&self) -> bool {
        self.silent.works > 0
    }

    pub fn writes(&self) -> u32 {
        self.writes
    }

    /// Counts one more work. Returns its receipt, unless it is to have no completion.
    pub fn start(&mut self, ring_bytes: u32, may_be_silent: bool) -> Option<Receipt> {
        self.started += 1;
        self.silent.works += 1;
        self.silent.ring_bytes += ring_bytes;
        if may_be_silent
            && self.silent.works <= self.silent_limit.works
            && self.silent.ring_bytes <= self.silent_limit.ring_bytes
        {
            return None;
        }
        self.writes += u32::from(self.silent.ring_bytes > 0);
        Some(std::mem::take(&mut self.silent))
    }

    pub fn finish(&mut self, receipt: Receipt) {
        self.finished = self.started.min(self.finished + u64::from(receipt.works));
        self.writes = self.writes.saturating_sub((receipt.ring_bytes > 0).into());
    }
}
