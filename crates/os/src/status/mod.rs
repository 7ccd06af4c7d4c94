//! Writing the status table, which `rdmacm ss` reads through `/proc`.
//!
//! Nothing here takes a lock or uses the heap, and only opening or growing the table makes a system
//! call. A process that has no table, or no room in it, writes to a spare record.

mod entry;
mod table;
mod tally;

pub use entry::{Entry, next_serial};
pub use table::{forget_parents, log_cutoff, needs_opening, open, open_for_preload};
pub use tally::{count_connect, count_failure, count_move, note_reason};
