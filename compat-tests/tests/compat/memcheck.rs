//! rping and the differential programs under valgrind.

use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::{Command, Handle, Kind, Library, Machine, Node, build, paths};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(600);

pub fn cases() -> Vec<Case> {
    let name = "memcheck::rping_and_the_differential_programs";
    vec![Case::new(Kind::Main, name, run).wrecks_network(true)]
}

/// They run side by side, because valgrind keeps one processor busy for long.
fn run(machine: &mut Machine) -> Result<()> {
    let address = machine.setting("COMPAT_SERVER_ADDR")?;
    let rping = |role| ["rping", role, "-a", &address, "-C", "5", "-V"];
    let node = machine.server();
    let library = Library::Preloaded.file()?.display().to_string();
    let for_rping = format!("{} {library}", build::compiled("event_thread.so").display());
    let differential =
        start(node, &library, [&*build::compiled("memcheck").to_string_lossy(), "every_case"])?;
    let server = start(node, &for_rping, rping("-s"))?;
    let listens = node.watch(server, LIMIT, |server| server.stderr.contains(": listening"))?;
    ensure!(listens, "rping never listened");
    let client = start(node, &for_rping, rping("-c"))?;
    for process in [differential, client, server] {
        let log = &node.wait(process, LIMIT)?.check()?.stderr;
        ensure!(log.contains(": connected"), "it made no connection on our library");
    }
    Ok(())
}

/// The log shows whose library runs. The witness would load a second libc, which defeats valgrind.
fn start<const N: usize>(node: &mut Node, preloads: &str, argv: [&str; N]) -> Result<Handle> {
    let script = paths::source("guest/memcheck.sh");
    let mut command = Command::new([&*script.to_string_lossy()].into_iter().chain(argv))
        .env("PRELOADS", preloads)
        .env("RDMACM_LOG", "info");
    command.private_run = true;
    node.start(command)
}
