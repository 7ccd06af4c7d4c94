//! A process's totals.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use abi::Errno;
use proto::settings::LEVELS;
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output::{self, printable};
use crate::process::{Process, Table, text_of};

#[derive(Default)]
pub struct Summary {
    pid: u32,
    program: String,
    is_stopped: bool,
    versions: BTreeSet<String>,
    log_level: Option<&'static str>,
    listeners: usize,
    connections: usize,
    unlisted: u64,
    connects: u64,
    moves: u64,
    failures: BTreeMap<String, u64>,
    fall_backs: BTreeMap<String, u64>,
    pinned: Option<u64>,
    pinned_limit: Option<u64>,
}

fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

impl Summary {
    pub fn of(process: &Process, connections: &[Connection]) -> Self {
        let listeners = connections.iter().filter(|it| it.state == "listening").count();
        let mut summary = Self {
            pid: process.pid(),
            program: process.program(),
            is_stopped: process.is_stopped(),
            listeners,
            connections: connections.len() - listeners,
            pinned: process.pinned(),
            pinned_limit: process.locked_memory_limit(),
            ..Self::default()
        };
        for header in process.tables().iter().filter_map(Table::header) {
            summary.versions.insert(text_of(&header.version));
            let level = header.log_cutoff.load(Relaxed).checked_sub(1);
            summary.log_level =
                level.and_then(|it| LEVELS.get(usize::from(it)).copied()).or(summary.log_level);
            add(&mut summary.unlisted, header.unlisted.load(Relaxed).into());
            add(&mut summary.connects, header.connects.load(Relaxed));
            add(&mut summary.moves, header.moves.load(Relaxed));
            for tally in header.tallies.iter().filter(|it| it.count.load(Relaxed) > 0) {
                let text = text_of(&tally.text);
                let total = match tally.errno.load(Relaxed) {
                    0 => summary.fall_backs.entry(text),
                    errno => summary.failures.entry(format!("{text} ({})", Errno(errno as i32))),
                };
                add(total.or_default(), tally.count.load(Relaxed));
            }
        }
        summary
    }

    pub fn warn_of_unlisted(&self) {
        if self.unlisted > 0 {
            eprintln!(
                "rdmacm: process {} has had no room to list {} connections",
                self.pid, self.unlisted
            );
        }
    }

    fn version(&self) -> String {
        Vec::from_iter(self.versions.iter().map(String::as_str)).join(", ")
    }

    fn object(&self) -> Value {
        json!({
            "pid": self.pid, "program": self.program, "stopped": self.is_stopped,
            "version": self.version(), "log": self.log_level,
            "listeners": self.listeners, "connections": self.connections,
            "connects": self.connects, "moves": self.moves,
            "failures": self.failures, "fallbacks": self.fall_backs,
            "pinned": self.pinned, "pinned_limit": self.pinned_limit,
        })
    }

    fn lines(&self) -> Vec<String> {
        let Self { pid, program, listeners, connections, connects, moves, .. } = self;
        let stopped = if self.is_stopped { ", stopped" } else { "" };
        let limit = self.pinned_limit.map_or("no limit".into(), |it| format!("a limit of {it}"));
        let mut lines = vec![
            format!("{program} ({pid}{stopped}): librdmacm-rs {}", self.version()),
            format!("  log        {}", self.log_level.unwrap_or("as set")),
            format!("  now        {listeners} listeners, {connections} connections"),
            format!("  pinned     {} bytes, with {limit}", self.pinned.unwrap_or(0)),
            format!("  connects   {connects}"),
        ];
        lines.extend((*moves > 0).then(|| format!("  moves      {moves} to RDMA")));
        for (name, tallies) in [("failures", &self.failures), ("fall-backs", &self.fall_backs)] {
            lines.extend(tallies.is_empty().then(|| format!("  {name:10} 0")));
            lines
                .extend(tallies.iter().map(|(text, count)| format!("  {name:10} {count}: {text}")));
        }
        lines
    }
}

pub fn print(summaries: &[Summary], is_json: bool) -> io::Result<()> {
    if is_json {
        return output::json(&summaries.iter().map(Summary::object).collect());
    }
    let mut lines = summaries.iter().flat_map(Summary::lines);
    lines.try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))
}
