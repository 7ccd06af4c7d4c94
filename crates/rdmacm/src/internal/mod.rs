//! What the public modules, the C library and the command are built on. It is safe to call, but it
//! may change in any release.

#![allow(missing_docs)]

pub mod cm;
pub mod diagnose;
pub mod resolve;
pub mod socket;
pub mod watchdog;
