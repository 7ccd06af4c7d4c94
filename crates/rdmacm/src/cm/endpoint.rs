//! An id on a channel of its own, and waiting for its events.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{fmt, io};

use abi::Errno;
use abi::cma::*;
use abi::verbs::IBV_QPT_RC;
use os::poll;
use proto::address::Address;

use super::port::Port;
use crate::internal::cm::{Channel, Id, Placement, QueuePair, RawEvent, explain, fresh_uid};
use crate::internal::diagnose::{Explain, Failure, Problem};
use crate::{address, error};

pub struct Endpoint {
    id: Id,
    /// None only while this is dropped.
    channel: Option<Channel>,
}

/// How a step of the connection manager has ended.
pub struct Answer {
    pub kind: rdma_cm_event_type,
    pub private_data: Vec<u8>,
}

fn socket_addr(address: Option<Address>) -> io::Result<SocketAddr> {
    let address = address.ok_or(io::ErrorKind::NotConnected)?;
    Ok(address::from_core(&address).map_err(Failure::from)?)
}

impl Endpoint {
    pub fn new() -> io::Result<Self> {
        let opened = Channel::open_nonblocking().and_then(|channel| {
            let id = Id::create(channel.fd(), fresh_uid(), RDMA_PS_TCP, IBV_QPT_RC)?;
            Ok(Self { id, channel: Some(channel) })
        });
        Ok(opened.map_err(explain::logged_alone)?)
    }

    /// Runs a call on the id, and logs its failure.
    pub fn call<T, E: Into<Failure>>(
        &mut self,
        call: impl FnOnce(&mut Id) -> Result<T, E>,
    ) -> io::Result<T> {
        Ok(call(&mut self.id).map_err(|error| explain::logged(self.id.names(), error.into()))?)
    }

    pub fn initialise_qp(&mut self, qp: &dyn QueuePair) -> io::Result<()> {
        self.call(|id| {
            id.initialise_qp(qp).explain(|| Problem::Known {
                cause: "the QP could not be moved to INIT",
                remedy: "give a new reliable connected QP on the device of this port",
            })
        })
    }

    pub fn fd(&self) -> RawFd {
        self.channel.as_ref().map_or(-1, Channel::fd)
    }

    pub fn port(&self) -> io::Result<Port> {
        let route = self.id.route();
        let device = route.device().ok_or(Failure::from(Errno::ENODEV))?;
        Ok(Port::new(device.clone(), route.port()))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket_addr(self.id.route().source())
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket_addr(self.id.route().destination())
    }

    pub fn describe(&self, name: &str, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{name}({})", self.id.names())
    }

    fn fetch(&self) -> io::Result<Option<RawEvent>> {
        match RawEvent::fetch(self.fd()) {
            Err(Errno::EAGAIN) => Ok(None),
            result => Ok(Some(result.map_err(Failure::from)?)),
        }
    }

    /// The next event that ends a step, if one has come. An error event is an error.
    pub fn try_answer(&mut self, qp: Option<&dyn QueuePair>) -> io::Result<Option<Answer>> {
        while let Some(raw) = self.fetch()? {
            if let Some(answer) = self.handle(&raw, qp)? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    fn handle(&mut self, raw: &RawEvent, qp: Option<&dyn QueuePair>) -> io::Result<Option<Answer>> {
        let Some(event) = self.id.handle_event(raw, qp).filter(|event| !event.is_notice()) else {
            return Ok(None);
        };
        let private_data = event.private_data();
        event.result().map_err(|failure| error::with_private_data(failure, private_data))?;
        Ok(Some(Answer { kind: event.kind, private_data: private_data.into() }))
    }

    /// The next request to this listener, if one has come, with its event.
    pub fn try_request(&mut self) -> io::Result<Option<(Self, RawEvent)>> {
        while let Some(raw) = self.fetch()? {
            if !raw.is_request() {
                self.handle(&raw, None)?;
                continue;
            }
            let mut channel = None;
            let admitted = self.id.admit(&raw, || {
                let fd = channel.insert(Channel::open_nonblocking()?).fd();
                Ok(Placement { uid: fresh_uid(), channel: Some(fd) })
            });
            match admitted {
                Ok(id) => return Ok(Some((Self { id, channel }, raw))),
                Err(error) if error.is_shortage() => {
                    return Err(Failure::new(error, Problem::Admit).into());
                }
                // A client that has given up must not stop the server.
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// Repeats `attempt` whenever an event has come, until it has a result.
    pub fn wait<T>(
        &mut self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Self) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        let deadline = deadline_after(timeout);
        loop {
            if let Some(result) = attempt(self)? {
                return Ok(result);
            }
            match poll::poll(&mut [poll::readable(self.fd())], deadline) {
                Ok(0) => return Err(timed_out(timeout)),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(Failure::from(error).into()),
            }
        }
    }

    /// As [`Self::wait`]. Cancelling it loses nothing, since `attempt` does not await.
    #[cfg(feature = "tokio")]
    pub async fn wait_async<T>(
        &mut self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Self) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        use ::tokio::io::{Interest, unix::AsyncFd};

        #[allow(deprecated, reason = "its successor is unsafe, and `self` keeps the channel open")]
        let channel = AsyncFd::with_interest(self.fd(), Interest::READABLE)?;
        let deadline = deadline_after(timeout);
        loop {
            if let Some(result) = attempt(self)? {
                return Ok(result);
            }
            let mut guard = match deadline {
                Some(deadline) => ::tokio::time::timeout_at(deadline.into(), channel.readable())
                    .await
                    .map_err(|_| timed_out(timeout))?,
                None => channel.readable().await,
            }?;
            guard.clear_ready();
        }
    }
}

fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

fn timed_out(timeout: Option<Duration>) -> io::Error {
    let problem = Problem::Unanswered(timeout.unwrap_or(Duration::MAX));
    Failure::new(Errno::ETIMEDOUT, problem).into()
}

impl Drop for Endpoint {
    /// Destroying an id can wait for its peer, which a runtime's thread must not.
    fn drop(&mut self) {
        let detached = Id::detached(self.id.uid(), RDMA_PS_TCP, IBV_QPT_RC);
        let parts = (std::mem::replace(&mut self.id, detached), self.channel.take());
        #[cfg(feature = "tokio")]
        if let Ok(runtime) = ::tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(parts));
            return;
        }
        drop(parts);
    }
}
