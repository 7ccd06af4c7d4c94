//! Shared ownership.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::fallible::boxed;
use crate::primitives::{AtomicUsize, fence};
use abi::Result;

/// An `Arc` whose creation can fail.
pub struct Shared<T>(NonNull<Counted<T>>);

// The value comes first, so that a leak checker sees C's pointer to it as one to the block.
#[repr(C)]
struct Counted<T> {
    value: T,
    owners: AtomicUsize,
}

// SAFETY: the bounds are those of Arc.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: likewise.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(value: T) -> Result<Self> {
        let counted = boxed(Counted { value, owners: AtomicUsize::new(1) })?;
        Ok(Self(Box::leak(counted).into()))
    }

    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        this.0 == other.0
    }

    pub fn is_only_owner(&self) -> bool {
        self.counted().owners.load(Ordering::Acquire) == 1
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: it lives until its last owner is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        // As in Arc: only forgotten clones can get here, and a wrapped count would free the value.
        if self.counted().owners.fetch_add(1, Ordering::Relaxed) > usize::MAX / 2 {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().owners.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: this was the last owner, and the memory came from a Box.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
