//! Waiting for clients.

use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use super::endpoint::Endpoint;
use super::incoming::Incoming;
use super::options::Options;

/// A server's RDMA port.
///
/// ```no_run
/// use rdmacm::cm::{Listener, Params, Port, QueuePair};
///
/// fn serve<Q: QueuePair>(make_qp: impl Fn(&Port) -> Q) -> std::io::Result<()> {
///     let mut listener = Listener::bind("0.0.0.0:7471")?;
///     loop {
///         let request = listener.next_request()?;
///         if !request.private_data().starts_with(b"v1") {
///             request.reject("upgrade first")?;
///             continue;
///         }
///         let qp = make_qp(request.port());
///         request.with_qp(qp)?.accept(Params::new())?.wait_disconnected(None)?;
///     }
/// }
/// ```
pub struct Listener(Endpoint);

impl Listener {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self(endpoint)
    }

    /// Listens on the first of the addresses that works. Port 0 lets the kernel choose.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Options::default().listen(address).map(Self)
    }

    /// As [`bind`](Self::bind), on one of the runtime's blocking threads.
    #[cfg(feature = "tokio")]
    pub async fn bind_async(address: impl ::tokio::net::ToSocketAddrs) -> io::Result<Self> {
        super::options::off_runtime(address, |all| Self::bind(all)).await
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// The next request, if one has come.
    ///
    /// It fails if the listener's device has been removed. It also fails when a request was
    /// rejected for lack of memory or descriptors; the listener then goes on working.
    pub fn try_next_request(&mut self) -> io::Result<Option<Incoming>> {
        try_next(&mut self.0)
    }

    /// Waits for the next request. It fails as [`try_next_request`](Self::try_next_request) does.
    pub fn next_request(&mut self) -> io::Result<Incoming> {
        self.0.wait(None, try_next)
    }

    /// As [`next_request`](Self::next_request). It is cancel-safe. The first request to come by a
    /// device that the process has not used opens that device, on the task's own thread.
    #[cfg(feature = "tokio")]
    pub async fn next_request_async(&mut self) -> io::Result<Incoming> {
        self.0.wait_async(None, try_next).await
    }
}

fn try_next(listener: &mut Endpoint) -> io::Result<Option<Incoming>> {
    listener.try_request()?.map(|(endpoint, event)| Incoming::new(endpoint, &event)).transpose()
}

impl fmt::Debug for Listener {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("Listener", out)
    }
}
