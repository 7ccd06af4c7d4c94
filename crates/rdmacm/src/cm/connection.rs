//! An established connection.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use abi::Errno;
use abi::cma::{RDMA_CM_EVENT_DISCONNECTED, RDMA_CM_EVENT_ESTABLISHED};

use super::endpoint::{Answer, Endpoint};
use super::port::Port;
use super::qp::{Lent, QueuePair};
use crate::internal::diagnose::Failure;

/// A connection whose QP is ready to send. Dropping it drops the QP, and disconnects.
pub struct Connection<Q> {
    qp: Q,
    endpoint: Endpoint,
    port: Port,
    private_data: Vec<u8>,
    has_ended: bool,
}

/// The end of a handshake: the peer's private data, if it has come.
pub(super) fn try_establish(
    endpoint: &mut Endpoint,
    qp: &mut impl QueuePair,
) -> io::Result<Option<Vec<u8>>> {
    match endpoint.try_answer(Some(&Lent::new(qp)))? {
        Some(Answer { kind: RDMA_CM_EVENT_ESTABLISHED, private_data }) => Ok(Some(private_data)),
        Some(_) => {
            let (cause, remedy) = ("the peer disconnected in the handshake", "see the peer's log");
            Err(Failure::explained(Errno::ECONNRESET, cause, remedy).into())
        }
        None => Ok(None),
    }
}

/// Takes in the events that have come. After the peer's disconnect, ours flushes the QP.
fn try_end(endpoint: &mut Endpoint, qp: &mut impl QueuePair) -> io::Result<Option<()>> {
    let qp = Lent::new(qp);
    while let Some(answer) = endpoint.try_answer(Some(&qp))? {
        if answer.kind == RDMA_CM_EVENT_DISCONNECTED {
            // An iWARP QP has closed by itself, and may refuse this.
            let _ = endpoint.call(|id| id.disconnect(Some(&qp)));
            return Ok(Some(()));
        }
    }
    Ok(None)
}

impl<Q: QueuePair> Connection<Q> {
    pub(super) fn new(endpoint: Endpoint, port: Port, qp: Q, private_data: Vec<u8>) -> Self {
        Self { qp, endpoint, port, private_data, has_ended: false }
    }

    /// The QP, for posting work.
    pub fn qp(&self) -> &Q {
        &self.qp
    }

    /// The QP, for a crate whose posts need it mutable.
    pub fn qp_mut(&mut self) -> &mut Q {
        &mut self.qp
    }

    /// The port that it uses.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.peer_addr()
    }

    /// What the peer gave in its connect or accept. InfiniBand and RoCE pad it with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Tells the peer, and flushes the QP's outstanding work. It does not wait for the peer.
    pub fn disconnect(&mut self) -> io::Result<()> {
        if self.is_connected()? {
            self.endpoint.call(|id| id.disconnect(Some(&Lent::new(&mut self.qp))))?;
        }
        Ok(())
    }

    /// Whether the disconnect is still to come. It does not wait.
    ///
    /// This and the waits below are what notice the peer's disconnect, answer it, and flush the QP.
    /// They fail once if the device has been removed.
    pub fn is_connected(&mut self) -> io::Result<bool> {
        Ok(end_once(&mut self.endpoint, &mut self.qp, &mut self.has_ended)?.is_none())
    }

    /// Waits until the peer has disconnected, or has answered our disconnect. After `timeout` it
    /// fails with `TimedOut`, and may be called again.
    pub fn wait_disconnected(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let Self { endpoint, qp, has_ended, .. } = self;
        match endpoint.wait(timeout, |endpoint| end_once(endpoint, qp, has_ended)) {
            // A connection that lasts is no failure to be explained.
            Err(_) if !*has_ended => Err(io::Error::from_raw_os_error(libc::ETIMEDOUT)),
            result => result,
        }
    }

    /// As [`wait_disconnected`](Self::wait_disconnected), without a limit. It is cancel-safe.
    #[cfg(feature = "tokio")]
    pub async fn wait_disconnected_async(&mut self) -> io::Result<()> {
        let Self { endpoint, qp, has_ended, .. } = self;
        endpoint.wait_async(None, |endpoint| end_once(endpoint, qp, has_ended)).await
    }
}

fn end_once(
    endpoint: &mut Endpoint,
    qp: &mut impl QueuePair,
    has_ended: &mut bool,
) -> io::Result<Option<()>> {
    let ended = if *has_ended { Ok(Some(())) } else { try_end(endpoint, qp) };
    *has_ended = !matches!(ended, Ok(None));
    ended
}

impl<Q> fmt::Debug for Connection<Q> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.describe("Connection", out)
    }
}
