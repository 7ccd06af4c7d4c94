//! The functions that stand in front of libc's. Their safety contract is libc's.

/// Defines exports. Each body is one unsafe block, since all that it does is pass on the
/// program's arguments, or read them as libc would.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: the program keeps the contract of libc's function of this name.
            unsafe { $body }
        }
    )*};
}

mod by_number;
mod data;
mod descriptors;
mod exit;
mod processes;
mod sockets;
mod waiting;

use abi::Result;

/// Turns an error into -1 with errno set.
#[inline]
fn status<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        error.set();
        T::from(-1)
    })
}

/// Likewise for a count.
#[inline]
fn size(result: Result<usize>) -> isize {
    status(result.map(usize::cast_signed))
}

unsafe extern "C" {
    fn __chk_fail() -> !;
}

/// What the fortified forms add: they end the program if its buffer is too small.
fn check_room(needed: usize, room: usize) {
    if needed > room {
        // SAFETY: there are no arguments.
        unsafe { __chk_fail() }
    }
}
