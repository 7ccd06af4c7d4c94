//! Memory that can be had in a signal handler.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use zerocopy::FromZeros;

/// A zeroed `T` that is mapped on first use, and never unmapped.
pub struct Mapped<T>(AtomicPtr<T>);

impl<T: FromZeros + Sync> Mapped<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: it is null, or mapped for good.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// `sharing` is `MAP_PRIVATE`, or `MAP_SHARED` for one `T` among all forks.
    pub fn get_or_map(&self, sharing: libc::c_int) -> Option<&T> {
        if self.get().is_none() {
            let (access, size) = (libc::PROT_READ | libc::PROT_WRITE, size_of::<T>());
            let (none, order) = (ptr::null_mut(), Ordering::SeqCst);
            // SAFETY: the mapping is new, and only unmapped if no other thread has seen it.
            unsafe {
                let fresh = libc::mmap(none, size, access, sharing | libc::MAP_ANONYMOUS, -1, 0);
                if fresh != libc::MAP_FAILED
                    && self.0.compare_exchange(none.cast(), fresh.cast(), order, order).is_err()
                {
                    libc::munmap(fresh, size);
                }
            }
        }
        self.get()
    }
}
