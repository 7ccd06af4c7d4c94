//! Taking an id as far as a route or a listener.

use std::ffi::c_int;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use abi::cma::{RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR};

use super::endpoint::Endpoint;
use crate::address::try_each;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub source: Option<IpAddr>,
    pub tos: Option<u8>,
    pub timeout: Duration,
    /// Zero leaves it to the kernel.
    pub backlog: c_int,
}

impl Default for Options {
    fn default() -> Self {
        Self { source: None, tos: None, timeout: Duration::from_secs(10), backlog: 0 }
    }
}

impl Options {
    fn new_endpoint(&self) -> io::Result<Endpoint> {
        let mut endpoint = Endpoint::new()?;
        if let Some(tos) = self.tos {
            endpoint.call(|id| id.set_tos(tos))?;
        }
        Ok(endpoint)
    }

    pub fn resolve(&self, addresses: impl ToSocketAddrs) -> io::Result<Endpoint> {
        let timeout_ms = self.timeout.as_millis().clamp(1, c_int::MAX as u128) as u32;
        let source = self.source.map(|ip| SocketAddr::new(ip, 0).into());
        try_each(addresses, |peer| {
            let mut endpoint = self.new_endpoint()?;
            endpoint.call(|id| id.resolve_addr(source.as_ref(), &peer.into(), timeout_ms))?;
            endpoint.wait(None, |endpoint| endpoint.try_answer(None))?;
            endpoint.call(|id| {
                let choice = id.route_query(&[])?.run(timeout_ms);
                id.resolve_route(&choice)
            })?;
            endpoint.wait(None, |endpoint| endpoint.try_answer(None))?;
            Ok(endpoint)
        })
    }

    pub fn listen(&self, addresses: impl ToSocketAddrs) -> io::Result<Endpoint> {
        try_each(addresses, |address| {
            let mut endpoint = self.new_endpoint()?;
            endpoint.call(|id| {
                // So that a restarted server need not wait for its old connections to go.
                let on = c_int::to_ne_bytes(1);
                id.set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on)?;
                id.bind(&address.into())?;
                id.listen(self.backlog)
            })?;
            Ok(endpoint)
        })
    }
}

/// Looks the addresses up as tokio does, and gives them to a call that can block.
#[cfg(feature = "tokio")]
pub async fn off_runtime<T: Send + 'static>(
    addresses: impl ::tokio::net::ToSocketAddrs,
    call: impl FnOnce(&[SocketAddr]) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let addresses: Vec<_> = ::tokio::net::lookup_host(addresses).await?.collect();
    ::tokio::task::spawn_blocking(move || call(&addresses)).await?
}
