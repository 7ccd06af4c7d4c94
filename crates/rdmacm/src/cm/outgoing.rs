//! The client's side, between its route and its connect.

use std::net::SocketAddr;
use std::{fmt, io};

use super::connection::{Connection, try_establish};
use super::endpoint::Endpoint;
use super::params::{Params, QpFacts};
use super::port::Port;
use super::qp::{Lent, NoQp, QueuePair};

/// A route to a server, from [`resolve`](super::resolve). It can connect once it has a QP.
pub struct Outgoing<Q = NoQp> {
    qp: Q,
    endpoint: Endpoint,
    port: Port,
}

impl Outgoing {
    pub(super) fn new(endpoint: Endpoint) -> io::Result<Self> {
        Ok(Self { qp: NoQp, port: endpoint.port()?, endpoint })
    }

    /// Takes a new QP on the device of [`port`](Self::port), and moves it to INIT. Receives can be
    /// posted from then on. Give `&mut qp` to keep the QP after a failure.
    pub fn with_qp<Q: QueuePair>(mut self, mut qp: Q) -> io::Result<Outgoing<Q>> {
        self.endpoint.initialise_qp(&Lent::new(&mut qp))?;
        Ok(Outgoing { qp, endpoint: self.endpoint, port: self.port })
    }
}

impl<Q> Outgoing<Q> {
    /// The port that the route leaves by.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The server's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.peer_addr()
    }
}

impl<Q: QueuePair> Outgoing<Q> {
    /// The QP, for posting receives.
    pub fn qp(&self) -> &Q {
        &self.qp
    }

    /// The QP, for a crate whose posts need it mutable.
    pub fn qp_mut(&mut self) -> &mut Q {
        &mut self.qp
    }

    /// Connects, and moves the QP to ready-to-send.
    ///
    /// A reject is `ConnectionRefused`, and [`ErrorExt::private_data`](crate::ErrorExt) has what
    /// the server gave with it.
    pub fn connect(self, params: Params) -> io::Result<Connection<Q>> {
        let (Self { mut endpoint, port, mut qp }, timeout) = (self, params.time_limit());
        endpoint.call(|id| id.connect(Some(&params.offer(QpFacts::of(&qp))), None))?;
        let reply = endpoint.wait(timeout, |endpoint| try_establish(endpoint, &mut qp))?;
        Ok(Connection::new(endpoint, port, qp, reply))
    }

    /// As [`connect`](Self::connect). Cancelling it withdraws the request. The QP's `modify` is
    /// called on the task's own thread.
    #[cfg(feature = "tokio")]
    pub async fn connect_async(self, params: Params) -> io::Result<Connection<Q>> {
        let (Self { mut endpoint, port, mut qp }, timeout) = (self, params.time_limit());
        let facts = QpFacts::of(&qp);
        // Soft-iWARP connects TCP within the command.
        let request = move || {
            endpoint.call(|id| id.connect(Some(&params.offer(facts)), None)).map(|()| endpoint)
        };
        let mut endpoint = ::tokio::task::spawn_blocking(request).await??;
        let reply = endpoint.wait_async(timeout, |it| try_establish(it, &mut qp)).await?;
        Ok(Connection::new(endpoint, port, qp, reply))
    }
}

impl<Q> fmt::Debug for Outgoing<Q> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.describe("Outgoing", out)
    }
}
