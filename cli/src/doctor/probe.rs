//! An id that tries each step of a connection.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use abi::Errno;
use abi::cma::*;
use abi::verbs::{IBV_QPT_RC, ibv_qp_cap};
use os::poll;
use proto::address::Address;
use rdmacm::internal::cm::{Channel, Id, QueuePair, RawEvent, explain, fresh_uid};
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
    qp: Option<Qp>,
    id: Id,
    channel: Channel,
}

impl Probe {
    pub fn new() -> Result<Self> {
        let channel = Channel::open()?;
        let id = Id::create(channel.fd(), fresh_uid(), RDMA_PS_TCP, IBV_QPT_RC)?;
        Ok(Self { qp: None, id, channel })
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

    pub fn connect(&mut self, limit: Duration) -> Result<()> {
        let device = self.id.route().device().ok_or(Errno::ENODEV)?;
        let cq = CompletionQueue::new(device.context(), 2);
        let cq = cq.explain(|| device.queue_problem(Queue::Cq, 2))?;
        let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, ..FromZeros::new_zeroed() };
        let qp = Qp::new(&device.pd()?, &cq, QpKind::Reliable, cap);
        let qp = self.qp.insert(qp.explain(|| device.queue_problem(Queue::Qp, 1))?).as_ref();
        self.id.initialise_qp(&qp)?;
        self.id.connect(None, Some(&qp))?;
        self.finish(limit)
    }

    /// Waits for the event that ends a step.
    fn finish(&mut self, limit: Duration) -> Result<()> {
        let (deadline, qp) = (Instant::now() + limit, self.qp.as_ref().map(Qp::as_ref));
        loop {
            if poll::poll(&mut [poll::readable(self.channel.fd())], Some(deadline))? == 0 {
                return Err(Failure::new(Errno::ETIMEDOUT, Problem::Unanswered(limit)));
            }
            let raw = RawEvent::fetch(self.channel.fd())?;
            if let Some(event) =
                self.id.handle_event(&raw, qp.as_ref().map(|qp| qp as &dyn QueuePair))
                && !event.is_notice()
            {
                return event.result();
            }
        }
    }
}
