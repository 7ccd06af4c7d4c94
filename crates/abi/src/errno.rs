//! The error type of the whole library.

use std::collections::TryReserveError;
use std::ffi::{CStr, c_int};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

macro_rules! from_libc {
    ($($name:ident)*) => {
        impl Errno {
            $(pub const $name: Self = Self(libc::$name);)*
        }
    };
}

from_libc! {
    EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADE EBADF EBUSY ECONNABORTED
    ECONNREFUSED ECONNRESET EDESTADDRREQ EEXIST EFAULT EHOSTUNREACH EINPROGRESS EINTR EINVAL EIO
    EISCONN ELOOP EMFILE EMSGSIZE ENETDOWN ENETUNREACH ENFILE ENODATA ENODEV ENOENT ENOMEM
    ENOPROTOOPT ENOSYS ENOTCONN ENOTSOCK EOPNOTSUPP EPERM EPIPE EPROTO EPROTONOSUPPORT
    ESOCKTNOSUPPORT ETIMEDOUT
}

impl Errno {
    /// Whether the process ran out of something that it may get back.
    pub fn is_shortage(self) -> bool {
        matches!(self, Self::EMFILE | Self::ENFILE | Self::ENOMEM)
    }
}

#[allow(unsafe_code)]
impl Errno {
    pub fn last() -> Self {
        // SAFETY: libc gives each thread a valid errno location.
        Self(unsafe { *libc::__errno_location() })
    }

    pub fn set(self) {
        // SAFETY: as in `last`.
        unsafe { *libc::__errno_location() = self.0 }
    }

    /// Runs `call`, and puts errno back as it was.
    pub fn preserving<R>(call: impl FnOnce() -> R) -> R {
        let before = Self::last();
        let result = call();
        before.set();
        result
    }
}

#[allow(unsafe_code)]
impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0u8; 96];
        // SAFETY: the length is the buffer's.
        unsafe { libc::strerror_r(self.0, text.as_mut_ptr().cast(), text.len()) };
        CStr::from_bytes_until_nul(&text)
            .map_err(|_| fmt::Error)?
            .to_bytes()
            .escape_ascii()
            .fmt(out)
    }
}

impl From<TryReserveError> for Errno {
    fn from(_: TryReserveError) -> Self {
        Self::ENOMEM
    }
}
