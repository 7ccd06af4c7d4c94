//! A failure, as plain facts.

use std::collections::TryReserveError;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use abi::Errno;
use abi::address::sockaddr_ib;
use os::log::Text;
use proto::address::Address;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy)]
pub struct Failure {
    errno: Errno,
    problem: Option<Problem>,
}

/// The step that failed.
#[derive(Clone, Copy)]
pub enum Problem {
    /// One that needs no further facts.
    Known {
        cause: &'static str,
        remedy: &'static str,
    },

    NoDevice,
    OpenChannel,
    /// The kernel's version of the connection manager's ABI.
    AbiVersion(u32),
    OpenDevice {
        name: ShortName<64>,
        node: ShortName<16>,
    },
    /// The kernel chose the device with this GUID, which libibverbs does not list.
    Unlisted(u64),

    CreateId,
    /// The id was to do this before it had a device.
    TooEarly(&'static str),
    /// The id was to do this without a QP.
    NoQp(&'static str),
    /// The kernel refused a command. EINVAL means that the id lacks what the command `needs`.
    Command {
        action: &'static str,
        needs: &'static str,
    },

    Bind(Endpoint),
    Listen,
    /// Not a failure of the call: the listener has a loopback address.
    ListenOnLoopback(Endpoint),
    ResolveAddress {
        source: Option<Endpoint>,
        peer: Endpoint,
        port_is_down: bool,
    },
    ResolveRoute {
        /// An end that is a loopback address.
        loopback: Option<IpAddr>,
    },

    Connect,
    Depth {
        name: &'static str,
        asked: u8,
        limit: u8,
    },
    PrivateData {
        length: usize,
        limit: u8,
    },
    /// With InfiniBand's reason.
    Rejected(i32),
    /// On a transport that gives no reason, with the one that has the same cause.
    RejectedLike(i32),
    Unreachable,
    /// The program's own time-out, of this length, has passed.
    Unanswered(Duration),
    /// An error event with this name.
    Event(&'static str),
    /// A request could not be given an id.
    Admit,

    CreateQueue {
        queue: Queue,
        entries: u32,
        /// The device's.
        limit: u32,
    },
    /// Doing this would pin about so many bytes.
    PinMemory {
        action: &'static str,
        bytes: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Queue {
    Cq,
    Qp,
    Srq,
}

impl Failure {
    pub fn new(errno: Errno, problem: Problem) -> Self {
        Self { errno, problem: Some(problem) }
    }

    pub fn explained(errno: Errno, cause: &'static str, remedy: &'static str) -> Self {
        Self::new(errno, Problem::Known { cause, remedy })
    }

    pub fn errno(&self) -> Errno {
        self.errno
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

impl From<Errno> for Failure {
    #[inline]
    fn from(errno: Errno) -> Self {
        Self { errno, problem: None }
    }
}

impl From<TryReserveError> for Failure {
    fn from(error: TryReserveError) -> Self {
        Errno::from(error).into()
    }
}

impl From<Failure> for Errno {
    #[inline]
    fn from(failure: Failure) -> Self {
        failure.errno
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errno.fmt(out)
    }
}

pub trait Explain<T> {
    /// Names the step that failed, unless a more exact one has been named.
    fn explain(self, problem: impl FnOnce() -> Problem) -> Result<T>;
}

impl<T, E: Into<Failure>> Explain<T> for std::result::Result<T, E> {
    #[inline]
    fn explain(self, problem: impl FnOnce() -> Problem) -> Result<T> {
        self.map_err(|error| {
            let failure = error.into();
            Failure::new(failure.errno, failure.problem.unwrap_or_else(problem))
        })
    }
}

/// An address in less room than an [`Address`] takes.
#[derive(Clone, Copy, PartialEq)]
pub struct Endpoint([u8; size_of::<sockaddr_ib>()]);

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        Self(truncated(address.bytes()))
    }
}

impl Endpoint {
    pub fn address(&self) -> Address {
        let whole = Address::from_bytes(&self.0).unwrap_or(Address::any(libc::AF_UNSPEC));
        Address::from_storage(&whole.storage()).unwrap_or(whole)
    }
}

/// The first `N` bytes of a name.
#[derive(Clone, Copy)]
pub struct ShortName<const N: usize>([u8; N]);

impl<const N: usize> From<&[u8]> for ShortName<N> {
    fn from(name: &[u8]) -> Self {
        Self(truncated(name))
    }
}

impl<const N: usize> fmt::Display for ShortName<N> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::until_nul(&self.0).fmt(out)
    }
}

fn truncated<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}
