//! What runs when the process exits.

use std::ffi::{c_int, c_void};

use os::{cancel, exit};
use rdmacm::internal::socket;

/// Other libraries' destructors may still send, so the streams end after all of them.
extern "C" fn destructor() {
    extern "C" fn last(_status: c_int, _: *mut c_void) {
        // A stdio stream may write to an rsocket.
        exit::flush_streams();
        cancel::never(socket::end_streams);
    }
    if socket::is_running() {
        exit::after_destructors(last);
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destructor;
