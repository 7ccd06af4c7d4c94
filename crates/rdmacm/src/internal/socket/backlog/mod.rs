//! A listener's backlog, which the listener shares with the sockets that it has yet to hand out.

mod entry;
mod requests;

pub use entry::BacklogEntry;
pub use requests::{Backlog, MAX_SILENT, Room};
