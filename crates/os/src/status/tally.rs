//! The process's totals.

use std::sync::atomic::Ordering::Relaxed;

use proto::status::{Record, Tally};

use super::table::header;
use abi::Errno;

/// Also returns its place, from 1. `None` if all are taken.
fn tally(text: &'static str, errno: u64) -> Option<(&'static Tally, u8)> {
    let key = text.as_ptr().addr() as u64 ^ errno << 52;
    header()?.tallies.iter().zip(1..).find(|(tally, _)| {
        let seen = tally.key.load(Relaxed);
        if seen == 0 && tally.key.compare_exchange(0, key, Relaxed, Relaxed).is_ok() {
            tally.errno.store(errno, Relaxed);
            tally.text.store(text.as_bytes());
        }
        tally.key.load(Relaxed) == key
    })
}

pub fn count_connect() {
    header().inspect(|header| _ = header.connects.fetch_add(1, Relaxed));
}

pub fn count_move() {
    header().inspect(|header| _ = header.moves.fetch_add(1, Relaxed));
}

pub fn count_failure(cause: &'static str, error: Errno) {
    if let Some((tally, _)) = tally(cause, error.0.unsigned_abs().max(1).into()) {
        tally.count.fetch_add(1, Relaxed);
    }
}

/// Says why a connection is on TCP.
pub fn note_reason(record: &Record, reason: &'static str, is_fall_back: bool) {
    let found = tally(reason, 0);
    record.reason.store(found.map_or(0, |(_, place)| place), Relaxed);
    if let Some((tally, _)) = found.filter(|_| is_fall_back) {
        tally.count.fetch_add(1, Relaxed);
    }
}
