//! Waiting for descriptors.

use std::ffi::c_int;

/// rping and its relatives wait for their event channels with this.
#[unsafe(no_mangle)]
unsafe extern "C" fn rpoll(fds: *mut libc::pollfd, nfds: libc::nfds_t, timeout: c_int) -> c_int {
    // SAFETY: the contract is poll's.
    unsafe { libc::poll(fds, nfds, timeout) }
}
