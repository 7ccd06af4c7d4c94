//! What our calls do about signals.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr;

/// The kernel kills a thread that causes one of these while it is blocked.
pub(crate) const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// Runs `body` with this thread's signals blocked, but for `exceptions`.
pub(crate) fn with_blocked<R>(exceptions: &[c_int], body: impl FnOnce() -> R) -> R {
    struct SavedMask(libc::sigset_t);

    impl Drop for SavedMask {
        fn drop(&mut self) {
            // SAFETY: the set outlives the call.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }

    // SAFETY: each set is filled before it is read.
    let _saved = unsafe {
        let (mut blocked, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut blocked);
        exceptions.iter().for_each(|&signal| _ = libc::sigdelset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        SavedMask(before)
    };
    body()
}

/// Hold no lock: the handler runs before this returns.
pub fn raise_sigpipe() {
    // SAFETY: there are no pointers.
    unsafe { libc::raise(libc::SIGPIPE) };
}
