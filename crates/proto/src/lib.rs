//! Formats and protocol logic, with no I/O, clock or lock.

#![forbid(unsafe_code)]

pub mod acm;
pub mod address;
pub mod datagram;
pub mod migration;
pub mod netlink;
pub mod path;
pub mod peers;
pub mod reject;
pub mod settings;
pub mod status;
pub mod stream;
pub mod tos;
pub mod ucma;

/// The part of an array that is in use.
#[inline]
fn filled<T>(array: &[T], length: usize) -> &[T] {
    debug_assert!(length <= array.len(), "{length} of {} are said to be filled", array.len());
    array.get(..length).unwrap_or(array)
}
