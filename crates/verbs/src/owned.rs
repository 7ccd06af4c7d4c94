//! Ownership of one libibverbs object.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use abi::verbs::*;
use abi::{Errno, Result};
use os::log::warning;

use crate::bindings::*;
use crate::fork;

/// An object with a verb that destroys it.
///
/// # Safety
/// Any thread may use and destroy the object.
pub unsafe trait Resource {
    /// A failure leaves the object as it was, and is logged.
    ///
    /// # Safety
    /// The object is alive, and is not used again.
    unsafe fn destroy(object: *mut Self) -> Result<()>;
}

/// An object that is destroyed with this value.
pub struct Owned<T: Resource>(NonNull<T>);

// SAFETY: by `Resource`.
unsafe impl<T: Resource> Send for Owned<T> {}
// SAFETY: a shared one gives out only its pointer.
unsafe impl<T: Resource> Sync for Owned<T> {}

impl<T: Resource> Owned<T> {
    /// # Safety
    /// `pointer` is null, or a live `T` that nothing else destroys and whose parents outlive this.
    pub unsafe fn from_raw(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// Runs a verb that returns a new object, or null with errno set.
    ///
    /// # Safety
    /// What `create` returns is as for [`Self::from_raw`].
    pub(crate) unsafe fn create(create: impl FnOnce() -> *mut T) -> Result<Self> {
        Errno::preserving(|| {
            // Some providers fail without setting errno.
            Errno::EIO.set();
            NonNull::new(fork::guarded(create)).map(Self).ok_or_else(Errno::last)
        })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// Leaves the object to the caller.
    pub fn into_raw(self) -> *mut T {
        ManuallyDrop::new(self).as_ptr()
    }

    /// As dropping it. After a failure the object is leaked.
    pub(crate) fn destroy(self) -> Result<()> {
        // SAFETY: this was its only owner.
        unsafe { T::destroy(self.into_raw()) }
    }
}

impl<T: Resource> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        let _ = unsafe { T::destroy(self.as_ptr()) };
    }
}

/// A destructor cannot report a failure, so the log does.
fn run_destructor(verb: &str, destroy: impl FnOnce() -> c_int) -> Result<()> {
    let result = Errno::preserving(|| status(fork::guarded(destroy)));
    if let Err(error) = result {
        let remedy = match error {
            Errno::EBUSY => "first detach or destroy what still uses it",
            Errno::EIO => "its device was removed",
            _ => "see the kernel's log",
        };
        warning!("{verb} failed, and the object is leaked: {error}; {remedy}");
    }
    result
}

macro_rules! destructors {
    ($($object:ty => $destroy:ident,)+) => {$(
        // SAFETY: libibverbs' objects belong to no thread.
        unsafe impl Resource for $object {
            unsafe fn destroy(object: *mut Self) -> Result<()> {
                // SAFETY: by the caller.
                run_destructor(stringify!($destroy), || unsafe { $destroy(object) })
            }
        }
    )+};
}

destructors! {
    ibv_context => ibv_close_device,
    ibv_pd => ibv_dealloc_pd,
    ibv_comp_channel => ibv_destroy_comp_channel,
    ibv_cq => ibv_destroy_cq,
    ibv_mr => ibv_dereg_mr,
    ibv_ah => ibv_destroy_ah,
    ibv_srq => ibv_destroy_srq,
    ibv_qp => ibv_destroy_qp,
}

// SAFETY: libibverbs' objects belong to no thread.
unsafe impl Resource for ibv_xrcd {
    unsafe fn destroy(xrcd: *mut Self) -> Result<()> {
        // SAFETY: the domain is alive, so its context is, and the operation is that context's.
        unsafe {
            let close = extended_op!((*xrcd).context, close_xrcd)?;
            run_destructor("ibv_close_xrcd", || close(xrcd))
        }
    }
}
