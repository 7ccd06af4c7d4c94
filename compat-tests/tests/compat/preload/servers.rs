//! Packaged servers under load, with the preload's default settings at both ends.
//!
//! Each has a script in `guest/preload`. Its load prints `served by PID` for each worker that it
//! meets, runs until the file `stop` appears, and fails if a request is lost.

use super::log::{changes, moves};
use super::script::{self, LIMIT, PAYLOAD_PACKETS};
use crate::runner::Case;
use anyhow::{Context, Result, ensure};
use compat_tests::programs::{Ready, packets_sent, start_server};
use compat_tests::{Command, Handle, Kind, Library, Machine};
use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

/// More than a move and a return take, so that those alone never pass for traffic.
const PACKETS_FOR_A_MOVE: u64 = 50;
const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Reload {
    None,
    KeepsWorkers,
    ReplacesWorkers,
}

struct Server {
    program: &'static str,
    name: &'static str,
    /// The script's part that is the client.
    load: &'static str,
    /// How many processes serve busy connections, and how many of those there are.
    workers: usize,
    connections: usize,
    reload: Reload,
    /// It changes user, and needs a `/run` of its own.
    needs_root: bool,
}

const fn server(program: &'static str, name: &'static str, reload: Reload) -> Server {
    Server { program, name, load: "load", workers: 1, connections: 1, reload, needs_root: false }
}

#[rustfmt::skip]
const SERVERS: &[Server] = &[
    server("redis", "during_bgsave", Reload::KeepsWorkers),
    Server { workers: 2, connections: 2, ..server("nginx", "with_reuseport", Reload::ReplacesWorkers) },
    Server { connections: 2, needs_root: true, ..server("haproxy", "with_user", Reload::ReplacesWorkers) },
    Server { workers: 4, connections: 4, ..server("gunicorn", "with_four_workers", Reload::ReplacesWorkers) },
    Server { needs_root: true, ..server("sshd", "with_a_session", Reload::KeepsWorkers) },
    Server { load: "load_in_background", needs_root: true, ..server("sshd", "with_ssh_in_the_background", Reload::None) },
    Server { workers: 2, connections: 2, needs_root: true, ..server("postgresql", "with_pgbench", Reload::KeepsWorkers) },
    server("mariadb", "with_inserts", Reload::KeepsWorkers),
    server("grpc", "with_unary_calls", Reload::None),
];

pub fn cases() -> Vec<Case> {
    let case = |server: &'static Server| {
        let name = format!("preload::servers::{}::{}", server.program, server.name);
        Case::new(Kind::Main, &name, |machine| server.check(machine))
    };
    SERVERS.iter().map(case).collect()
}

impl Server {
    fn check(&self, machine: &mut Machine) -> Result<()> {
        // On an adapter, other hosts can reach the server.
        let password = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        let part = |part| -> Result<Command> {
            let command = script::command(self.program, part, self.program)?;
            Library::Preloaded.serve_sockets(command.env("PASSWORD", password.trim()))
        };
        let server = machine.permit(Command { private_run: self.needs_root, ..part("server")? })?;
        let server = start_server(machine.server(), server, Ready::ListeningOnTcp, LIMIT)?;
        let load = machine.server().start(part(self.load)?)?;
        let mut run = Run { machine, server, load };

        run.await_traffic_on_rdma(self, &BTreeSet::new())?;
        if self.reload != Reload::None {
            let replaced = if self.reload == Reload::ReplacesWorkers {
                run.workers()
            } else {
                BTreeSet::new()
            };
            run.machine.server().run(part("reload")?, LIMIT)?.check()?;
            run.await_traffic_on_rdma(self, &replaced).context("after the reload")?;
        }

        let node = machine.server();
        node.query(["touch", "stop"])?;
        node.wait(load, LIMIT)?.check()?;
        ensure!(node.process(server).status.is_none(), "the server did not stay");
        let server = node.stop(server, libc::SIGKILL)?;
        ensure!(server.loaded("librdmacm").count() == 0, "the server loaded a librdmacm");
        server.check_libraries()
    }
}

struct Run<'a> {
    machine: &'a mut Machine,
    server: Handle,
    load: Handle,
}

impl Run<'_> {
    fn log(&mut self) -> &str {
        &self.machine.server().process(self.server).stderr
    }

    /// The processes that the load has named so far.
    fn workers(&mut self) -> BTreeSet<u32> {
        let load = self.machine.server().process(self.load);
        let lines = load.stdout.lines().chain(load.stderr.lines());
        lines.filter_map(|line| line.strip_prefix("served by ")?.parse().ok()).collect()
    }

    /// Waits until each worker has its connections on RDMA, and then until the device is busy.
    fn await_traffic_on_rdma(&mut self, server: &Server, replaced: &BTreeSet<u32>) -> Result<()> {
        let earlier = changes(self.log()).count();
        self.await_that("every worker has its connections on RDMA", |run| {
            let workers = &run.workers() - replaced;
            // One that has ended since the wait began counts too.
            let mut on_rdma = BTreeSet::new();
            for (index, change) in changes(run.log()).enumerate() {
                if change.is_to_rdma && workers.contains(&change.pid) {
                    on_rdma.insert((change.pid, change.peer));
                } else if index < earlier {
                    on_rdma.remove(&(change.pid, change.peer));
                }
            }
            let pids: BTreeSet<_> = on_rdma.iter().map(|&(pid, _)| pid).collect();
            Ok(pids.len() >= server.workers && on_rdma.len() >= server.connections)
        })?;

        let Some(packets) = packets_sent(self.machine)? else { return Ok(()) };
        let earlier = moves(self.log());
        self.await_that("the device carries the load", |run| {
            let sent = packets_sent(run.machine)?.context("no counter")? - packets;
            let moves = (moves(run.log()) - earlier) as u64;
            Ok(sent >= PAYLOAD_PACKETS + moves * PACKETS_FOR_A_MOVE)
        })
    }

    fn await_that(&mut self, what: &str, holds: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + LIMIT;
        while !holds(self)? {
            ensure!(Instant::now() < deadline, "timed out waiting until {what}");
            let node = self.machine.server();
            let has_ended = node.watch(self.load, INTERVAL, |load| load.status.is_some())?;
            ensure!(!has_ended, "the load ended before {what}");
        }
        Ok(())
    }
}
