//! Living with `pthread_cancel`, which discards our frames without running destructors.
//!
//! Every C export runs [`with_cancel_disabled`]. Cancellation comes back only at a [`point`], where
//! no lock may be held and whatever a frame owns must have been passed through [`owning`].
//! Outside an export, as in a Rust program, a point is never cancelled.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

const CANCEL_ENABLE: c_int = 0;
const CANCEL_DISABLE: c_int = 1;

/// `struct _pthread_cleanup_buffer`, which libc fills.
type CleanupBuffer = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        routine: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
}

thread_local! {
    /// The cancel state in which the program called the innermost export.
    static CALLER_STATE: Cell<c_int> = const { Cell::new(CANCEL_DISABLE) };
}

fn set_state(state: c_int) -> c_int {
    let mut old = CANCEL_ENABLE;
    // SAFETY: `old` is writable.
    unsafe { pthread_setcancelstate(state, &mut old) };
    old
}

/// Runs `body` with cancellation disabled.
#[inline]
pub fn with_cancel_disabled<R>(body: impl FnOnce() -> R) -> R {
    /// Restores both states on a return, and on a panic.
    struct Saved {
        caller: c_int,
        outer: c_int,
    }

    impl Drop for Saved {
        #[inline]
        fn drop(&mut self) {
            CALLER_STATE.set(self.outer);
            set_state(self.caller);
        }
    }

    let caller = set_state(CANCEL_DISABLE);
    let _saved = Saved { caller, outer: CALLER_STATE.replace(caller) };
    body()
}

/// Runs `body` so that not even a [`point`] within it can be cancelled.
pub fn never<R>(body: impl FnOnce() -> R) -> R {
    with_cancel_disabled(|| with_cancel_disabled(body))
}

/// Runs a blocking libc call with the cancel state that the export's caller had.
pub fn point<R>(call: impl FnOnce() -> R) -> R {
    let before = set_state(CALLER_STATE.get());
    let result = call();
    set_state(before);
    result
}

/// Like [`point`], for a system call without effects that libc does not make cancellable.
#[cfg(not(test))]
pub(super) fn raw_point<R>(call: impl FnOnce() -> R) -> R {
    const CANCEL_ASYNCHRONOUS: c_int = 1;
    unsafe extern "C" {
        fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int;
    }

    point(|| {
        let mut kind = 0;
        // SAFETY: `call` owns nothing, so the thread may end at any of its instructions.
        unsafe { pthread_setcanceltype(CANCEL_ASYNCHRONOUS, &mut kind) };
        let result = call();
        // SAFETY: restores what was there.
        unsafe { pthread_setcanceltype(kind, &mut kind) };
        result
    })
}

/// Lends `value` to `body` and drops it afterwards, even if the thread is cancelled in `body`.
#[inline]
pub fn owning<T, R>(value: T, body: impl FnOnce(&mut T) -> R) -> R {
    unsafe extern "C" fn drop_value<T>(value: *mut c_void) {
        // SAFETY: libc runs this before it discards the frame below, which never resumes.
        unsafe { ptr::drop_in_place(value.cast::<T>()) }
    }

    /// Takes the handler off again on a return, and on a panic.
    struct Pushed<T>(*mut CleanupBuffer, *mut T);

    impl<T> Drop for Pushed<T> {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: the handler has not run, since after a cancellation no destructor does.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                ptr::drop_in_place(self.1);
            }
        }
    }

    let (mut value, mut buffer) = (ManuallyDrop::new(value), CleanupBuffer::uninit());
    let pushed = Pushed(&raw mut buffer, (&raw mut value).cast::<T>());
    // SAFETY: both stay in place until the pop, and exactly one of the two paths drops `value`.
    unsafe {
        _pthread_cleanup_push(pushed.0, drop_value::<T>, pushed.1.cast());
        body(&mut *pushed.1)
    }
}
