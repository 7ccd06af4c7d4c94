//! Resolving and listening, with options.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::listener::Listener;
use super::options::Options;
use super::outgoing::Outgoing;

/// Finds the device and the route to the first of the addresses that has them.
pub fn resolve(address: impl ToSocketAddrs) -> io::Result<Outgoing> {
    Builder::new().resolve(address)
}

/// As [`resolve`], on one of the runtime's blocking threads.
#[cfg(feature = "tokio")]
pub async fn resolve_async(address: impl ::tokio::net::ToSocketAddrs) -> io::Result<Outgoing> {
    Builder::new().resolve_async(address).await
}

/// The options that must be set before a route is resolved, or before a listener starts.
///
/// ```no_run
/// let outgoing = rdmacm::cm::Builder::new().type_of_service(104).resolve("192.0.2.1:7471")?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Builder(Options);

impl Builder {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The local address of a client. By default the routing table chooses.
    pub fn source(self, ip: IpAddr) -> Self {
        Self(Options { source: Some(ip), ..self.0 })
    }

    /// The type of service, which on RoCE holds the DSCP. By default `RDMACM_TOS` chooses.
    pub fn type_of_service(self, tos: u8) -> Self {
        Self(Options { tos: Some(tos), ..self.0 })
    }

    /// How long the address, and then the route, may take to resolve. The default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Options { timeout, ..self.0 })
    }

    /// How many requests may wait for a listener. The default is the kernel's, usually 1,024.
    pub fn backlog(self, requests: u32) -> Self {
        Self(Options { backlog: requests.try_into().unwrap_or(i32::MAX), ..self.0 })
    }

    /// As [`resolve`].
    pub fn resolve(self, address: impl ToSocketAddrs) -> io::Result<Outgoing> {
        Outgoing::new(self.0.resolve(address)?)
    }

    /// As [`resolve_async`].
    #[cfg(feature = "tokio")]
    pub async fn resolve_async(
        self,
        address: impl ::tokio::net::ToSocketAddrs,
    ) -> io::Result<Outgoing> {
        super::options::off_runtime(address, move |all| self.resolve(all)).await
    }

    /// As [`Listener::bind`].
    pub fn listen(self, address: impl ToSocketAddrs) -> io::Result<Listener> {
        self.0.listen(address).map(Listener::new)
    }

    /// As [`Listener::bind_async`].
    #[cfg(feature = "tokio")]
    pub async fn listen_async(
        self,
        address: impl ::tokio::net::ToSocketAddrs,
    ) -> io::Result<Listener> {
        super::options::off_runtime(address, move |all| self.listen(all)).await
    }
}
