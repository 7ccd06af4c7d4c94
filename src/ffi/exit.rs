//! What runs when the process exits.

use std::ffi::{c_int, c_void};

use crate::rsocket::exit;
use os::{cancel, thread};

/// Other libraries' destructors may still send, so the streams end after all of them.
extern "C" fn destructor() {
    extern "C" fn last(_status: c_int, _: *mut c_void) {
        // A stream may write to an rsocket.
        thread::flush_streams();
        // The inner call finds cancellation off, and so keeps it off in the waits.
        cancel::never(exit::end_streams);
    }
    if exit::is_due() {
        thread::after_destructors(last);
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destructor;
