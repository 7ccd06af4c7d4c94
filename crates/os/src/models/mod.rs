//! loom runs each model in every order that its threads and the memory model allow. It reports a
//! thread that sleeps for ever, and a race on an [`Unguarded`].

mod locks;
mod ownership;
pub mod primitives;
mod wake_ups;

use loom::cell::Cell;

/// A number that only the code under test protects.
struct Unguarded(Cell<u32>);

// SAFETY: loom runs one thread at a time, and fails the test if two accesses could race.
unsafe impl Sync for Unguarded {}

impl Unguarded {
    fn new(value: u32) -> Self {
        Self(Cell::new(value))
    }

    fn get(&self) -> u32 {
        self.0.get()
    }

    fn replace(&self, value: u32) -> u32 {
        self.0.replace(value)
    }
}
