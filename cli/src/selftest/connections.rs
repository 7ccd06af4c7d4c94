//! The checks of RC connections.

use std::net::IpAddr;
use std::time::Duration;

use abi::cma::*;
use anyhow::{Result, ensure};

use super::id::Id;
use super::queues::{MESSAGE, Queues};
use crate::pattern::pattern;

/// The most private data that InfiniBand and RoCE carry.
const IN_REQUEST: usize = 56;
const IN_REPLY: usize = 196;
const IN_REJECT: usize = 148;

type End = (Id, Queues);

/// InfiniBand and RoCE pad it.
fn check_private_data(arrived: &[u8], sent: &[u8], message: &str) -> Result<()> {
    ensure!(arrived.starts_with(sent), "the private data of a {message} arrived changed");
    Ok(())
}

/// Returns the client and the server.
fn connect(address: IpAddr, request: &[u8], reply: &[u8]) -> Result<(End, End)> {
    let listener = Id::listening(address, RDMA_PS_TCP)?;
    let client = listener.client(address)?;
    let client_queues = client.make_queues()?;
    client.connect(request)?;
    let event = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
    check_private_data(&event.private_data, request, "request")?;
    let (server, server_queues) = (&event.id, event.id.make_queues()?);
    server.accept(reply)?;
    check_private_data(&client.expect(RDMA_CM_EVENT_ESTABLISHED)?.private_data, reply, "reply")?;
    server.expect(RDMA_CM_EVENT_ESTABLISHED)?;
    listener.destroy().map(|()| ((client, client_queues), (event.id, server_queues)))
}

fn disconnect(client: Id, server: Id) -> Result<()> {
    client.disconnect()?;
    server.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    server.disconnect()?;
    client.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    client.destroy().and_then(|()| server.destroy())
}

pub fn carry_data(address: IpAddr) -> Result<()> {
    let (client, server) = connect(address, &[], &[])?;
    let data = pattern(MESSAGE);
    for (from, to) in [(&client.1, &server.1), (&server.1, &client.1)] {
        from.send(&data, None)?;
        to.receives(&data, Duration::MAX)?;
    }
    disconnect(client.0, server.0)
}

pub fn carry_private_data(address: IpAddr) -> Result<()> {
    let data = pattern(IN_REQUEST + IN_REPLY);
    let (request, reply) = data.split_at(IN_REQUEST);
    let (client, server) = connect(address, request, reply)?;
    disconnect(client.0, server.0)
}

/// By a server, and by a port that nothing listens on.
pub fn are_rejected(address: IpAddr) -> Result<()> {
    let listener = Id::listening(address, RDMA_PS_TCP)?;
    let (refused, late) = (listener.client(address)?, listener.client(address)?);
    refused.make_queues().and_then(|_| refused.connect(&[]))?;
    let (request, reason) =
        (listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id, pattern(IN_REJECT));
    request.reject(&reason)?;
    check_private_data(&refused.expect(RDMA_CM_EVENT_REJECTED)?.private_data, &reason, "reject")?;
    [request, refused, listener].into_iter().try_for_each(Id::destroy)?;

    // On iWARP the refusal can be the call's own result.
    match late.make_queues().and_then(|_| late.connect(&[])) {
        Ok(()) => drop(late.expect(RDMA_CM_EVENT_REJECTED)?),
        Err(error) if is_refusal(&error) => {}
        Err(error) => return Err(error),
    }
    late.destroy()
}

fn is_refusal(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|it: &std::io::Error| it.raw_os_error() == Some(libc::ECONNREFUSED))
}
