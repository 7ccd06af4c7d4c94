//! The steps towards another host.

use std::cmp::Ordering;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rdmacm::internal::diagnose::Failure;

use super::report::Report;
use super::transfer::{self, Exchange, Fault, MESSAGE, SLOTS};
use crate::probe::{Probe, finding};

const PINGS: u64 = 200;
const PING_BYTES: usize = 64;
const STREAM_TIME: Duration = Duration::from_millis(500);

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
    /// The first of its addresses, which is all that `rdma_getaddrinfo` gives a program.
    pub fn look_up(&self, report: &mut Report, check: &str) -> Option<SocketAddr> {
        let addresses = (self.host.as_str(), self.port.unwrap_or(0)).to_socket_addrs();
        let fail = |error| report.fail(check, format!("{}: {error}; check the name", self.host));
        addresses.map_err(fail).ok()?.next()
    }

    /// Stops at the first step that fails.
    pub fn reach(&self, report: &mut Report, limit: Duration) -> Option<()> {
        let address = self.look_up(report, "peer name")?;
        let mut probe =
            Probe::new().map_err(|failure| report.fail("peer address", finding(&failure))).ok()?;
        let port = probe.resolve_address(address, limit);
        let port = port.map(|port| format!("{} is reached through {port}", address.ip()));
        step(report, "peer address", port)?;
        step(report, "peer route", probe.resolve_route(limit).map(|()| "resolved".into()))?;
        self.port?;

        let connected = probe.make_queues(SLOTS as u32).and_then(|()| probe.connect(limit));
        let (doctors_mtu, mtus) =
            (transfer::greeted(probe.private_data()), transfer::mtus(probe.route()));
        if connected.is_ok() || doctors_mtu.is_none() {
            step(report, "connection", connected.map(|()| format!("{address} accepted")))?;
        }
        let theirs = doctors_mtu?;
        if let Some((path, _)) = mtus {
            compare_mtus(report, path, theirs)?;
        }
        match connected.and_then(|()| Exchange::new(probe, limit)) {
            Ok(mut exchange) => measure(report, &mut exchange, mtus.map(|(path, _)| path)),
            Err(failure) => step(report, "data", Err(failure)),
        }
    }
}

fn step(report: &mut Report, check: &str, outcome: Result<String, Failure>) -> Option<()> {
    match &outcome {
        Ok(found) => report.ok(check, found),
        Err(failure) => report.fail(check, finding(failure)),
    }
    outcome.ok().map(drop)
}

/// The client alone chooses the path's, so a mismatch breaks the connections of one direction.
fn compare_mtus(report: &mut Report, ours: u16, theirs: u16) -> Option<()> {
    let mismatch = format!("the MTU is {ours} bytes here, and {theirs} at the peer");
    let remedy = "give both interfaces the same MTU";
    match ours.cmp(&theirs) {
        Ordering::Equal => report.ok("path mtu", format!("{ours} bytes at both ends")),
        Ordering::Less => {
            report.warn("path mtu", format!("{mismatch}, whose connections to this host will lose their large packets; {remedy}"));
        }
        Ordering::Greater => {
            report.fail("path mtu", format!("{mismatch}, so large packets would be lost; {remedy}"))
        }
    }
    (ours <= theirs).then_some(())
}

fn measure(report: &mut Report, exchange: &mut Exchange, mtu: Option<u16>) -> Option<()> {
    let ends = exchange
        .send(PING_BYTES, PINGS, 1)
        .map_err(|it| report.fail("latency", it.words()))
        .ok()?;
    let mut trips = Vec::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0]));
    trips.sort_unstable();
    let micros = trips[trips.len() / 2].as_secs_f64() * 1e6;
    report.ok(
        "latency",
        format!("{micros:.1} us for a round trip of {PING_BYTES} bytes, the median of {PINGS}"),
    );
    report.add_figure("round_trip_us", micros);

    let packets = mtu.map_or("full packets".into(), |mtu| format!("packets of {mtu} bytes"));
    let (mut messages, mut time) = (0, Duration::ZERO);
    while time < STREAM_TIME {
        let count = messages.max(16);
        match exchange.send(MESSAGE, count, u64::MAX) {
            Ok(ends) => (messages, time) = (messages + count, time + *ends.last()?),
            Err(Fault::Silence | Fault::Disconnected) if messages == 0 => {
                report.fail("data", format!("small packets pass, but {packets} do not; give both hosts, and every switch between them, the same MTU"));
                return None;
            }
            Err(fault) => {
                report.fail("data", fault.words());
                return None;
            }
        }
    }
    let bytes = messages * MESSAGE as u64;
    let rate = bytes as f64 / time.as_secs_f64();
    report.ok("data", format!("{bytes} bytes went there and back unchanged, in {packets}"));
    report.ok("bandwidth", format!("{:.1} MB/s each way, while every byte is checked", rate / 1e6));
    report.add_figure("bytes_per_second", rate);
    Some(())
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
