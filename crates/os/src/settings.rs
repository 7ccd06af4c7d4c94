//! The environment variables that configure the library.

use std::ffi::{CStr, c_char};

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// Parses a variable's value, trimmed. It is `None` if unset or blank, and in setuid programs.
pub fn variable<T>(name: &CStr, parse: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: the result is null or a C string, which stays while the environment does.
    let value = unsafe {
        let value = secure_getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    };
    Some(value?.to_bytes().trim_ascii()).filter(|value| !value.is_empty()).map(parse)
}
