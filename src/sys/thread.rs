//! Threads and signals.

use std::ffi::{CStr, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr;

use crate::abi::{Errno, Result};

/// Starts a thread that takes none of the program's signals and is never joined.
pub fn spawn(name: &CStr, body: fn()) -> Result<()> {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` passed a `fn()`.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(body)() };
        ptr::null_mut()
    }

    // SAFETY: each value is filled before it is read, and this thread's mask is put back.
    unsafe {
        let (mut all, mut before, mut thread) = (zeroed(), zeroed(), MaybeUninit::uninit());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let code =
            libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start, body as *mut c_void);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        if code != 0 {
            // A socket call's EAGAIN would mean something else.
            return Err(Errno::ENOMEM);
        }
        libc::pthread_setname_np(thread.assume_init(), name.as_ptr());
        libc::pthread_detach(thread.assume_init());
    }
    Ok(())
}

pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(hook) };
}

/// Whether another thread can make progress while this one spins.
pub fn has_other_cpus() -> bool {
    // SAFETY: the size is the set's.
    unsafe {
        let mut cpus = zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cpus) != 0
            || libc::CPU_COUNT(&cpus) > 1
    }
}

/// Hold no lock: the handler runs before this returns.
pub fn raise_sigpipe() {
    // SAFETY: there are no pointers.
    unsafe { libc::raise(libc::SIGPIPE) };
}

/// Whether every handler that can have interrupted this thread has `SA_RESTART`.
pub fn handlers_restart() -> bool {
    const FAULTS: [i32; 7] = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGTRAP,
        libc::SIGSYS,
        libc::SIGABRT,
    ];
    // SAFETY: these calls only read the settings, into zeroed values.
    unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal)).all(|signal| {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let is_handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
            // A one-shot handler has removed itself by now.
            let may_have_run = is_handled || action.sa_flags & libc::SA_RESETHAND != 0;
            !may_have_run
                || action.sa_flags & libc::SA_RESTART != 0
                || libc::sigismember(&blocked, signal) == 1
        })
    }
}
