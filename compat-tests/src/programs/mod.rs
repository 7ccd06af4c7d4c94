//! Unmodified programs, as a server and a client, with a chosen library on each end.

mod daemons;
mod row;
mod table;

use crate::{Command, Handle, Kind, Library, Machine, Node, Process, build, paths, upstream65};
use anyhow::{Result, ensure};
pub use daemons::{daemons, server_files};
pub use row::{DEFAULT, Ends, Program, Ready};
use std::time::{Duration, Instant};
pub use table::PROGRAMS;

const LIMIT: Duration = Duration::from_secs(180);

/// Runs the row once and checks it. The output stays in the machine's log.
pub fn run(machine: &mut Machine, program: &Program, ends: Ends) -> Result<()> {
    run_within(machine, program, ends, LIMIT)
}

/// Like [`run`], with a time limit for each wait.
pub fn run_within(
    machine: &mut Machine,
    program: &Program,
    ends: Ends,
    limit: Duration,
) -> Result<()> {
    let (mut server, mut client) =
        (prepare(machine, program.server)?, prepare(machine, program.client)?);
    let modules = [
        program.listens_twice.then_some("second_listen.so"),
        (machine.kind == Kind::Iwarp).then_some("joint_start.so"),
        program.disconnects_jointly.then_some("joint_disconnect.so"),
        program.leaves_event_thread.then_some("event_thread.so"),
    ];
    for module in modules.into_iter().flatten().map(build::compiled) {
        (server, client) = (server.preload(&module), client.preload(&module));
    }
    let serve = if program.preloads_sockets { Library::serve_sockets } else { Library::serve };
    let (server, client) =
        (machine.permit(serve(ends.0, server)?)?, machine.permit(serve(ends.1, client)?)?);
    let packets_before = if program.packets > 0 { packets_sent(machine)? } else { None };
    let server = match program.server {
        "" => None,
        _ => Some(start_server(machine.server(), server, program.ready, limit)?),
    };
    let client = machine.client().start(client)?;
    if let Some(server) = server.filter(|_| program.listens_twice) {
        release_client(machine, server, client, limit)?;
    }
    if let Some(server) = server.filter(|_| program.disconnects_jointly) {
        release_disconnects(machine, server, client, limit)?;
    }
    check(machine.client().wait(client, limit)?, program.client_says)?;
    if let Some(server) = server {
        check_server(machine.server(), server, program, limit)?;
    }
    if let Some((original, copy)) = program.copies {
        machine.server().query(["cmp", original, copy])?;
    }
    if let Some(before) = packets_before
        && let Some(after) = packets_sent(machine)?
    {
        ensure!(
            after - before >= program.packets,
            "only {} RDMA packets were sent",
            after - before
        );
    }
    Ok(())
}

/// Lets the client make its second connection, once the server listens for it.
fn release_client(
    machine: &mut Machine,
    server: Handle,
    client: Handle,
    limit: Duration,
) -> Result<()> {
    let says = |text| move |process: &Process| process.stderr.contains(text);
    let waits = machine.client().watch(client, limit, says("waiting for SIGUSR1"))?;
    ensure!(waits, "the client never came to its second connection");
    let listens = machine.server().watch(server, limit, says("listening again"))?;
    ensure!(listens, "the server never listened again");
    machine.client().signal(client, libc::SIGUSR1)
}

/// Lets both ends disconnect, once both have come to it.
fn release_disconnects(
    machine: &mut Machine,
    server: Handle,
    client: Handle,
    limit: Duration,
) -> Result<()> {
    let waits = |process: &Process| process.stderr.contains("waiting for SIGUSR2");
    let client_waits = machine.client().watch(client, limit, waits)?;
    ensure!(client_waits, "the client never came to its disconnect");
    let server_waits = machine.server().watch(server, limit, waits)?;
    ensure!(server_waits, "the server never came to its disconnect");
    machine.client().signal(client, libc::SIGUSR2)?;
    machine.server().signal(server, libc::SIGUSR2)
}

/// Expands a row's command line. See [`Program::server`].
fn prepare(machine: &Machine, line: &str) -> Result<Command> {
    let mut command = Command::default();
    for word in line.split_whitespace() {
        let word =
            match word.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)))
            {
                Some((head, (name, tail))) => {
                    let value = match name {
                        "UPSTREAM65" => upstream65("bin")?.display().to_string(),
                        "DAEMONS" => daemons()?.display().to_string(),
                        "RUST" => build::rust_programs()?.display().to_string(),
                        "TARGET" => paths::target(".").display().to_string(),
                        "SOURCE" => paths::source("").display().to_string(),
                        _ => machine.setting(&format!("COMPAT_{name}"))?,
                    };
                    format!("{head}{value}{tail}")
                }
                None => word.to_owned(),
            };
        match word.split_once('=') {
            Some((name, value)) if command.argv.is_empty() => command = command.env(name, value),
            _ => command.argv.push(word),
        }
    }
    Ok(command)
}

/// Returns once the kernel shows a new listener.
pub fn start_server(
    node: &mut Node,
    command: Command,
    ready: Ready,
    limit: Duration,
) -> Result<Handle> {
    let count = |node: &mut Node| -> Result<usize> {
        Ok(match ready {
            Ready::Listening => {
                node.query(["rdma", "resource", "show", "cm_id"])?.matches(" LISTEN ").count()
            }
            Ready::ListeningOnTcp => node.query(["ss", "-Hltn"])?.lines().count(),
            Ready::BoundToUdp => node.query(["ss", "-Hlun"])?.lines().count(),
        })
    };
    let others = count(node)?;
    let server = node.start(command)?;
    let deadline = Instant::now() + limit;
    while count(node)? <= others {
        let ended =
            node.watch(server, Duration::from_millis(50), |server| server.status.is_some())?;
        ensure!(!ended, "the server ended before it was ready");
        ensure!(Instant::now() < deadline, "the server never became ready");
    }
    Ok(server)
}

fn check_server(node: &mut Node, server: Handle, program: &Program, limit: Duration) -> Result<()> {
    if !program.server_stays {
        return check(node.wait(server, limit)?, program.server_says);
    }
    ensure!(node.process(server).status.is_none(), "the server did not stay");
    let server = node.stop(server, libc::SIGKILL)?;
    server.check_libraries()?;
    check_output(server, program.server_says)
}

fn check(process: &Process, says: &[&str]) -> Result<()> {
    check_output(process.check()?, says)
}

fn check_output(process: &Process, says: &[&str]) -> Result<()> {
    for text in says {
        ensure!(process.stdout.contains(text), "{} never said {text:?}", process.command.argv[0]);
    }
    Ok(())
}

/// Soft-RoCE's count on the client's machine. Other devices have no such counter.
pub fn packets_sent(machine: &mut Machine) -> Result<Option<u64>> {
    let device = machine.setting("COMPAT_DEVICE")?;
    if !device.starts_with("rxe") {
        return Ok(None);
    }
    let counter = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts");
    Ok(Some(machine.client().query(["cat", &counter])?.trim().parse()?))
}
