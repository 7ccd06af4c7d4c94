//! A TCP socket of the program's.

mod locked;
mod record;

pub use locked::{Locked, deliver_completions};
pub use record::{
    CONNECTIONS, Connection, Flags, Request, epoch, is_standard_stream, next_epoch, transitions,
};
