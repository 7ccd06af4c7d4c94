//! The C types and constants that we share with programs, libibverbs and the kernel.

// These mirror C declarations whole and by their C names, used here or not.
#![allow(non_camel_case_types)]

pub mod address;
pub mod cma;
mod errno;
pub mod linux;
pub mod rsocket;
pub mod sa;
pub mod ucm;
pub mod ucma;
pub mod verbs;

pub use errno::{Errno, Result};
