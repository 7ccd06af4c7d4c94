//! Descriptors and small files. Everything opened here closes on exec.

mod file;
mod limits;
mod owned;

pub use file::{access, any_matches, first_number, format_path, read_file, read_number, status_of};
pub use limits::{ensure_spare, limit, table_size};
pub use owned::{Fd, duplicate, is_marked, read, set_blocking, set_nonblocking, status, write};
