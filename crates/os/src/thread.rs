//! The library's own threads.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr;

use super::heap;
use abi::{Errno, Result};

thread_local! {
    static IS_LIBRARY: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread's calls to libc are ours. The preload passes those straight on.
#[inline]
pub fn is_library() -> bool {
    IS_LIBRARY.get()
}

/// Makes the calls of `body` ours, on a thread of the program's. No signal handler may run in it.
pub fn as_library<R>(body: impl FnOnce() -> R) -> R {
    let before = IS_LIBRARY.replace(true);
    let result = body();
    IS_LIBRARY.set(before);
    result
}

/// Starts a thread that takes none of the program's signals and is never joined.
/// A panic in `body` aborts the process.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> Result<()> {
    extern "C" fn start<F: FnOnce()>(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box, and the name is a C string.
        let body = unsafe {
            let (name, body) = *Box::from_raw(argument.cast::<(&CStr, F)>());
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            body
        };
        as_library(body);
        ptr::null_mut()
    }

    let argument = Box::into_raw(heap::boxed((name, body))?);
    // SAFETY: each value is filled before it is read, and this thread's mask is put back.
    unsafe {
        let (mut all, mut before, mut thread) = (zeroed(), zeroed(), MaybeUninit::uninit());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let code =
            libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start::<F>, argument.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        if code != 0 {
            drop(Box::from_raw(argument));
            // A socket call's EAGAIN would mean something else.
            return Err(Errno::ENOMEM);
        }
        libc::pthread_detach(thread.assume_init());
    }
    Ok(())
}
