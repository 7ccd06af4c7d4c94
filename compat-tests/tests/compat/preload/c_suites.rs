//! The programs of `c/preload`, and the socket conformance suite through the preload.

use super::log;
use crate::c_programs::{command, list, programs};
use crate::runner::Case;
use crate::suites::{DEFAULT, Suite};
use anyhow::{Context, Result, ensure};
use compat_tests::{Command, Kind, Library, Machine, Process, Skip, Status, build};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process};

const SUITE: Suite = Suite { env: &[("COMPAT_SOCKETS", "kernel")], ..DEFAULT };
const EXIT_SKIPPED: i32 = 77;
/// On the host the addresses are loopback's, so that the preload has nothing to do.
const BOTH: &[Kind] = &[Kind::Host, Kind::Main];

#[derive(Clone, Copy)]
struct Row {
    /// The start of the cases' names. The first match decides.
    name: &'static str,
    machines: &'static [Kind],
    /// Where the case must also pass without the preload, and print the same.
    compared_on: &'static [Kind],
    wrecks_network: bool,
    env: &'static [(&'static str, &'static str)],
    /// Loaded although the program is not linked to it.
    librdmacm: Option<Library>,
}

const ROW: Row = Row {
    name: "",
    machines: &[Kind::Main],
    compared_on: &[],
    wrecks_network: false,
    env: &[],
    librdmacm: None,
};

/// Each pair is on RDMA before the case uses it.
const EAGER: &[(&str, &str)] = &[
    ("RS_RDMA", "eager"),
    ("RS_CONNECT_TIMEOUT_MS", "10000"),
    ("RDMACM_LOG", "info"),
    ("COMPAT_AWAIT_MOVES", "1"),
];
/// For a case whose data cannot go by RDMA, so that its first call waits in vain.
const EAGER_IN_VAIN: Row = Row { env: &[("RS_RDMA", "eager")], ..ROW };

const ROWS: &[Row] = &[
    Row { name: "preload::calls::", machines: BOTH, compared_on: &[Kind::Host], ..ROW },
    Row { name: "preload::devices::", wrecks_network: true, ..ROW },
    Row { name: "preload::direct::a_listener_does_not_hold_up", wrecks_network: true, ..ROW },
    // These are run by `transfers`.
    Row { name: "preload::ends::", machines: &[], ..ROW },
    Row { name: "preload::exit::", machines: BOTH, compared_on: &[Kind::Host], ..ROW },
    Row { name: "preload::harmless::", machines: BOTH, compared_on: BOTH, ..ROW },
    Row { name: "preload::link::server", machines: &[], ..ROW },
    Row { name: "preload::link::", machines: &[Kind::TwoHosts], ..ROW },
    Row { name: "preload::moving::beside_another", librdmacm: Some(Library::Upstream65), ..ROW },
    Row { name: "preload::moving::only_the_device", wrecks_network: true, ..ROW },
    Row { name: "preload::plain_peers::eager_", ..EAGER_IN_VAIN },
    Row { name: "sockets::connections::data_and_its_end_wait_for_accept", ..EAGER_IN_VAIN },
    Row { name: "sockets::connections::a_receive_waits_for_a_connect", ..EAGER_IN_VAIN },
    Row { name: "sockets::connections::abandoned_connects", ..EAGER_IN_VAIN },
    Row { name: "sockets::connections::fcntl_makes_connect", ..EAGER_IN_VAIN },
    Row { name: "sockets::", env: EAGER, ..ROW },
    ROW,
];

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = vec![Case::new(Kind::Host, "preload::exports_what_upstream_does", |_| {
        exports_what_upstream_does()
    })];
    for (directory, program) in programs()? {
        if !["preload", "sockets"].contains(&directory.as_str()) {
            continue;
        }
        let executable = build::compiled(&format!("{directory}/{program}"));
        let linked = is_linked_to_librdmacm(&executable)?.then_some(Library::Preloaded);
        for case in list(&executable)? {
            let name = format!("{directory}::{program}::{case}");
            let row = ROWS.iter().find(|row| name.starts_with(row.name)).context("no row")?;
            let row = Row { librdmacm: row.librdmacm.or(linked), ..*row };
            let name = format!("preload::{}", name.trim_start_matches("preload::"));
            for &kind in row.machines {
                let command = command(&SUITE, &directory, &executable, &case);
                let body = move |machine: &mut Machine| match kind {
                    Kind::TwoHosts => run_on_two_hosts(machine, &row, command),
                    _ => run(machine, &row, command),
                };
                cases.push(Case::new(kind, &name, body).wrecks_network(row.wrecks_network));
            }
        }
    }
    Ok(cases)
}

fn is_linked_to_librdmacm(executable: &Path) -> Result<bool> {
    let listed = process::Command::new("readelf").arg("--dynamic").arg(executable).output()?;
    ensure!(listed.status.success(), "readelf cannot read {}", executable.display());
    Ok(String::from_utf8(listed.stdout)?.contains("[librdmacm.so"))
}

/// Adds the row's settings and those of the soak.
fn prepared(machine: &Machine, row: &Row, mut command: Command) -> Result<Command> {
    if machine.kind == Kind::Host {
        command =
            command.env("COMPAT_SERVER_ADDR", "127.0.0.1").env("COMPAT_CLIENT_ADDR", "127.0.0.2");
    }
    command.env.extend(row.env.iter().map(|&(name, value)| (name.into(), value.into())));
    command.env.extend(
        env::vars().filter(|(name, _)| ["COMPAT_SEED", "COMPAT_SOAK_SECONDS"].contains(&&**name)),
    );
    match row.librdmacm {
        Some(library) => library.serve(command),
        None => Ok(command),
    }
}

fn preloaded(machine: &Machine, command: Command) -> Result<Command> {
    let command = Library::Preloaded.serve_sockets(command)?;
    Ok(if machine.kind == Kind::Host { command } else { command.env("COMPAT_OVER_RDMA", 1) })
}

fn limit() -> Duration {
    let soak = env::var("COMPAT_SOAK_SECONDS").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(SUITE.seconds + soak.unwrap_or(0))
}

/// What must hold of a process however it ended.
fn check_conduct(process: &Process) -> Result<()> {
    ensure!(!process.stderr.contains(": failed: "), "one of the case's processes failed");
    let is_unasked = process.command.librdmacm.is_none() && process.loaded("librdmacm").count() > 0;
    ensure!(!is_unasked, "a librdmacm was loaded");
    process.check_libraries()
}

fn check(process: &Process) -> Result<&Process> {
    if process.status == Some(Status::Exited(EXIT_SKIPPED)) {
        let reason = process.stderr.trim().replace("skipped: ", "").replace('\n', "; ");
        return Err(Skip::because(reason));
    }
    check_conduct(process.check()?)?;
    Ok(process)
}

fn run(machine: &mut Machine, row: &Row, command: Command) -> Result<()> {
    let plain = prepared(machine, row, command)?;
    let command = preloaded(machine, plain.clone())?;
    let with = check(machine.server().run(command, limit())?)?.clone();
    if with.stdout.contains("a move was awaited") {
        ensure!(log::moves(&with.stderr) > 0, "the case never used RDMA");
    }
    if row.compared_on.contains(&machine.kind) {
        let without = check(machine.server().run(plain, limit())?);
        let without = &without.context("without the preload")?.stdout;
        let difference = with.stdout.lines().zip(without.lines()).find(|(a, b)| a != b);
        ensure!(with.stdout == *without, "with and without the preload: {difference:#?}");
    }
    Ok(())
}

/// The program's case `server` runs on the other host.
fn run_on_two_hosts(machine: &mut Machine, row: &Row, command: Command) -> Result<()> {
    let client = preloaded(machine, prepared(machine, row, command)?)?;
    let server = Command { argv: vec![client.argv[0].clone(), "server".into()], ..client.clone() };
    let server = machine.server().start(server)?;
    let listens = machine.server().watch(server, limit(), |server| !server.stdout.is_empty())?;
    ensure!(listens, "the server did not start");
    let outcome = check(machine.client().run(client, limit())?).map(drop);
    machine.client().query(["sh", "-c", "tc qdisc delete dev $COMPAT_NETDEV clsact || true"])?;
    outcome?;
    check_conduct(machine.server().stop(server, libc::SIGKILL)?)
}

fn exports_what_upstream_does() -> Result<()> {
    let exports = |file: PathBuf| -> Result<String> {
        let mut nm = process::Command::new("nm");
        let listed = nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(file);
        Ok(String::from_utf8(listed.output()?.stdout)?)
    };
    let upstream = exports(compat_tests::upstream65("lib/rsocket/librspreload.so")?)?;
    let ours = exports(Library::Preloaded.rspreload()?)?;
    let missing: Vec<_> =
        upstream.lines().filter(|name| !ours.lines().any(|it| it == *name)).collect();
    ensure!(!upstream.is_empty() && missing.is_empty(), "the preload lacks {missing:?}");
    Ok(())
}
