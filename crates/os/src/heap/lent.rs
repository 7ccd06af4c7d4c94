//! A value that goes back to where it came from.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// Dropping it hands the value to `give_back`, with `lender`.
pub struct Lent<T, L: Copy> {
    value: ManuallyDrop<T>,
    lender: L,
    give_back: fn(L, T),
}

impl<T, L: Copy> Lent<T, L> {
    pub fn new(value: T, lender: L, give_back: fn(L, T)) -> Self {
        Self { value: ManuallyDrop::new(value), lender, give_back }
    }
}

impl<T, L: Copy> Deref for Lent<T, L> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T, L: Copy> DerefMut for Lent<T, L> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T, L: Copy> Drop for Lent<T, L> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        (self.give_back)(self.lender, unsafe { ManuallyDrop::take(&mut self.value) });
    }
}
