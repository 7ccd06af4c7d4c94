//! What an `io::Error` of this crate carries.

use std::{fmt, io};

use crate::internal::cm::explain;
use crate::internal::diagnose::Failure;

/// A failure whose cause is known. The [`io::Error`]s of this crate hold one where there is more
/// to say than an `errno`; [`ErrorExt`] reads both kinds.
#[derive(Clone, Debug)]
pub struct Error {
    errno: i32,
    cause: String,
    remedy: String,
    private_data: Vec<u8>,
}

impl Error {
    /// The `errno` that the C library gives for this failure.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    /// What went wrong, in the words of the log.
    pub fn reason(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    /// What the peer gave with its reject, padded with zeroes on InfiniBand and RoCE. Otherwise
    /// it is empty.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}; {} (os error {})", self.cause, self.remedy, self.errno)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno).kind(), error)
    }
}

#[doc(hidden)]
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        with_private_data(failure, &[])
    }
}

pub(crate) fn with_private_data(failure: Failure, private_data: &[u8]) -> io::Error {
    let errno = failure.errno().0;
    let Some(found) = explain::diagnosis(&failure) else {
        return io::Error::from_raw_os_error(errno);
    };
    let (cause, remedy) = (found.cause().into(), found.remedy().into());
    Error { errno, cause, remedy, private_data: private_data.into() }.into()
}

/// Reads the `errno`, the cause and the remedy of an [`io::Error`] from this crate.
///
/// [`io::Error::raw_os_error`] is `None` for an error that has a cause, since an `io::Error` can
/// hold only one of the two. Its [`kind`](io::Error::kind) is always that of the `errno`.
///
/// ```
/// use rdmacm::ErrorExt;
///
/// fn report(error: &std::io::Error) {
///     if let (Some(reason), Some(remedy)) = (error.reason(), error.remedy()) {
///         eprintln!("{reason}\nTry this: {remedy}");
///     }
/// }
/// ```
pub trait ErrorExt {
    /// The `errno`, whether or not the cause is known.
    fn errno(&self) -> Option<i32>;

    /// The cause, if it is known. [`std::error::Error`] has taken the name `cause`.
    fn reason(&self) -> Option<&str>;

    /// What to do about it, if the cause is known.
    fn remedy(&self) -> Option<&str>;

    /// As [`Error::private_data`].
    fn private_data(&self) -> &[u8];
}

fn details(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

impl ErrorExt for io::Error {
    fn errno(&self) -> Option<i32> {
        self.raw_os_error().or_else(|| details(self).map(Error::errno))
    }

    fn reason(&self) -> Option<&str> {
        details(self).map(Error::reason)
    }

    fn remedy(&self) -> Option<&str> {
        details(self).map(Error::remedy)
    }

    fn private_data(&self) -> &[u8] {
        details(self).map_or(&[], Error::private_data)
    }
}

#[cfg(test)]
mod tests {
    use abi::Errno;

    use super::*;
    use crate::internal::diagnose::Problem;

    #[test]
    fn an_explained_failure_keeps_its_kind_and_errno() {
        let error = io::Error::from(Failure::new(Errno::ECONNREFUSED, Problem::Rejected(8)));
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
        assert_eq!(error.errno(), Some(libc::ECONNREFUSED));
        assert_eq!(error.reason(), Some("rejected, reason 8 (invalid service ID)"));
        assert!(error.remedy().unwrap().starts_with("nothing listens"));
    }

    #[test]
    fn a_bare_errno_is_a_plain_os_error() {
        let error = io::Error::from(Failure::from(Errno::EAGAIN));
        assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
        assert_eq!((error.errno(), error.reason()), (Some(libc::EAGAIN), None));
    }
}
