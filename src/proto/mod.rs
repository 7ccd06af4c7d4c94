//! Formats and protocol logic, with no I/O, clock or lock.

pub mod acm;
pub mod address;
pub mod netlink;
pub mod path;
pub mod reject;
pub mod tos;
pub mod ucma;
