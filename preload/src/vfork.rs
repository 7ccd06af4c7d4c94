//! A child of `vfork` has our tables, but descriptors of its own. Its next file may take the number
//! of a socket that it has closed, and must not be taken for that.

use std::cell::Cell;
use std::ffi::c_int;
use std::ops::RangeInclusive;

thread_local! {
    /// The child that runs on this thread's stack, or 0, and the low numbers that it has closed.
    static CHILD: Cell<u32> = const { Cell::new(0) };
    static CLOSED: Cell<u128> = const { Cell::new(0) };
}

/// Whether this is such a child, and it has closed any.
#[inline]
pub fn has_closed_any() -> bool {
    if CHILD.get() != 0 && CHILD.get() != std::process::id() {
        CHILD.set(0);
    }
    CHILD.get() != 0
}

#[inline]
pub fn has_closed(fd: c_int) -> bool {
    has_closed_any() && CLOSED.get().unbounded_shr(fd.cast_unsigned()) & 1 != 0
}

pub fn note_close(range: RangeInclusive<u32>) {
    let from = |first| u128::MAX.unbounded_shl(first);
    let before = if has_closed_any() { CLOSED.get() } else { 0 };
    CLOSED.set(before | from(*range.start()) & !from(range.end().saturating_add(1)));
    CHILD.set(std::process::id());
}
