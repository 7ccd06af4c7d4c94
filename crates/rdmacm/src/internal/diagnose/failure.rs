//! A failure, as plain facts.

use std::collections::TryReserveError;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use abi::Errno;
use abi::address::sockaddr_ib;
use os::log::Text;
use proto::address::Address;
use proto::reject::{self, BY_PROGRAM, NO_LISTENER};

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
    /// The reason says that the program refused, but so it does when no listener has the address.
    RejectedWithoutData,
    /// On a transport that gives no reason, with the one that has the same cause.
    RejectedLike(i32),
    Unreachable,
    /// A time-out of this length has passed: the program's, or `RDMACM_CONNECT_TIMEOUT_MS`.
    Unanswered(Duration),
    /// The port has been down for `RDMACM_LINK_DOWN_MS`, which is this.
    LinkDown(Duration),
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

    /// What it is counted under. `None` if it has no cause of its own.
    pub fn name(&self) -> Option<&'static str> {
        Some(match *self.problem()? {
            Problem::ListenOnLoopback(_) => return None,
            Problem::Known { cause, .. } => cause,
            Problem::NoDevice | Problem::Unlisted(_) => "there is no RDMA device",
            Problem::OpenChannel | Problem::AbiVersion(_) => "cannot open a channel",
            Problem::OpenDevice { .. } => "cannot open a device",
            Problem::CreateId => "cannot create an id",
            Problem::TooEarly(_) | Problem::NoQp(_) | Problem::Command { .. } => {
                "a call was refused in the id's state"
            }
            Problem::Depth { .. } | Problem::PrivateData { .. } => "a parameter is over its limit",
            Problem::Bind(_) => "cannot bind",
            Problem::Listen => "cannot listen",
            Problem::ResolveAddress { .. } => "cannot resolve an address",
            Problem::ResolveRoute { .. } => "no route",
            Problem::Connect => "cannot connect",
            Problem::Rejected(NO_LISTENER) | Problem::RejectedLike(NO_LISTENER) => {
                "rejected: nothing listens"
            }
            Problem::Rejected(BY_PROGRAM) | Problem::RejectedLike(_) => {
                "rejected by the peer's program"
            }
            Problem::RejectedWithoutData => "rejected by the peer's program, or at another address",
            Problem::Rejected(reason) => reject::describe(reason).0,
            Problem::Unreachable | Problem::Unanswered(_) => "the peer did not answer",
            Problem::LinkDown(_) => "the port stayed down",
            Problem::Event(name) => name,
            Problem::Admit => "a request could not be set up",
            Problem::CreateQueue { .. } => "cannot create a queue",
            Problem::PinMemory { .. } => "cannot pin memory",
        })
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
