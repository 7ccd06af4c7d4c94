//! The system's libibverbs, bound directly.
//!
//! Each object is an `Owned<ibv_*>` while it is ours, and is used through its `Handle`.

mod bindings;
mod device;
pub mod fork;
mod members;
mod queue;
mod region;
mod transfer;

pub use device::DeviceList;
pub use queue::{unmarshal_ah_attr, unmarshal_qp_attr};
pub use region::{Local, ProgramMemory, Region};
pub use transfer::{Completions, Destination, Request};

use std::ffi::c_int;

use crate::memory::{Owned, Resource};
use abi::{Errno, Result};
use os::log::warning;

/// Converts a verb's status, which is an errno value, or in some providers negative.
fn status(code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(Errno::last()),
        _ => Err(Errno(code.saturating_abs())),
    }
}

/// Runs a verb that returns a new object, or null with errno set.
///
/// # Safety
/// `create` returns null or an object that nothing else owns.
unsafe fn created<T: Resource>(create: impl FnOnce() -> *mut T) -> Result<Owned<T>> {
    // Some providers fail without setting errno.
    Errno::preserving(|| {
        Errno::EIO.set();
        // SAFETY: by the caller.
        unsafe { Owned::new(fork::guarded(create)) }.ok_or_else(Errno::last)
    })
}

/// Runs the verb that destroys an object. Its callers can seldom report a failure, so the log does.
fn destroyed(verb: &str, destroy: impl FnOnce() -> c_int) -> Result<()> {
    Errno::preserving(|| status(fork::guarded(destroy))).inspect_err(|&error| {
        let remedy = match error {
            Errno::EBUSY => "first detach or destroy what still uses it",
            Errno::EIO => "its device was removed",
            _ => "see the kernel's log",
        };
        warning!("{verb} failed, and the object is leaked: {error}; {remedy}");
    })
}
