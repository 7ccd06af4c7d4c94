//! Printing the connections.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use serde_json::{Value, json};

use super::connection::Connection;
use crate::output;

type Key = (u32, (u64, u64));

/// The bytes that each socket has sent and received in a second, since the listing before.
#[derive(Default)]
pub struct Rates {
    last: Option<(Instant, HashMap<Key, [u64; 2]>)>,
    rates: HashMap<Key, [u64; 2]>,
}

impl Rates {
    pub fn update(&mut self, connections: &[Connection], now: Instant) {
        let counted =
            connections.iter().filter_map(|it| Some(((it.pid, it.key), it.counts.as_ref()?)));
        let totals: HashMap<_, _> =
            counted.map(|(key, it)| (key, [it.sent, it.received])).collect();
        if let Some((then, before)) = &self.last {
            let seconds = (now - *then).as_secs_f64();
            let rate = |key, at: usize, total: u64| {
                (total.saturating_sub(before.get(key).map_or(0, |it| it[at])) as f64 / seconds)
                    as u64
            };
            self.rates = totals
                .iter()
                .map(|(key, it)| (*key, [0, 1].map(|at| rate(key, at, it[at]))))
                .collect();
        }
        self.last = Some((now, totals));
    }

    fn of(&self, connection: &Connection) -> [Option<u64>; 2] {
        self.rates.get(&(connection.pid, connection.key)).map_or([None; 2], |rates| rates.map(Some))
    }
}

fn transport(connection: &Connection) -> &'static str {
    if connection.is_on_tcp { "tcp" } else { "rdma" }
}

fn object(it: &Connection, rates: Option<&Rates>) -> Value {
    let (device, port) = it.device.clone().unzip();
    let mut object = json!({
        "pid": it.pid, "program": *it.program, "kind": it.kind, "id": it.id, "fd": it.fd,
        "local": it.local, "peer": it.peer, "state": it.state, "transport": transport(it),
        "device": device, "port": port, "qp": it.qp, "peer_qp": it.peer_qp,
        "waits_for": it.waits_for, "reason": it.reason,
    });
    let Some(counts) = &it.counts else { return object };
    for (name, count) in [
        ("sent", counts.sent),
        ("received", counts.received),
        ("unsent", counts.unsent),
        ("unread", counts.unread),
        ("pinned", counts.pinned),
        ("idle_ms", counts.idle_ms),
    ] {
        object[name] = count.into();
    }
    if let Some([sent, received]) = rates.map(|rates| rates.of(it)) {
        (object["sent_per_second"], object["received_per_second"]) = (sent.into(), received.into());
    }
    object
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

fn row(it: &Connection, rates: Option<&Rates>) -> Vec<String> {
    let counts = it.counts.as_ref();
    let mut row = vec![
        it.pid.to_string(),
        it.program.to_string(),
        cell(it.id),
        it.state.into(),
        transport(it).into(),
        it.local.clone(),
        it.peer.clone(),
        cell(it.device.as_ref().map(|(name, port)| format!("{name}/{port}"))),
        cell(it.qp),
    ];
    let bytes = counts
        .map_or([None; 5], |it| [it.sent, it.received, it.unsent, it.unread, it.pinned].map(Some));
    row.extend(bytes.map(cell));
    row.push(cell(counts.map(|it| format!("{:.1}s", it.idle_ms as f64 / 1000.0))));
    row.extend(rates.into_iter().flat_map(|rates| rates.of(it)).map(cell));
    let wait = it.waits_for.map(|what| format!("waits for {what}"));
    let reason =
        it.reason.as_ref().filter(|_| counts.is_some()).map(|why| format!("on TCP: {why}"));
    row.push(Vec::from_iter(wait.into_iter().chain(reason)).join("; "));
    row
}

pub fn print(connections: &[Connection], rates: Option<&Rates>, is_json: bool) -> io::Result<()> {
    if is_json {
        return output::json(&connections.iter().map(|it| object(it, rates)).collect());
    }
    let first = "PID PROGRAM ID STATE TRANSPORT LOCAL PEER DEVICE QP SENT RECEIVED UNSENT UNREAD PINNED IDLE";
    let last = if rates.is_some() { "SENT/s RECEIVED/s NOTE" } else { "NOTE" };
    let mut rows = vec![first.split(' ').chain(last.split(' ')).map(String::from).collect()];
    rows.extend(connections.iter().map(|it| row(it, rates)));
    output::table(&rows)
}
