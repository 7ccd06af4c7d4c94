//! The settings, and the forms in which people write them.

mod file;
mod form;
mod list;

pub use file::{
    BadLine, FILE, FILE_LIMIT, SOCKET_DIRECTORY, SOCKET_FILE_LIMIT, assignments, lines, size,
    value_in,
};
pub use form::{Fault, Form, LEVELS, level, number};
pub use list::*;
