//! libibverbs, which is loaded on first use. The linker sends each call of `verbs.in` here.

use std::ffi::{c_int, c_void};

use abi::Errno;
use verbs::{CompletionChannel, Context};

use super::real::Symbol;

/// No verb takes more arguments, and each is a number or a pointer.
type Verb = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> u64;

/// The process's own definition comes first, as it would for a library that is linked to it.
fn find(symbol: &Symbol) -> *mut c_void {
    let global = symbol.within(|| libc::RTLD_DEFAULT);
    if !global.is_null() {
        return global;
    }
    // SAFETY: the name is a C string.
    let load = || unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
    // A child would find the library half loaded.
    symbol.within(|| os::fork::with_fork_blocked(load))
}

macro_rules! verbs {
    ($($name:ident)*) => {$(
        #[unsafe(export_name = concat!("__wrap_", stringify!($name)))]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> u64 {
            static SYMBOL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            // SAFETY: the caller has passed this verb's arguments, and it ignores the others.
            unsafe {
                match std::mem::transmute::<*mut c_void, Option<Verb>>(find(&SYMBOL)) {
                    Some(verb) => verb(a, b, c, d, e, f),
                    None => missing(stringify!($name)),
                }
            }
        }
    )*};
}

include!("../../verbs.in");

/// Without the library no device is listed, so no verb that takes an object is reached.
fn missing(name: &str) -> u64 {
    Errno::EOPNOTSUPP.set();
    if matches!(name, "ibv_get_device_list" | "ibv_get_sysfs_path") { 0 } else { u64::MAX }
}

/// Gives a device's descriptors the numbers that `renumber` returns. Only the thread that opened
/// the device may call it, before any other has used that.
pub fn renumber_context(context: &Context, renumber: impl Fn(c_int) -> c_int) {
    let context = context.as_ptr();
    // SAFETY: the context is open, and libibverbs reads these members afresh for each call.
    unsafe {
        for fd in [&raw mut (*context).cmd_fd, &raw mut (*context).async_fd] {
            let moved = renumber(*fd);
            if moved != *fd {
                *fd = moved;
            }
        }
    }
}

/// Likewise for a new channel.
pub fn renumber_channel(channel: &CompletionChannel, renumber: impl Fn(c_int) -> c_int) {
    // SAFETY: as above.
    unsafe { (*channel.as_ptr()).fd = renumber(channel.fd()) }
}
