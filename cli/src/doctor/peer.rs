//! The steps towards another host.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rdmacm::internal::diagnose::Failure;

use super::probe::{Probe, finding};
use super::report::Report;

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    host: String,
    port: Option<u16>,
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // Without brackets, every colon of an IPv6 address is its own.
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (text, None),
        };
        let number = |port: &str| port.parse().ok().filter(|&port| port != 0);
        let port = port.map(|port| number(port).context("PORT must be a number from 1 to 65535"));
        let host = host.trim_start_matches('[').trim_end_matches(']');
        ensure!(!host.is_empty(), "HOST is missing");
        Ok(Self { host: host.into(), port: port.transpose()? })
    }
}

impl Peer {
    pub fn reach(&self, report: &mut Report, limit: Duration) {
        let addresses = match (self.host.as_str(), self.port.unwrap_or(0)).to_socket_addrs() {
            Ok(addresses) => addresses,
            Err(error) => {
                return report.fail("peer name", format!("{}: {error}; check the name", self.host));
            }
        };
        // rdma_getaddrinfo gives a program only the first.
        if let Some(address) = addresses.into_iter().next() {
            self.try_steps(report, address, limit);
        }
    }

    /// Stops at the first that fails.
    fn try_steps(&self, report: &mut Report, address: SocketAddr, limit: Duration) -> Option<()> {
        let mut probe =
            Probe::new().map_err(|failure| report.fail("peer address", finding(&failure))).ok()?;
        let mut step = |check, outcome: Result<String, Failure>| {
            match &outcome {
                Ok(found) => report.ok(check, found),
                Err(failure) => report.fail(check, finding(failure)),
            }
            outcome.ok()
        };
        let port = probe.resolve_address(address, limit);
        step(
            "peer address",
            port.map(|port| format!("{} is reached through {port}", address.ip())),
        )?;
        step("peer route", probe.resolve_route(limit).map(|()| "resolved".into()))?;
        if self.port.is_some() {
            step("connection", probe.connect(limit).map(|()| format!("{address} accepted")))?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_told_from_the_colons_of_an_address() {
        for (text, host, port) in [
            ("node", "node", None),
            (" node:7\r\n", "node", Some(7)),
            ("2001:db8::1", "2001:db8::1", None),
            ("::1", "::1", None),
            ("[2001:db8::1]", "2001:db8::1", None),
            ("[fe80::1%eth0]:65535", "fe80::1%eth0", Some(65535)),
        ] {
            assert_eq!(text.parse::<Peer>().unwrap(), Peer { host: host.into(), port });
        }
        for text in ["", ":7", "node:", "node:0", "node:65536", "node:http", "[]"] {
            assert!(text.parse::<Peer>().is_err(), "{text}");
        }
    }
}
