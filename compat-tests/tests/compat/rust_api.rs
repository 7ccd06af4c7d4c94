//! The crate `rdmacm`: its examples against C programs, and the tests in `compat-tests/rust`.

use crate::runner::Case;
use anyhow::{Context, Result};
use compat_tests::Library::{Crate, Preloaded, Upstream65};
use compat_tests::programs::{self, DEFAULT, Program};
use compat_tests::{Command, Kind, Machine, build, paths};
use std::fs;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(180);

const ECHO: Program = Program {
    name: "echo",
    server: "{RUST}/echo_server {SERVER_ADDR}:7471",
    client: "{SOURCE}/guest/echoed.sh {RUST}/echo_client {SERVER_ADDR}:7471",
    server_stays: true,
    client_says: &["all of it came back"],
    // One direction, at the largest MTU.
    packets: 480,
    ends: &[(Crate, Crate)],
    ..DEFAULT
};

/// `{RUST}` holds every example of the crate, and `Crate` is the library of an end that runs one.
const EXAMPLES: &[Program] = &[
    Program {
        elsewhere: &[
            (Kind::Oldest, &[(Crate, Crate)]),
            (Kind::Iwarp, &[(Crate, Crate)]),
            (Kind::TwoHosts, &[(Crate, Crate)]),
        ],
        ..ECHO
    },
    Program {
        client: "{SOURCE}/guest/echoed.sh {TARGET}/compat/c/echo client {SERVER_ADDR} 7471",
        ends: &[(Crate, Upstream65), (Crate, Preloaded)],
        ..ECHO
    },
    Program {
        server: "{TARGET}/compat/c/echo server {SERVER_ADDR} 7471",
        ends: &[(Upstream65, Crate), (Preloaded, Crate)],
        ..ECHO
    },
    Program {
        name: "cm",
        server: "rdma_server",
        client: "{RUST}/cm_client {SERVER_ADDR}:7471",
        server_says: &["rdma_server: end 0"],
        client_says: &["received 16 bytes"],
        ends: &[(Upstream65, Crate), (Preloaded, Crate)],
        elsewhere: &[(Kind::Iwarp, &[(Upstream65, Crate)])],
        ..DEFAULT
    },
    Program {
        name: "hyper",
        server: "{RUST}/hyper_server {SERVER_ADDR}:8080",
        client: "{SOURCE}/guest/echoed.sh \
                 curl --silent --show-error --fail --data-binary @- http://{SERVER_ADDR}:8080/",
        preloads_sockets: true,
        ends: &[(Crate, Preloaded)],
        ..ECHO
    },
];

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for example in EXAMPLES {
        for &(kind, all_ends) in [(Kind::Main, example.ends)].iter().chain(example.elsewhere) {
            for &ends in all_ends {
                let (server, client) = (ends.0.name(), ends.1.name());
                let name = format!("rust::{}::{server}_serves_{client}", example.name);
                cases.push(Case::new(kind, &name, move |it| programs::run(it, example, ends)));
            }
        }
    }
    for (directory, is_like_tcp) in [("like_tcp", true), ("rdma_only", false)] {
        for module in modules(directory)? {
            cases.push(Case::new(Kind::Main, &format!("rust::{module}"), move |machine| {
                if is_like_tcp {
                    run_on_kernel(machine, &module).context("on kernel sockets")?;
                }
                run_on_rdma(machine, &module)
            }));
        }
    }
    Ok(cases.into_iter().map(|case| case.groundwork(|| drop(build::rust_programs()))).collect())
}

/// Each file of tests, by its module's path.
fn modules(directory: &str) -> Result<Vec<String>> {
    let mut modules = Vec::new();
    for file in fs::read_dir(paths::source("rust/tests").join(directory))? {
        let file = file?.file_name();
        if let Some(name) = file.to_string_lossy().strip_suffix(".rs").filter(|it| *it != "mod") {
            modules.push(format!("{directory}::{name}"));
        }
    }
    modules.sort();
    Ok(modules)
}

fn run_on_kernel(machine: &mut Machine, module: &str) -> Result<()> {
    let program = build::rust_programs()?.join("kernel").display().to_string();
    let command = Command::new([&program, "--test-threads=1", &format!("{module}::")]);
    machine.server().run(command, LIMIT)?.check().map(drop)
}

/// A test that hangs is the last one that the output names.
fn run_on_rdma(machine: &mut Machine, module: &str) -> Result<()> {
    let program = Program {
        client: format!("{{RUST}}/rdma --test-threads=1 {module}::").leak(),
        client_says: vec![&*format!("test {module}::").leak(), "test result: ok."].leak(),
        packets: 10,
        ..DEFAULT
    };
    programs::run_within(machine, &program, (Crate, Crate), LIMIT)
}
