//! Allocation that fails with ENOMEM where std's would abort the program.

mod fallible;
mod lent;
mod permanent;
mod shared;

pub use fallible::{boxed, collect, push};
pub use lent::Lent;
pub use permanent::{bytes_forever, forever};
pub use shared::Shared;
