//! An id that tries each step of a connection.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::Errno;
use abi::cma::*;
use abi::verbs::{IBV_QPT_RC, ibv_qp_cap};
use os::poll;
use proto::address::Address;
use rdmacm::internal::cm::{
    Channel, Id, Offer, Placement, QueuePair, RawEvent, Route, explain, fresh_uid,
};
use rdmacm::internal::diagnose::{Explain, Failure, Problem, Queue, Result, general_remedy};
use verbs::{CompletionQueue, Qp, QpKind};
use zerocopy::FromZeros;

/// Added where the kernel has a time-out of its own, which has the better explanation.
const GRACE: Duration = Duration::from_secs(20);

/// The cause and the remedy, in the words of the log.
pub fn finding(failure: &Failure) -> String {
    match explain::diagnosis(failure) {
        Some(diagnosis) => diagnosis.to_string(),
        None => format!("{}; {}", failure.errno(), general_remedy(failure.errno())),
    }
}

/// Dropping it disconnects. The members are dropped in this order.
pub struct Probe {
    queues: Option<(Qp, CompletionQueue)>,
    id: Id,
    channel: Channel,
    private_data: Vec<u8>,
}

impl Probe {
    pub fn new() -> Result<Self> {
        let channel = Channel::open()?;
        let id = Id::create(channel.fd(), fresh_uid(), RDMA_PS_TCP, IBV_QPT_RC)?;
        Ok(Self { queues: None, id, channel, private_data: Vec::new() })
    }

    /// Its device and port, as "rxe0/1".
    fn port(&self) -> Result<String> {
        let (device, port) = self.id.names().port.ok_or(Errno::ENODEV)?;
        Ok(format!("{device}/{port}"))
    }

    /// Returns the port.
    pub fn bind(&mut self, address: SocketAddr) -> Result<String> {
        self.id.bind(&Address::from(address))?;
        self.port()
    }

    /// Returns the port.
    pub fn resolve_address(&mut self, peer: SocketAddr, limit: Duration) -> Result<String> {
        self.id.resolve_addr(None, &Address::from(peer), limit.as_millis() as u32)?;
        self.finish(limit + GRACE)?;
        self.port()
    }

    pub fn resolve_route(&mut self, limit: Duration) -> Result<()> {
        let choice = self.id.route_query(&[])?.run(limit.as_millis() as u32);
        self.id.resolve_route(&choice)?;
        self.finish(limit + GRACE)
    }

    pub fn listen(&mut self, address: SocketAddr) -> Result<()> {
        self.id.bind(&Address::from(address))?;
        self.id.listen(0)
    }

    /// Waits for a listener's next client. `None` if that has gone again.
    pub fn next_request(&mut self) -> Result<Option<Self>> {
        let raw = RawEvent::fetch(self.channel.fd())?;
        if !raw.is_request() {
            return self
                .id
                .handle_event(&raw, None)
                .map_or(Ok(()), |it| it.result())
                .map(|()| None);
        }
        let channel = Channel::open().inspect_err(|_| raw.reject())?;
        let place = || Ok(Placement { uid: fresh_uid(), channel: Some(channel.fd()) });
        Ok(self.id.admit(&raw, place).ok().map(|id| Self {
            queues: None,
            id,
            channel,
            private_data: Vec::new(),
        }))
    }

    pub fn route(&self) -> &Route {
        self.id.route()
    }

    pub fn channel(&self) -> RawFd {
        self.channel.fd()
    }

    /// Makes the QP, which takes `depth` sends and as many receives.
    pub fn make_queues(&mut self, depth: u32) -> Result<()> {
        let device = self.id.route().device().ok_or(Errno::ENODEV)?;
        let cq = CompletionQueue::new(device.context(), 2 * depth);
        let cq = cq.explain(|| device.queue_problem(Queue::Cq, 2 * depth))?;
        let cap = ibv_qp_cap { max_send_wr: depth, max_recv_wr: depth, ..FromZeros::new_zeroed() };
        let qp = Qp::new(&device.pd()?, &cq, QpKind::Reliable, cap);
        let qp = qp.explain(|| device.queue_problem(Queue::Qp, depth))?;
        self.id.initialise_qp(&qp.as_ref())?;
        self.queues = Some((qp, cq));
        Ok(())
    }

    pub fn queues(&mut self) -> Result<&mut (Qp, CompletionQueue)> {
        Ok(self.queues.as_mut().ok_or(Errno::EINVAL)?)
    }

    pub fn connect(&mut self, limit: Duration) -> Result<()> {
        let qp = self.queues.as_ref().ok_or(Errno::EINVAL)?.0.as_ref();
        self.id.connect(None, Some(&qp))?;
        self.finish(limit)
    }

    pub fn accept(&mut self, private_data: &[u8], limit: Duration) -> Result<()> {
        let qp = self.queues.as_ref().ok_or(Errno::EINVAL)?.0.as_ref();
        self.id.accept(Some(&Offer { private_data, ..Offer::default() }), Some(&qp))?;
        self.finish(limit)
    }

    pub fn reject(&mut self, private_data: &[u8]) -> Result<()> {
        self.id.reject(0, private_data)
    }

    /// That of the last event.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Waits for the event that ends a step.
    fn finish(&mut self, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        loop {
            if poll::poll(&mut [poll::readable(self.channel.fd())], Some(deadline))? == 0 {
                return Err(Failure::new(Errno::ETIMEDOUT, Problem::Unanswered(limit)));
            }
            if let Some(result) = self.take_event() {
                return result;
            }
        }
    }

    /// The channel must be readable. `None` if the event ends nothing.
    pub fn take_event(&mut self) -> Option<Result<()>> {
        let raw = match RawEvent::fetch(self.channel.fd()) {
            Ok(raw) => raw,
            Err(error) => return Some(Err(error.into())),
        };
        let qp = self.queues.as_ref().map(|(qp, _)| qp.as_ref());
        let event = self.id.handle_event(&raw, qp.as_ref().map(|qp| qp as &dyn QueuePair))?;
        self.private_data = event.private_data().into();
        (!event.is_notice()).then(|| event.result())
    }
}
