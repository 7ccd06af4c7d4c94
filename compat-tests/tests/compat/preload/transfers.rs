//! One transfer by a packaged program. The commands, and the comparison of payloads, are in
//! `guest/preload/transfers.sh`.

use super::log::{changes, moves};
use super::script::{self, LIMIT, PAYLOAD_PACKETS};
use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::programs::{Ready, packets_sent, start_server};
use compat_tests::{Command, Kind, Library, Machine, Process, build};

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
    /// The server's machine has no RDMA device, so nothing answers there.
    is_silent: bool,
}

const fn run(program: &'static str, server: End, client: End) -> Run {
    Run { program, server, client, machine: Kind::Main, is_fork_safe: false, is_silent: false }
}

const RUNS: &[Run] = &[
    run("iperf3", OURS, OURS),
    run("nginx", OURS, PLAIN),
    run("http", OURS, OURS),
    run("http", PLAIN, OURS),
    run("asyncio", OURS, OURS),
    run("socat_file", OURS, OURS),
    run("socat_pipe", OURS, OURS),
    run("socat_fork", OURS, OURS),
    run("bash", OURS, OURS),
    run("smol", OURS, OURS),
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

const SERVERS_THAT_STAY: &[&str] = &["nginx", "http", "asyncio", "socat_fork", "smol"];
/// bash's socket is a standard stream, and smol waits without libc.
const PROGRAMS_ON_TCP: &[&str] = &["bash", "smol"];

pub fn cases() -> Vec<Case> {
    let case = |run: &'static Run| {
        let [server, client] =
            [run.server, run.client].map(|end| end.map_or("plain", Library::name));
        let mut name = format!("preload::transfers::{}::{server}_serves_{client}", run.program);
        name += if run.is_fork_safe { "_fork_safe" } else { "" };
        name += if run.is_silent { "_without_a_device" } else { "" };
        let case = Case::new(run.machine, &name, |machine| run.check(machine));
        let case = case.wrecks_network(run.is_silent);
        if run.program == "smol" { case.groundwork(|| drop(build::smol_server())) } else { case }
    };
    RUNS.iter().map(case).collect()
}

impl Run {
    fn command(&self, part: &str, end: End) -> Result<Command> {
        let mut command = script::command("transfers", part, self.program)?;
        if self.is_fork_safe {
            command = command.env("RDMAV_FORK_SAFE", 1);
        } else if !PROGRAMS_ON_TCP.contains(&self.program) {
            // Otherwise the transfer could be over before the move, or the attempt.
            command = command.env("RS_RDMA", "eager");
        }
        if self.takes_rdma() {
            command = command.env("RS_CONNECT_TIMEOUT_MS", LIMIT.as_millis() / 2);
        }
        match end {
            Some(library) => library.serve_sockets(command),
            None => Ok(command),
        }
    }

    fn takes_rdma(&self) -> bool {
        self.server != PLAIN
            && self.client != PLAIN
            && !self.is_silent
            && self.machine != Kind::Iwarp
            && !PROGRAMS_ON_TCP.contains(&self.program)
    }

    fn check(&self, machine: &mut Machine) -> Result<()> {
        let server = self.command("server", self.server)?;
        let client = self.command("client", self.client)?;
        if self.is_silent {
            let device = machine.setting("COMPAT_DEVICE")?;
            machine.server().query(["rdma", "link", "delete", &device])?;
        }
        let is_direct = [self.server, self.client].contains(&UPSTREAM) && !self.is_fork_safe;
        let ready = if is_direct { Ready::Listening } else { Ready::ListeningOnTcp };
        let server = start_server(machine.server(), server, ready, LIMIT)?;
        let before = packets_sent(machine)?;
        self.check_log(self.client, machine.client().run(client, LIMIT)?.check()?)?;
        let node = machine.server();
        if SERVERS_THAT_STAY.contains(&self.program) {
            ensure!(node.process(server).status.is_none(), "the server did not stay");
            node.stop(server, libc::SIGKILL)?.check_libraries()?;
        } else {
            node.wait(server, LIMIT)?.check()?;
        }
        self.check_log(self.server, node.process(server))?;

        if let (Some(before), Some(after)) = (before, packets_sent(machine)?) {
            let sent = after - before;
            ensure!(
                (sent >= PAYLOAD_PACKETS) == self.takes_rdma(),
                "{sent} RDMA packets were sent"
            );
        }
        Ok(())
    }

    fn check_log(&self, end: End, Process { stderr, command, .. }: &Process) -> Result<()> {
        let is_right = changes(stderr).count() > 0 && (moves(stderr) > 0) == self.takes_rdma();
        ensure!(end != OURS || is_right, "wrong transport in the {}'s log", command.argv[1]);
        Ok(())
    }
}
