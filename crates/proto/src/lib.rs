//! Formats and protocol logic, with no I/O, clock or lock.

#![forbid(unsafe_code)]

pub mod acm;
pub mod address;
pub mod datagram;
pub mod handover;
pub mod netlink;
pub mod path;
pub mod reject;
pub mod stream;
pub mod tos;
pub mod ucma;
