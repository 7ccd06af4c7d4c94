//! The end of the process. Our work for it comes after every exit handler and destructor, since
//! any of them may still use any descriptor.
//!
//! Handlers run in reverse order, and the one that runs the destructors is registered after the
//! libraries' constructors. So ours is registered ahead of all: in our constructor, or when an
//! earlier one registers its own.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::ending;
use crate::os::symbols::{self, ExitHandler, StatusHandler, real};

/// librdmacm's handlers, which must also deliver what the destructors send.
static POSTPONED: [AtomicPtr<c_void>; 8] = [const { AtomicPtr::new(ptr::null_mut()) }; 8];

exports!(
    fn __cxa_atexit(
        handler: Option<ExitHandler>,
        argument: *mut c_void,
        file: *mut c_void,
    ) -> c_int {
        register();
        if argument.is_null() && handler.is_some_and(postpone) {
            return 0;
        }
        real::__cxa_atexit(handler, argument, file)
    }

    fn on_exit(handler: Option<StatusHandler>, argument: *mut c_void) -> c_int {
        register();
        real::on_exit(handler, argument)
    }

    fn _exit(status: c_int) {
        ending::before_exit(false);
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

fn postpone(handler: ExitHandler) -> bool {
    let handler = handler as *mut c_void;
    let holds = |place: &AtomicPtr<c_void>| {
        let taken = place.compare_exchange(ptr::null_mut(), handler, SeqCst, SeqCst);
        taken.err().is_none_or(|other| other == handler)
    };
    symbols::is_librdmacms(handler.addr()) && POSTPONED.iter().any(holds)
}

extern "C" fn finish(_: c_int, _: *mut c_void) {
    for place in POSTPONED.iter().rev() {
        // SAFETY: it is null, or a handler that was registered with a null argument.
        unsafe {
            let handler = place.swap(ptr::null_mut(), SeqCst);
            if let Some(handler) = std::mem::transmute::<*mut c_void, Option<ExitHandler>>(handler)
            {
                handler(ptr::null_mut());
            }
        }
    }
    ending::before_exit(true);
}
