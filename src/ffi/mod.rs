//! The exports. Each checks its pointers, makes one call, and sets `errno`.
//!
//! Their safety contract is the C API's: a pointer is null or points to what its type says.

mod addrinfo;
mod channel;
mod connection;
mod exit;
mod id;
mod multicast;
mod poll;
mod qp;
mod socket;
mod transfer;

use std::ffi::{c_int, c_void};
use std::fmt;
use std::time::Instant;

use crate::cma::id::CmId;
use crate::exposed::Exposed;
use abi::cma::rdma_cm_id;
use abi::{Errno, Result};
use os::cancel;
use os::log::{self, Level, debug};
use rdmacm::internal::cm::explain;
use rdmacm::internal::diagnose;

/// Runs the body of an export, and turns an error into `failure` with errno set.
#[inline]
fn export<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    cancel::with_cancel_disabled(body).unwrap_or_else(|error| {
        error.set();
        failure
    })
}

/// An export that returns 0 or -1.
fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    export(-1, || body().map(|()| 0))
}

/// An export that acts on a live id and returns 0 or -1.
fn on_id(
    call: &str,
    id: *mut rdma_cm_id,
    body: impl FnOnce(&CmId) -> diagnose::Result<()>,
) -> c_int {
    status(|| {
        let started = log::enabled(Level::Debug).then(Instant::now);
        cancel::owning(CmId::find(id)?, |id| {
            let result = body(id).map_err(|failure| {
                explain::warn(fmt::from_fn(|out| write!(out, "{}", id.names())), &failure);
                failure.errno()
            });
            if let Some(started) = started {
                let (micros, error) =
                    (started.elapsed().as_micros(), result.err().unwrap_or(Errno(0)));
                debug!("{}: {call}: {error}, in {micros} us", id.names());
            }
            result
        })
    })
}

/// A struct that the program must have passed.
///
/// # Safety
/// `pointer` is null or valid for `'a`.
unsafe fn required<'a, T>(pointer: *const T) -> Result<&'a Exposed<T>> {
    // SAFETY: by the caller.
    unsafe { Exposed::from_ptr(pointer) }.ok_or(Errno::EINVAL)
}

/// The bytes at `pointer`, or `None` if it is null and there should be some.
///
/// # Safety
/// `pointer` is null or has `length` bytes that stay for `'a`.
unsafe fn bytes<'a>(pointer: *const c_void, length: usize) -> Option<&'a [u8]> {
    if length == 0 {
        return Some(&[]);
    }
    let is_valid = !pointer.is_null() && isize::try_from(length).is_ok();
    // SAFETY: by the caller.
    is_valid.then(|| unsafe { std::slice::from_raw_parts(pointer.cast(), length) })
}
