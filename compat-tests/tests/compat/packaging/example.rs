//! The example, built with pkg-config against an installation, makes its connection.

use super::{Body, Fixture, LIMIT, PREFIX};
use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::build::compiled;
use compat_tests::{Command, Kind, Library, Machine};

static EXAMPLES: Fixture = Fixture::new(
    "examples",
    r#"compat-tests/tests/compat/packaging/build-examples.sh "${OUT%/*}/prefix" "$OUT""#,
);

pub fn cases() -> Vec<Case> {
    let case =
        |kind, name, body: Body| Case::new(kind, &format!("packaging::example::{name}"), body);
    vec![
        case(Kind::Main, "c", |machine| converse(machine, "c", on_prefix)),
        case(Kind::Iwarp, "c", |machine| converse(machine, "c", on_prefix)),
        case(Kind::Main, "cxx", |machine| converse(machine, "cxx", on_prefix)),
        case(Kind::Main, "on_distro", |machine| {
            converse(machine, "c", |command| Library::Distro.serve(command))
        }),
        case(Kind::Main, "on_upstream65", |machine| {
            converse(machine, "c", |command| Library::Upstream65.serve(command))
        }),
        case(Kind::Main, "static_beside_another_rust_library", linked_statically),
    ]
}

/// Leaves the search to the loader, and has the witness prove where it ended.
fn on_prefix(command: Command) -> Result<Command> {
    let directory = PREFIX.get()?.join("lib");
    let watched = Library::Distro.serve(command.env("LD_LIBRARY_PATH", directory.display()))?;
    Ok(Command { librdmacm: Some(directory.join("librdmacm.so.1")), ..watched })
}

fn converse(machine: &mut Machine, build: &str, on: fn(Command) -> Result<Command>) -> Result<()> {
    PREFIX.get()?;
    let directory = EXAMPLES.get()?.join(build);
    let address = machine.setting("COMPAT_SERVER_ADDR")?;
    let [server, client] = ["server", "client"].map(|program| {
        let file = directory.join(program).display().to_string();
        let command = Command::new([&file, &address, "7471"]);
        on(match machine.kind {
            Kind::Iwarp => command.preload(&compiled("joint_start.so")),
            _ => command,
        })
    });
    let node = machine.server();
    let server = node.start(server?)?;
    let listens = node.watch(server, LIMIT, |server| server.stdout.contains("listening"))?;
    ensure!(listens, "the server never listened");
    let answer = &node.run(client?, LIMIT)?.check()?.stdout;
    ensure!(answer == "the server says: hello over RDMA\n", "the client got another answer");
    node.wait(server, LIMIT)?.check()?;
    Ok(())
}

fn linked_statically(machine: &mut Machine) -> Result<()> {
    converse(machine, "static", |command| {
        let watched = Library::Distro.serve(command.env("RDMACM_LOG", "info"))?;
        Ok(Command { librdmacm: None, ..watched })
    })?;
    for process in machine.processes() {
        ensure!(process.loaded("libibverbs").count() > 0, "the witness saw nothing");
        ensure!(process.loaded("librdmacm").count() == 0, "a shared librdmacm was loaded");
        ensure!(process.stderr.contains("rdmacm["), "the log of this library is missing");
    }
    Ok(())
}
