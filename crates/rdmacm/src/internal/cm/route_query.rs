//! Choosing a route: one that the program offers, ibacm's, or the kernel's.
//!
//! ibacm can be slow, so it is asked between two calls on the id, and without the id's lock.

use std::time::{Duration, Instant};

use abi::cma::{RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, rdma_port_space};
use abi::sa::ibv_path_data;
use os::log::{info, warning};
use proto::acm::{Answer, Query};
use proto::path;
use zerocopy::IntoBytes;

use super::kernel::KernelId;
use super::route::Route;
use crate::internal::diagnose::{Explain, Result};
use crate::internal::resolve::daemon;

pub struct RouteQuery<'a> {
    offered: &'a [ibv_path_data],
    for_daemon: Option<Query>,
}

pub struct RouteChoice<'a> {
    offered: &'a [ibv_path_data],
    answer: Option<Answer>,
    /// What is left for the kernel.
    timeout_ms: u32,
}

impl<'a> RouteQuery<'a> {
    /// A type of service is mapped to a service level by the kernel on RoCE, and by the subnet
    /// administrator on InfiniBand. An offered route takes no account of it, and neither does
    /// ibacm's cache, also when the kernel asks.
    pub(super) fn new(
        route: &Route,
        port_space: rdma_port_space,
        tos: Option<u8>,
        offered: &'a [ibv_path_data],
    ) -> Self {
        let for_daemon = match tos {
            _ if !route.has_ib_transport() => None,
            None if !offered.is_empty() => None,
            None => Some(daemon::query(route.source(), route.destination(), None)),
            Some(tos) => route.destination().filter(|_| route.is_on_infiniband()).map(|peer| {
                let by_port = u64::from(port_space) << 16 | u64::from(peer.port());
                let service = peer.as_ib().map_or(by_port.to_be(), |ib| ib.sib_sid);
                let path = Some(path::wanted(route.gids(), route.pkey(), service, tos));
                Query { path, uncached: true, ..Query::default() }
            }),
        };
        Self { offered: if tos.is_some() { &[] } else { offered }, for_daemon }
    }

    /// Asks ibacm, if it is there and has anything to say. That waits for a second at most.
    pub fn run(self, timeout_ms: u32) -> RouteChoice<'a> {
        let Some(query) = self.for_daemon else {
            return RouteChoice { offered: self.offered, answer: None, timeout_ms };
        };
        let started = Instant::now();
        let answer = daemon::ask(&query, Duration::from_millis(timeout_ms.into()));
        let spent = u32::try_from(started.elapsed().as_millis()).unwrap_or(u32::MAX);
        let timeout_ms = timeout_ms.saturating_sub(spent).max(timeout_ms.div_ceil(2));
        RouteChoice { offered: self.offered, answer, timeout_ms }
    }
}

impl RouteChoice<'_> {
    /// Gives the kernel the route if it fits, and otherwise has it find one.
    pub(super) fn start(&self, kernel: KernelId, route: &Route, has_tos: bool) -> Result<()> {
        let offered = self.answer.as_ref().map_or(self.offered, Answer::paths);
        let [sgid, dgid] = route.gids();
        if let Some(data) = path::usable(offered, sgid, dgid).filter(|_| route.has_ib_transport())
            && kernel.set_option(RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, data.as_bytes()).is_ok()
        {
            return Ok(());
        }
        if !offered.is_empty() {
            info!("{}: the offered route does not fit, so the kernel resolves", route.names());
        }
        let is_ipv4 = route.source().is_some_and(|source| source.family() == libc::AF_INET);
        if has_tos && route.is_on_infiniband() && !is_ipv4 {
            warning!(
                "{}: the type of service has no effect: on InfiniBand the kernel passes it on only for IPv4; use IPv4, or run ibacm",
                route.names()
            );
        }
        kernel.resolve_route(self.timeout_ms).explain(|| route.problem())
    }
}
