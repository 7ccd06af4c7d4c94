//! Keeping a provider's queues whole across `fork`.
//!
//! Before Linux 5.9 a fork makes pinned pages copy-on-write, so the parent's next write moves its
//! queues from under the adapter. `ibv_fork_init` has libibverbs keep them from the child.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::bindings::{ibv_fork_init, status};
use crate::optional::ibv_is_fork_initialized;
use abi::Errno;
use abi::verbs::IBV_FORK_DISABLED;
use os::fork;
use os::host::kernel_version;
use os::log::warning;

static IS_PROTECTED: AtomicBool = AtomicBool::new(false);

/// Call it before making any queue. It does nothing where the kernel copies pinned pages itself.
pub fn protect_queues() {
    let is_exposed = match kernel_version() {
        Some(version) if version < (5, 9) => true,
        // Asking takes a descriptor, and without one libibverbs answers as for an old kernel.
        Some(version) if version >= (5, 13) => false,
        // SAFETY: it takes no argument.
        _ => ibv_is_fork_initialized().is_some_and(|ask| unsafe { ask() } == IBV_FORK_DISABLED),
    };
    if !is_exposed {
        return;
    }
    // SAFETY: it takes no argument.
    match status(unsafe { ibv_fork_init() }) {
        Ok(()) => IS_PROTECTED.store(true, Ordering::Relaxed),
        Err(Errno::EINVAL) => warning!(
            "it is too late for ibv_fork_init, so on this kernel a fork can break rsockets; call it first, or set RDMAV_FORK_SAFE=1"
        ),
        Err(error) => {
            warning!("ibv_fork_init failed, so on this kernel a fork can break rsockets: {error}")
        }
    }
}

/// Runs a verb that pins or frees memory. With protection it takes a lock that a child would inherit.
pub(crate) fn guarded<R>(verb: impl FnOnce() -> R) -> R {
    if IS_PROTECTED.load(Ordering::Relaxed) { fork::with_fork_blocked(verb) } else { verb() }
}
