//! What a socket call does about signals.

/// Hold no lock: the handler runs before this returns.
pub fn raise_sigpipe() {
    // SAFETY: there are no pointers.
    unsafe { libc::raise(libc::SIGPIPE) };
}
