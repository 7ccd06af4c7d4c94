//! The programs of `c/preload`, and the socket conformance suite through the preload.

use crate::c_programs::{command, list, programs, run_ours};
use crate::runner::Case;
use crate::suites::{DEFAULT, Suite};
use anyhow::{Context, Result, ensure};
use compat_tests::{Command, Kind, Machine, build, paths};
use std::path::PathBuf;
use std::process;

const SUITE: Suite = Suite { seconds: 60, env: &[("COMPAT_SOCKETS", "kernel")], ..DEFAULT };
/// On the host the addresses are loopback's, so that the preload has nothing to do.
const BOTH: &[Kind] = &[Kind::Host, Kind::Main];

struct Row {
    /// The start of the cases' names. The first match decides.
    name: &'static str,
    machines: &'static [Kind],
    /// Where the case must also pass without the preload, and print the same.
    compared_on: &'static [Kind],
}

const ROWS: &[Row] = &[
    Row { name: "preload::calls::", machines: BOTH, compared_on: &[Kind::Host] },
    // These are run by `programs`.
    Row { name: "preload::ends::", machines: &[], compared_on: &[] },
    Row { name: "preload::exit::", machines: BOTH, compared_on: &[Kind::Host] },
    Row { name: "preload::harmless::", machines: BOTH, compared_on: BOTH },
    Row { name: "preload::sharing::", machines: BOTH, compared_on: &[Kind::Host] },
    Row { name: "", machines: &[Kind::Main], compared_on: &[] },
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
        for case in list(&executable)? {
            let name = format!("{directory}::{program}::{case}");
            let row = ROWS.iter().find(|row| name.starts_with(row.name)).context("no row")?;
            let name = format!("preload::{}", name.trim_start_matches("preload::"));
            for &kind in row.machines {
                let command = command(&SUITE, &directory, &executable, &case);
                cases.push(Case::new(kind, &name, move |machine| run(machine, row, command)));
            }
        }
    }
    Ok(cases)
}

fn preload() -> PathBuf {
    paths::target("release/librspreload.so")
}

fn run(machine: &mut Machine, row: &Row, mut plain: Command) -> Result<()> {
    if machine.kind == Kind::Host {
        plain = plain.env("COMPAT_SERVER_ADDR", "127.0.0.1").env("COMPAT_CLIENT_ADDR", "127.0.0.2");
    }
    let mut preloaded = plain.clone().preload(&preload());
    if machine.kind != Kind::Host {
        preloaded = preloaded.env("COMPAT_OVER_RDMA", 1);
    }
    let with = run_ours(machine, &SUITE, preloaded)?;
    ensure!(!with.stderr.contains("cannot be preloaded"), "the preload was not loaded");
    if row.compared_on.contains(&machine.kind) {
        let without = run_ours(machine, &SUITE, plain).context("without the preload")?.stdout;
        let difference = with.stdout.lines().zip(without.lines()).find(|(a, b)| a != b);
        ensure!(with.stdout == without, "with and without the preload: {difference:#?}");
    }
    Ok(())
}

fn exports_what_upstream_does() -> Result<()> {
    let exports = |file: PathBuf| -> Result<String> {
        let mut nm = process::Command::new("nm");
        let listed = nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(file);
        Ok(String::from_utf8(listed.output()?.stdout)?)
    };
    let upstream = exports(compat_tests::upstream65("lib/rsocket/librspreload.so")?)?;
    let ours = exports(preload())?;
    let missing: Vec<_> =
        upstream.lines().filter(|name| !ours.lines().any(|it| it == *name)).collect();
    ensure!(!upstream.is_empty() && missing.is_empty(), "the preload lacks {missing:?}");
    Ok(())
}
