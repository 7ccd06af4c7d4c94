//! The functions that libibverbs has gained since rdma-core 28.
//!
//! Importing one would keep the library from loading there, so each is looked up on first use.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use abi::Errno;
use abi::verbs::*;

const MISSING: *mut c_void = ptr::without_provenance_mut(1);

/// Null while libibverbs is not loaded, which the preload puts off.
#[cold]
fn look_up(name: *const c_char) -> *mut c_void {
    // SAFETY: the names are C strings. A failure's message is not left for the program.
    Errno::preserving(|| unsafe {
        let mut address = libc::dlsym(libc::RTLD_DEFAULT, name);
        if address.is_null() {
            let library =
                libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !library.is_null() {
                address =
                    Some(libc::dlsym(library, name)).filter(|it| !it.is_null()).unwrap_or(MISSING);
            }
            libc::dlerror();
        }
        address
    })
}

fn find(known: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    let mut address = known.load(Ordering::Relaxed);
    if address.is_null() {
        address = look_up(name.as_ptr().cast());
        known.store(address, Ordering::Relaxed);
    }
    if address == MISSING { ptr::null_mut() } else { address }
}

macro_rules! optional {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)+) => {$(
        pub fn $name() -> Option<unsafe extern "C" fn($($kind),*) -> $result> {
            static KNOWN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
            // SAFETY: the symbol is null, or a function of this type.
            unsafe { std::mem::transmute(find(&KNOWN, concat!(stringify!($name), "\0"))) }
        }
    )+};
}

optional! {
    fn ibv_get_device_index(device: *mut ibv_device) -> c_int;
    fn ibv_query_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
    fn ibv_set_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
    fn _ibv_query_gid_ex(
        context: *mut ibv_context, port: u32, index: u32, entry: *mut ibv_gid_entry, flags: u32, size: usize
    ) -> c_int;
    fn ibv_is_fork_initialized() -> c_uint;
}
