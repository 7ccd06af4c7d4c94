//! Owning a record.

use std::ops::Deref;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use proto::status::{Record, State};

use super::table;

// SAFETY: zeroes are a record.
static SPARE: Record = unsafe { std::mem::zeroed() };

/// A number that no other id of this library has had in this process.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// A record, from [`Self::open`] until this is dropped. It is listed once it has a state.
pub struct Entry {
    record: AtomicPtr<Record>,
    /// The table's generation above the record's number, or 0.
    ticket: AtomicU64,
}

impl Default for Entry {
    #[inline]
    fn default() -> Self {
        Self { record: AtomicPtr::new(ptr::from_ref(&SPARE).cast_mut()), ticket: AtomicU64::new(0) }
    }
}

impl Entry {
    /// Its record's number in this process's table.
    fn number(&self) -> Option<u32> {
        let ticket = self.ticket.load(Relaxed);
        ((ticket >> 32) as u32 == table::generation()).then_some(ticket as u32)
    }

    pub fn is_open(&self) -> bool {
        self.number().is_some()
    }

    /// Takes a record, unless it has one that is not a parent process's.
    pub fn open(&self) {
        if !self.is_open()
            && let Some((record, number)) = table::take()
        {
            self.record.store(ptr::from_ref(record).cast_mut(), Relaxed);
            self.ticket.store(u64::from(table::generation()) << 32 | u64::from(number), Relaxed);
        }
    }

    pub fn set_state(&self, state: State) {
        self.state.store(state as u8, Release);
    }

    /// After this is dropped, it is another connection's.
    #[inline]
    pub fn record(&self) -> &'static Record {
        // SAFETY: no record is ever unmapped.
        unsafe { &*self.record.load(Relaxed) }
    }
}

impl Deref for Entry {
    type Target = Record;

    #[inline]
    fn deref(&self) -> &Record {
        self.record()
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.number() {
            table::give_back(self, number);
        }
    }
}
