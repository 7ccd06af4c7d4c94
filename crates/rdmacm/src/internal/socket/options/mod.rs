//! Socket options.
//!
//! A kernel socket checks and stores the ordinary options. So they have the kernel's defaults,
//! limits and errors, and we read back those that we act on.

mod kernel_socket;
mod sizes;
mod store;
mod values;

pub use sizes::Sizes;
pub use store::{OptionStore, put_integer, restricts_peers};
#[cfg(test)]
pub use values::KeepAlive;
pub use values::{Liveness, Options};
