//! The end of the process. Our work for it comes after every exit handler and destructor, since
//! any of them may still use any descriptor.
//!
//! Handlers run in reverse order, and the one that runs the destructors is registered after the
//! libraries' constructors. So ours is registered ahead of all: in our constructor, or when an
//! earlier one registers its own.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::lifecycle;
use crate::sys::real::{self, ExitHandler, StatusHandler};

exports!(
    fn __cxa_atexit(
        handler: Option<ExitHandler>,
        argument: *mut c_void,
        file: *mut c_void,
    ) -> c_int {
        register();
        real::__cxa_atexit(handler, argument, file)
    }

    fn on_exit(handler: Option<StatusHandler>, argument: *mut c_void) -> c_int {
        register();
        real::on_exit(handler, argument)
    }

    fn _exit(status: c_int) {
        lifecycle::before_exit(false);
        real::_exit(status);
    }

    fn _Exit(status: c_int) {
        _exit(status);
    }
);

pub(super) fn register() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, SeqCst) {
        // SAFETY: the handler is never unloaded.
        unsafe { real::on_exit(Some(finish), ptr::null_mut()) };
    }
}

extern "C" fn finish(_: c_int, _: *mut c_void) {
    lifecycle::before_exit(true);
}
