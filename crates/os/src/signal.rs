//! What a socket call does about signals.

use std::mem::zeroed;
use std::ptr;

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
