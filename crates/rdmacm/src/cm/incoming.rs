//! The server's side, between a request and its answer.

use std::net::SocketAddr;
use std::{fmt, io};

use super::connection::{Connection, try_establish};
use super::endpoint::Endpoint;
use super::params::{Params, QpFacts};
use super::port::Port;
use super::qp::{Lent, NoQp, QueuePair};
use crate::internal::cm::{Param, RawEvent};

/// A client's request. It can be accepted once it has a QP. Dropping it rejects it.
pub struct Incoming<Q = NoQp> {
    qp: Q,
    endpoint: Endpoint,
    port: Port,
    private_data: Vec<u8>,
    depths: (u8, u8),
}

impl Incoming {
    pub(super) fn new(endpoint: Endpoint, request: &RawEvent) -> io::Result<Self> {
        let event = request.decode(false);
        let depths = match event.param {
            Some(Param::Connection(asked)) => (asked.initiator_depth, asked.responder_resources),
            _ => (0, 0),
        };
        let (port, private_data) = (endpoint.port()?, event.private_data().into());
        Ok(Self { qp: NoQp, endpoint, port, private_data, depths })
    }

    /// Takes a new QP on the device of [`port`](Self::port), and moves it to INIT. Receives can be
    /// posted from then on. Give `&mut qp` to keep the QP after a failure.
    pub fn with_qp<Q: QueuePair>(mut self, mut qp: Q) -> io::Result<Incoming<Q>> {
        self.endpoint.initialise_qp(&Lent::new(&mut qp))?;
        let Self { endpoint, port, private_data, depths, .. } = self;
        Ok(Incoming { qp, endpoint, port, private_data, depths })
    }
}

impl<Q> Incoming<Q> {
    /// The port that the request came to.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The address that the client asked for.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The client's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.peer_addr()
    }

    /// What the client gave in its connect. InfiniBand and RoCE pad it with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// How many of this end's reads and atomics the client will serve at once.
    pub fn initiator_depth(&self) -> u8 {
        self.depths.0
    }

    /// How many reads and atomics the client asks this end to serve at once.
    pub fn responder_resources(&self) -> u8 {
        self.depths.1
    }

    /// Refuses the client. InfiniBand and RoCE have room for 148 bytes of `private_data`.
    pub fn reject(mut self, private_data: impl AsRef<[u8]>) -> io::Result<()> {
        self.endpoint.call(|id| id.reject(0, private_data.as_ref()))
    }
}

impl<Q: QueuePair> Incoming<Q> {
    /// The QP, for posting receives.
    pub fn qp(&self) -> &Q {
        &self.qp
    }

    /// The QP, for a crate whose posts need it mutable.
    pub fn qp_mut(&mut self) -> &mut Q {
        &mut self.qp
    }

    /// Moves the QP to ready-to-send, replies, and waits for the client to confirm. A server that
    /// must not wait for one client calls it on a thread or task for each.
    pub fn accept(mut self, params: Params) -> io::Result<Connection<Q>> {
        let timeout = params.time_limit();
        self.reply(&params)?;
        self.endpoint.wait(timeout, |endpoint| try_establish(endpoint, &mut self.qp))?;
        Ok(Connection::new(self.endpoint, self.port, self.qp, self.private_data))
    }

    /// As [`accept`](Self::accept). Cancelling it ends the connection. The QP's `modify` is called
    /// on the task's own thread.
    #[cfg(feature = "tokio")]
    pub async fn accept_async(mut self, params: Params) -> io::Result<Connection<Q>> {
        let timeout = params.time_limit();
        self.reply(&params)?;
        self.endpoint.wait_async(timeout, |endpoint| try_establish(endpoint, &mut self.qp)).await?;
        Ok(Connection::new(self.endpoint, self.port, self.qp, self.private_data))
    }

    fn reply(&mut self, params: &Params) -> io::Result<()> {
        let offer = params.offer(QpFacts::of(&self.qp));
        self.endpoint.call(|id| id.accept(Some(&offer), Some(&Lent::new(&mut self.qp))))
    }
}

impl<Q> fmt::Debug for Incoming<Q> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.describe("Incoming", out)
    }
}
