//! Hooks into the process's exit.

use std::ffi::{c_int, c_void};
use std::ptr;

pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(hook) };
}

/// Flushes stdio's streams, as `exit` does last. glibc's `fcloseall` leaves them open.
pub fn flush_streams() {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    // SAFETY: there are no pointers.
    unsafe { fcloseall() };
}

/// Called from an ELF destructor, makes `hook` run after all the other ones.
pub fn after_destructors(hook: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the library is never unloaded. Unlike `atexit`, this is not tied to its destructor.
    if unsafe { on_exit(hook, ptr::null_mut()) } != 0 {
        hook(0, ptr::null_mut());
    }
}
