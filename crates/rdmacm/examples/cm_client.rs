//! A client of rdma-core's `rdma_server`: it sends 16 bytes, and receives 16.
//!
//! The verbs are those of `rdmacm-verbs`. Any crate's will do whose QP can be given as a pointer.

use std::error::Error;
use std::{env, io, thread};

use abi::verbs::ibv_qp_cap;
use rdmacm::cm::{self, Params};
use verbs::{Batch, CompletionQueue, Context, Destination, DeviceList};
use verbs::{Outcome, Pd, Qp, QpKind, Region, Request};
use zerocopy::FromZeros;

const MESSAGE: usize = 16;

fn os_error(error: abi::Errno) -> io::Error {
    io::Error::from_raw_os_error(error.0)
}

fn open_device(name: &str) -> abi::Result<Context> {
    let devices = DeviceList::scan()?;
    let device = devices.iter().find(|device| device.name().as_bytes() == name.as_bytes());
    Context::open(device.ok_or(abi::Errno::ENODEV)?)
}

fn make_queues(context: &Context) -> abi::Result<(Qp, CompletionQueue, Region)> {
    let (pd, cq) = (Pd::new(context)?, CompletionQueue::new(context, 2)?);
    let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, ..FromZeros::new_zeroed() };
    Ok((Qp::new(&pd, &cq, QpKind::Reliable, cap)?, cq, Region::new(&pd, 2 * MESSAGE, 0)?))
}

fn main() -> Result<(), Box<dyn Error>> {
    let outgoing = cm::resolve(env::args().nth(1).ok_or("usage: cm_client ADDRESS:PORT")?)?;
    let context = open_device(outgoing.port().device_name()).map_err(os_error)?;
    let (qp, cq, memory) = make_queues(&context).map_err(os_error)?;

    let outgoing = outgoing.with_qp(qp.as_ref())?;
    qp.post_receives([(0, Some(memory.local(0, MESSAGE)))].into_iter()).map_err(os_error)?;
    let mut connection = outgoing.connect(Params::new())?;
    println!("connected to {} on {:?}", connection.peer_addr()?, connection.port());

    memory.write(MESSAGE, b"hello from Rust!");
    let request = Request { data: Some(memory.local(MESSAGE, MESSAGE)), to: Destination::Queue };
    qp.post(None, [request]).map_err(os_error)?;
    let mut batch = Batch::default();
    while batch.is_empty() {
        thread::yield_now();
        cq.poll(&mut batch).map_err(os_error)?;
    }
    match batch.iter().next().map(|completion| completion.outcome) {
        Some(Outcome::Received { length, .. }) => println!("received {length} bytes"),
        other => return Err(format!("the exchange failed: {other:?}").into()),
    }
    // The server goes first, since a disconnect could cut off the acknowledgement that it awaits.
    Ok(connection.wait_disconnected(None)?)
}
