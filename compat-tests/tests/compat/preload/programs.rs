//! Packaged programs. Their commands, and the comparison of payloads, are in `guest/preload.sh`.

use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::programs::{Ready, daemons, packets_sent, start_server};
use compat_tests::{Command, Kind, Library, Machine, build, paths};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(120);
/// The smallest payload needs more than this at the largest MTU, and a refusal takes far fewer.
const PAYLOAD_PACKETS: u64 = 200;

/// Whose preload an end runs under.
type End = Option<Library>;
const OURS: End = Some(Library::Preloaded);
const UPSTREAM: End = Some(Library::Upstream65);
const PLAIN: End = None;

#[derive(Clone, Copy)]
struct Run {
    program: &'static str,
    server: End,
    client: End,
    machine: Kind,
    is_fork_safe: bool,
    /// The server's machine has no RDMA device, so nothing answers the client's request.
    is_silent: bool,
}

const fn run(program: &'static str, server: End, client: End) -> Run {
    Run { program, server, client, machine: Kind::Main, is_fork_safe: false, is_silent: false }
}

const RUNS: &[Run] = &[
    run("iperf3", OURS, OURS),
    run("redis", OURS, OURS),
    run("nginx", OURS, OURS),
    run("nginx", OURS, PLAIN),
    run("http", OURS, OURS),
    run("http", PLAIN, OURS),
    run("asyncio", OURS, OURS),
    run("socat_file", OURS, OURS),
    run("socat_pipe", OURS, OURS),
    run("socat_fork", OURS, OURS),
    run("bash", OURS, OURS),
    run("ssh", OURS, OURS),
    run("echo", OURS, UPSTREAM),
    run("echo", UPSTREAM, OURS),
    Run { is_fork_safe: true, ..run("echo", OURS, OURS) },
    Run { is_fork_safe: true, ..run("echo", OURS, UPSTREAM) },
    Run { is_fork_safe: true, ..run("echo", UPSTREAM, OURS) },
    Run { is_fork_safe: true, ..run("echo", OURS, PLAIN) },
    Run { is_fork_safe: true, ..run("echo", PLAIN, OURS) },
    Run { machine: Kind::Oldest, ..run("socat_fork", OURS, OURS) },
    Run { machine: Kind::Iwarp, ..run("echo", OURS, OURS) },
    Run { machine: Kind::TwoHosts, ..run("echo", OURS, OURS) },
    Run { machine: Kind::TwoHosts, is_silent: true, ..run("echo", OURS, OURS) },
];

const SERVERS_THAT_STAY: &[&str] = &["redis", "nginx", "http", "asyncio", "socat_fork", "ssh"];
const DAEMONS: &[&str] = &["redis", "nginx", "ssh"];

pub fn cases() -> Vec<Case> {
    // A guest would not see what is fetched after it boots. A failure is reported by each case.
    let _ = daemons();
    let case = |run: &'static Run| {
        let [server, client] =
            [run.server, run.client].map(|end| end.map_or("plain", Library::name));
        let mut name = format!("preload::{}::{server}_serves_{client}", run.program);
        name += if run.is_fork_safe { "_fork_safe" } else { "" };
        name += if run.is_silent { "_without_a_device" } else { "" };
        Case::new(run.machine, &name, |machine| run.check(machine)).wrecks_network(run.is_silent)
    };
    RUNS.iter().map(case).collect()
}

impl Run {
    fn command(&self, machine: &Machine, role: &str, end: End) -> Result<Command> {
        let script = paths::source("guest/preload.sh");
        let mut command = Command::new([&script.to_string_lossy(), self.program, role])
            .env("ENDS", build::compiled("preload/ends").display())
            .env("COMPAT_SOCKETS", "kernel")
            .env("RDMACM_LOG", "info");
        if DAEMONS.contains(&self.program) {
            command = command.env("DAEMONS", daemons()?.display());
        }
        if self.is_fork_safe {
            command = command.env("RDMAV_FORK_SAFE", 1);
        }
        command.private_run = (self.program, role) == ("ssh", "server");
        machine.permit(match end {
            Some(library) => library.serve_sockets(command)?,
            // Our C program is linked to librdmacm, though it makes no call of it.
            None => Library::Preloaded.serve(command)?,
        })
    }

    fn takes_rdma(&self) -> bool {
        self.server != PLAIN
            && self.client != PLAIN
            && !self.is_silent
            && self.machine != Kind::Iwarp
    }

    fn check(&self, machine: &mut Machine) -> Result<()> {
        let server = self.command(machine, "server", self.server)?;
        let client = self.command(machine, "client", self.client)?;
        if self.is_silent {
            let device = machine.setting("COMPAT_DEVICE")?;
            machine.server().query(["rdma", "link", "delete", &device])?;
        }
        let has_tcp = self.server != UPSTREAM || self.is_fork_safe;
        let ready = if has_tcp { Ready::ListeningOnTcp } else { Ready::Listening };
        let server = start_server(machine.server(), server, ready, LIMIT)?;
        let before = packets_sent(machine)?;
        let log = machine.client().run(client, LIMIT)?.check()?.stderr.clone();
        if SERVERS_THAT_STAY.contains(&self.program) {
            ensure!(machine.server().process(server).status.is_none(), "the server did not stay");
            machine.server().stop(server, libc::SIGKILL)?.check_libraries()?;
        } else {
            machine.server().wait(server, LIMIT)?.check()?;
        }

        if self.client == OURS {
            let said = [log.contains("uses RDMA"), log.contains("uses TCP: ")];
            ensure!(said == [self.takes_rdma(), !self.takes_rdma()], "wrong transport in the log");
        }
        if let (Some(before), Some(after)) = (before, packets_sent(machine)?) {
            let sent = after - before;
            ensure!(
                (sent >= PAYLOAD_PACKETS) == self.takes_rdma(),
                "{sent} RDMA packets were sent"
            );
        }
        Ok(())
    }
}
