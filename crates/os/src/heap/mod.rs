//! Allocation that fails with ENOMEM where std's would abort the program.

mod fallible;
mod shared;

pub use fallible::{boxed, collect, push};
pub use shared::Shared;
