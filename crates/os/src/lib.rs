//! Safe forms of what we need from libc.
//!
//! The unit tests are loom's models, and run on its atomics. All other tests are in `tests/`.

#![allow(unsafe_code)]

pub mod buffers;
pub mod cancel;
pub mod exit;
pub mod fd;
pub mod fork;
pub mod heap;
pub mod host;
pub mod job;
pub mod log;
pub mod net;
pub mod pages;
pub mod poll;
pub mod settings;
pub mod signal;
pub mod slab;
pub mod status;
pub mod stream;
pub mod sync;
pub mod table;
pub mod thread;
pub mod time;
pub mod ucma;
pub mod wake;

#[cfg(test)]
mod models;
#[cfg(not(test))]
mod primitives;
#[cfg(test)]
use models::primitives;

use abi::{Errno, Result};

/// Converts libc's "-1 and errno".
fn checked<T: PartialEq + From<i8>>(result: T) -> Result<T> {
    if result == T::from(-1) { Err(Errno::last()) } else { Ok(result) }
}
