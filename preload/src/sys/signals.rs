//! Keeping signal handlers and cancellation out while we hold a lock.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr;

use abi::Errno;
use libc::sigset_t;
use os::cancel;

/// Shows that this thread takes no signal and cannot be cancelled.
pub struct Critical {
    /// The program's.
    mask: sigset_t,
}

#[inline]
fn swap_mask(mask: &sigset_t, before: *mut sigset_t) {
    // SAFETY: both sets outlive the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, before) };
}

#[inline]
fn all() -> sigset_t {
    // SAFETY: sigfillset fills it.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

/// Runs `body`, and leaves errno as it was. A handler may jump out of the last step, so all that
/// needs undoing is undone before it.
#[inline]
pub fn critical<R>(body: impl FnOnce(&Critical) -> R) -> R {
    let mut critical = Critical { mask: all() };
    swap_mask(&all(), &mut critical.mask);
    let result = Errno::preserving(|| cancel::with_cancel_disabled(|| body(&critical)));
    swap_mask(&critical.mask, ptr::null_mut());
    result
}

impl Critical {
    pub fn program_mask(&self) -> &sigset_t {
        &self.mask
    }

    /// Lets the program's signals in during `sleep`. Hold no lock. A handler may jump out, so the
    /// cancel state is the program's too.
    pub fn allow<R>(&self, sleep: impl FnOnce() -> R) -> R {
        cancel::point(|| {
            swap_mask(&self.mask, ptr::null_mut());
            let result = sleep();
            swap_mask(&all(), ptr::null_mut());
            result
        })
    }

    /// If a handler is waiting to run, says whether it would restart a call.
    pub fn pending_handler(&self) -> Option<bool> {
        // SAFETY: these calls only read the settings, into zeroed values.
        unsafe {
            let mut pending = zeroed();
            libc::sigpending(&mut pending);
            let is_due = |&signal: &c_int| {
                libc::sigismember(&pending, signal) == 1
                    && libc::sigismember(&self.mask, signal) == 0
            };
            let restarts = |signal| {
                let mut action: libc::sigaction = zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                let is_handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
                is_handled.then_some(action.sa_flags & libc::SA_RESTART != 0)
            };
            (1..=libc::SIGRTMAX()).filter(is_due).filter_map(restarts).reduce(|a, b| a && b)
        }
    }
}

/// Whether a signal's frame is on the stack. What is below it may hold any of libc's locks.
pub fn is_in_handler() -> bool {
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }
    unsafe extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: the frame is the unwinder's, and `found` is the number below.
        unsafe {
            _Unwind_GetIPInfo(frame, found.cast());
            if *found.cast::<c_int>() == 0 { GO_ON } else { STOP }
        }
    }

    let mut found: c_int = 0;
    // Before glibc 2.35 the unwinder takes a lock of the loader's, which a child would find held.
    // SAFETY: the number outlives the call.
    os::fork::with_fork_blocked(|| unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) });
    found != 0
}

/// A call that need not sleep is still a cancellation point.
#[inline]
pub fn test_cancel() {
    unsafe extern "C" {
        fn pthread_testcancel();
    }
    // SAFETY: there are no pointers.
    unsafe { pthread_testcancel() }
}
