//! The checks of UD QPs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use abi::cma::*;
use anyhow::Result;

use super::facts::Transport;
use super::id::Id;
use super::queues::{Queues, Target};
use crate::pattern::pattern;

/// It fits into the smallest MTU.
const DATAGRAM: usize = 200;
const RESEND_AFTER: Duration = Duration::from_millis(200);

pub fn obstacle(transport: Transport, _: IpAddr) -> Option<&'static str> {
    (transport == Transport::Iwarp).then_some("iWARP has no datagrams")
}

pub fn obstacle_to_groups(transport: Transport, address: IpAddr) -> Option<&'static str> {
    let is_refused = transport == Transport::Roce && address.is_ipv6();
    obstacle(transport, address).or(is_refused.then_some("Linux joins no IPv6 group on RoCE v2"))
}

/// A datagram may be lost, as while a switch learns of a group.
fn deliver(from: &Queues, to: &Queues, target: Target) -> Result<()> {
    let data = pattern(DATAGRAM);
    while !from.send(&data, Some(target)).and_then(|()| to.receives(&data, RESEND_AFTER))? {}
    Ok(())
}

pub fn reach_a_server(address: IpAddr) -> Result<()> {
    let listener = Id::listening(address, RDMA_PS_UDP)?;
    let client = listener.client(address)?;
    let from = client.make_queues()?;
    client.connect(&[])?;
    let server = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id;
    let to = server.make_queues()?;
    server.accept(&[])?;
    deliver(&from, &to, client.expect(RDMA_CM_EVENT_ESTABLISHED)?.target)?;
    [client, server, listener].into_iter().try_for_each(Id::destroy)
}

/// The group is of local scope, and differs from one process to the next.
pub fn reach_a_group(address: IpAddr) -> Result<()> {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let group = match address {
        IpAddr::V4(_) => Ipv4Addr::new(239, 254, high, low).into(),
        IpAddr::V6(_) => {
            Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0x5253, u16::from_be_bytes([high, low])).into()
        }
    };
    let (sender, receiver) = (Id::bound(address, RDMA_PS_UDP)?, Id::bound(address, RDMA_PS_UDP)?);
    let (from, to) = (sender.make_queues()?, receiver.make_queues()?);
    deliver(&from, &to, receiver.join(group)?)?;
    receiver.leave(group)?;
    [sender, receiver].into_iter().try_for_each(Id::destroy)
}
