//! Packet loss and partitions between two guests. `c/faults/link.c` has both ends.

use crate::runner::Case;
use anyhow::{Context, Result};
use compat_tests::{Command, Kind, Library, Machine, build};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(120);

pub fn cases() -> Vec<Case> {
    ["connections_across_a_partition", "a_socket_through_loss", "sockets_across_a_partition"]
        .map(|client| {
            Case::new(Kind::TwoHosts, &format!("faults::link::{client}"), move |machine| {
                let outcome = run(machine, client);
                let mend = "tc qdisc delete dev $COMPAT_NETDEV root || true";
                outcome.and(machine.client().query(["sh", "-c", mend]).map(drop))
            })
        })
        .into()
}

fn run(machine: &mut Machine, client: &str) -> Result<()> {
    let program = build::compiled("faults/link");
    let end =
        |name: &str| Library::Preloaded.serve(Command::new([&*program.to_string_lossy(), name]));
    let server = machine.server().start(end("server")?)?;
    machine.server().watch(server, LIMIT, |server| server.stdout.ends_with('\n'))?;
    let port = machine.server().process(server).stdout.trim().strip_prefix("port ");
    let client = end(client)?.env("SERVER_PORT", port.context("the server did not start")?);
    machine.client().run(client, LIMIT)?.check()?;
    let server = machine.server().stop(server, libc::SIGKILL)?;
    anyhow::ensure!(server.stderr.is_empty(), "the server failed");
    server.check_libraries()
}
