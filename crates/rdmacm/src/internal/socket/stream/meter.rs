//! A connection's counts, as `rdmacm ss` shows them.

use std::sync::atomic::Ordering::Relaxed;

use os::time::now_ms;
use proto::status::{Kind, Record};
use proto::stream::Machine;

/// It writes to the record of the connection's id, and must not outlive that.
pub struct Meter {
    record: &'static Record,
    is_client: bool,
    /// The bytes that had arrived and been delivered at the last look.
    seen: (u64, u64),
}

impl Meter {
    pub fn new(record: &'static Record, is_client: bool, pinned: usize) -> Self {
        record.pinned.store(pinned as u64, Relaxed);
        record.active_at.store(now_ms(), Relaxed);
        record.is_unaccepted.store((!is_client).into(), Relaxed);
        record.kind.store(Kind::Socket as u8, Relaxed);
        Self { record, is_client, seen: (0, 0) }
    }

    pub fn note_pinned(&self, bytes: usize) {
        self.record.pinned.store(bytes as u64, Relaxed);
    }

    pub fn note_accepted(&self) {
        self.record.is_unaccepted.store(0, Relaxed);
    }

    #[inline]
    pub fn note_sent(&self, machine: &Machine) {
        self.record.sent.store(machine.outbound.accepted(), Relaxed);
        self.record.unsent.store(machine.outbound.undelivered(), Relaxed);
        self.record.awaits_reply.store(self.is_client.into(), Relaxed);
    }

    #[inline]
    pub fn note_read(&self, machine: &Machine) {
        self.record.received.store(machine.inbound.consumed(), Relaxed);
        self.record.unread.store(machine.inbound.unread_count() as u64, Relaxed);
    }

    #[inline]
    pub fn note_activity(&self) {
        self.record.active_at.store(now_ms(), Relaxed);
    }

    pub fn note_completions(&mut self, machine: &Machine) {
        let (unread, unsent) =
            (machine.inbound.unread_count() as u64, machine.outbound.undelivered());
        let counts = (machine.inbound.consumed() + unread, machine.outbound.accepted() - unsent);
        if counts.0 != self.seen.0 {
            self.record.awaits_reply.store(0, Relaxed);
        }
        if std::mem::replace(&mut self.seen, counts) != counts {
            self.note_activity();
        }
        self.record.unread.store(unread, Relaxed);
        self.record.unsent.store(unsent, Relaxed);
        self.record.is_peer_full.store((unsent == 0 && !machine.is_writable()).into(), Relaxed);
    }

    pub fn awaits_reply(&self) -> bool {
        self.record.awaits_reply.load(Relaxed) != 0
    }
}
