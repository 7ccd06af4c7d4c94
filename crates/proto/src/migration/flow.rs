//! What to post on the link, and when.
//!
//! Each message uses up one of the peer's receives. The peer has posted that again by the time its
//! program has consumed the bytes, so the acknowledgement of bytes also returns messages.

use super::WINDOW;
use super::machine::Migration;
use super::wire::{MAX_DATA, MAX_PIGGYBACK, Message};

/// So many messages with data may be unacknowledged. Later bytes wait, and are merged.
pub const MAX_MESSAGES: usize = 64;
/// So many acknowledgements may go early for each message, since a stopped peer posts no receives.
const MAX_EARLY_REPORTS: usize = 8;

/// A write from one ring to the same place in the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Post {
    pub offset: usize,
    pub length: u32,
    pub message: Message,
}

pub struct Flow {
    posted: u64,
    /// Where each of the latest messages ended.
    ends: [u64; MAX_MESSAGES],
    next: usize,
    /// What the peer knows of our program's reading.
    reported: u64,
    /// Messages that have come since a report last covered all.
    unreported_messages: usize,
    /// Since the latest message.
    early_reports: usize,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            posted: 0,
            ends: [0; MAX_MESSAGES],
            next: 0,
            reported: 0,
            unreported_messages: 0,
            early_reports: 0,
        }
    }
}

impl Flow {
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    #[inline]
    pub fn count_message(&mut self) {
        self.unreported_messages += 1;
        self.early_reports = 0;
    }

    /// The next write, which must then be posted. With `reports_all` even a few bytes are acknowledged.
    #[inline]
    pub fn next(&mut self, machine: &Migration, reports_all: bool) -> Option<Post> {
        let (unposted, unreported) =
            (machine.sent() - self.posted, machine.consumed() - self.reported);
        let oldest = self.ends.get_mut(self.next).filter(|end| **end <= machine.acked());
        if let Some(end) = oldest.filter(|_| unposted > 0) {
            let offset = self.posted % WINDOW;
            let length = unposted.min(WINDOW - offset).min(MAX_DATA.into()) as u32;
            self.posted += u64::from(length);
            *end = self.posted;
            self.next = (self.next + 1) % MAX_MESSAGES;
            let consumed = self.report(machine, unreported.min(MAX_PIGGYBACK.into()));
            let message = Message::Data { length, consumed };
            return Some(Post { offset: offset as usize, length, message });
        }
        let peer_may_wait = machine.readable() == 0 && self.unreported_messages >= MAX_MESSAGES / 2;
        if unreported < WINDOW / 4 && !(unreported > 0 && peer_may_wait) {
            let is_allowed = self.early_reports < MAX_EARLY_REPORTS || machine.readable() == 0;
            (unreported > 0 && reports_all && is_allowed).then(|| self.early_reports += 1)?;
        }
        let message = Message::Consumed(self.report(machine, unreported));
        Some(Post { offset: 0, length: 0, message })
    }

    #[inline]
    fn report(&mut self, machine: &Migration, count: u64) -> u32 {
        self.reported += count;
        if self.reported == machine.consumed() && machine.readable() == 0 {
            self.unreported_messages = 0;
        }
        count as u32
    }
}
