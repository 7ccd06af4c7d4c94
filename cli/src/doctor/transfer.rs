//! Checked data between two doctors. The listener sends each message back as it came.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use abi::Errno;
use abi::verbs::IBV_WC_RETRY_EXC_ERR;
use os::poll;
use proto::path::mtu_bytes;
use rdmacm::internal::cm::Route;
use rdmacm::internal::diagnose::{Explain, Failure, Problem};
use verbs::{Batch, Completion, Destination, Outcome, Region, Request};

use crate::pattern::pattern;
use crate::probe::{Probe, finding};

/// A listener's private data is this, and then its port's MTU.
const MAGIC: &[u8; 16] = b"rdmacm doctor 1\0";
pub const MESSAGE: usize = 32 * 1024;
/// A client has so many messages under way.
const WINDOW: u64 = 4;
pub const SLOTS: u64 = 4 * WINDOW;

pub fn greeting(mtu: u16) -> Vec<u8> {
    [&MAGIC[..], &mtu.to_be_bytes()].concat()
}

/// The listener's MTU, if the listener is a doctor.
pub fn greeted(private_data: &[u8]) -> Option<u16> {
    private_data.strip_prefix(MAGIC)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// The MTU of the path, which the client chooses, and that of this end's port. iWARP has none.
pub fn mtus(route: &Route) -> Option<(u16, u16)> {
    let port = route.device()?.context().query_port(route.port()).ok()?;
    Some((mtu_bytes(route.paths().first()?.mtu.into()), mtu_bytes(port.active_mtu)))
}

pub enum Fault {
    /// Packets were lost for good, or nothing came in time.
    Silence,
    Disconnected,
    Corrupt,
    Status(u32),
    Local(Box<Failure>),
}

impl<T: Into<Failure>> From<T> for Fault {
    fn from(error: T) -> Self {
        Self::Local(Box::new(error.into()))
    }
}

impl Fault {
    pub fn words(&self) -> String {
        match self {
            Self::Silence => "no answer came; check that the network loses no RDMA packets".into(),
            Self::Disconnected => "the peer disconnected; see its output".into(),
            Self::Corrupt => {
                "the data came back changed; check the adapters and the hosts' memory".into()
            }
            Self::Status(status) => {
                format!("a transfer failed with status {status}; see the kernel's log")
            }
            Self::Local(failure) => finding(failure),
        }
    }
}

/// The members are dropped in this order.
pub struct Exchange {
    pub probe: Probe,
    /// A place for a message in each slot.
    memory: Region,
    completions: VecDeque<Completion>,
    limit: Duration,
}

impl Exchange {
    /// The probe has queues for [`SLOTS`]. `limit` bounds each wait.
    pub fn new(probe: Probe, limit: Duration) -> Result<Self, Failure> {
        let (pd, bytes) =
            (probe.route().device().ok_or(Errno::ENODEV)?.pd()?, SLOTS as usize * MESSAGE);
        let memory = Region::new(&pd, bytes, 0);
        let memory =
            memory.explain(|| Problem::PinMemory { action: "register the test's data", bytes })?;
        Ok(Self { probe, memory, completions: VecDeque::new(), limit })
    }

    pub fn post_receive(&mut self, slot: u64) -> Result<(), Failure> {
        let place = self.memory.local(slot as usize * MESSAGE, MESSAGE);
        Ok(self.probe.queues()?.0.post_receives([(slot, Some(place))].into_iter())?)
    }

    fn post_send(&mut self, slot: u64, length: usize) -> Result<(), Failure> {
        let data = Some(self.memory.local(slot as usize * MESSAGE, length));
        Ok(self.probe.queues()?.0.post(Some(slot), [Request { data, to: Destination::Queue }])?)
    }

    /// The next completion's slot, with its length if it is a receive's.
    fn next(&mut self) -> Result<(u64, Option<usize>), Fault> {
        let (deadline, mut batch) = (Instant::now() + self.limit, Batch::default());
        loop {
            if let Some(Completion { id, outcome }) = self.completions.pop_front() {
                return match outcome {
                    Outcome::Sent => Ok((id, None)),
                    Outcome::Received { length, .. } => Ok((id, Some(length as usize))),
                    Outcome::Failed(IBV_WC_RETRY_EXC_ERR) => Err(Fault::Silence),
                    Outcome::Failed(abi::verbs::IBV_WC_WR_FLUSH_ERR) => Err(Fault::Disconnected),
                    Outcome::Failed(status) => Err(Fault::Status(status)),
                };
            }
            let channel = self.probe.channel();
            let cq = &mut self.probe.queues()?.1;
            cq.arm().and_then(|()| cq.poll(&mut batch))?;
            self.completions.extend(batch.iter());
            if !batch.is_empty() {
                continue;
            }
            let mut entries = [cq.fd(), channel].map(poll::readable);
            if poll::poll(&mut entries, Some(deadline))? == 0 {
                return Err(Fault::Silence);
            }
            cq.take_event()?;
            if entries[0].revents == 0 && self.probe.take_event().is_some() {
                return Err(Fault::Disconnected);
            }
        }
    }

    /// For the listener, which has posted a receive in each slot. It ends with a fault.
    pub fn echo(&mut self, bytes: &mut u64) -> Result<(), Fault> {
        loop {
            match self.next()? {
                (slot, Some(length)) => {
                    *bytes += length as u64;
                    self.post_send(slot, length)?;
                }
                (slot, None) => self.post_receive(slot)?,
            }
        }
    }

    /// Sends `count` messages with up to `window` under way, and checks each echo. Returns when
    /// each came, from the start.
    pub fn send(&mut self, length: usize, count: u64, window: u64) -> Result<Vec<Duration>, Fault> {
        let window = window.min(WINDOW);
        let data = pattern(2 * MESSAGE);
        let message = |number: u64| &data[number as usize * 251 % MESSAGE..][..length];
        let (start, mut times, mut echo) = (Instant::now(), Vec::new(), vec![0; length]);
        let (mut posted, mut completed) = (0, 0);
        while completed < count || (times.len() as u64) < count {
            while posted < count.min(completed.min(times.len() as u64) + window) {
                self.post_receive(WINDOW + posted % WINDOW)?;
                self.memory.write((posted % WINDOW) as usize * MESSAGE, message(posted));
                self.post_send(posted % WINDOW, length)?;
                posted += 1;
            }
            match self.next()? {
                (_, None) => completed += 1,
                (slot, Some(received)) => {
                    self.memory.read(slot as usize * MESSAGE, &mut echo);
                    if received != length || echo != message(times.len() as u64) {
                        return Err(Fault::Corrupt);
                    }
                    times.push(start.elapsed());
                }
            }
        }
        Ok(times)
    }
}
