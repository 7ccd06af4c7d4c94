//! Turns each case of each `compat-tests/c/<suite>/<program>.c` into a test.

use crate::differences::Differences;
use crate::names::is_within;
use crate::runner::Case;
use crate::suites::{DEFAULT, Mode, SUITES, Suite};
use anyhow::{Context, Result, ensure};
use compat_tests::{Command, Kind, Library, Machine, Process, Skip, Status, build, paths};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, process};

const EXIT_SKIPPED: i32 = 77;

pub fn cases() -> Result<Vec<Case>> {
    let differences = Arc::new(Differences::load()?);
    let mut cases = Vec::new();
    let mut compared = Vec::new();
    let mut unused_rows: BTreeSet<_> = SUITES.iter().map(|suite| suite.name).collect();
    // The preload's module runs its own suite.
    for (directory, program) in programs()?.into_iter().filter(|(suite, _)| suite != "preload") {
        let executable = build::compiled(&format!("{directory}/{program}"));
        for case in list(&executable)? {
            let name = format!("{directory}::{program}::{case}");
            let suite = row_for(&name);
            unused_rows.retain(|row| !is_within(&name, row));
            let command = command(suite, &directory, &executable, &case);
            for &kind in suite.machines {
                if suite.mode == Mode::Differential {
                    compared.push((name.clone(), kind));
                }
                let (command, differences, key) =
                    (command.clone(), Arc::clone(&differences), name.clone());
                let body = move |machine: &mut Machine| match suite.mode {
                    Mode::Ours => run_ours(machine, suite, command).map(drop),
                    Mode::KernelFirst => {
                        if kind == Kind::Main {
                            let oracle = command.clone().env("COMPAT_SOCKETS", "kernel");
                            run_ours(machine, suite, oracle).context("on kernel sockets")?;
                        }
                        run_ours(machine, suite, command.env("COMPAT_SOCKETS", "rsocket")).map(drop)
                    }
                    Mode::Differential => {
                        let (upstream, ours) = run_both(machine, suite, command)?;
                        differences.check(&key, kind, &upstream, &ours)
                    }
                };
                cases.push(Case::new(kind, &name, body).wrecks_network(suite.wrecks_network));
            }
        }
    }
    cases.push(Case::new(Kind::Host, "differences::name_only_compared_cases", move |_| {
        differences.check_names(&compared)
    }));
    // A misspelt row would leave its cases uncompared, or off their other machines.
    cases.push(Case::new(Kind::Host, "suites::name_only_existing_cases", move |_| {
        ensure!(unused_rows.is_empty(), "these rows of suites.rs name no case: {unused_rows:?}");
        Ok(())
    }));
    cases.push(Case::new(Kind::Host, "differential::every_export_is_called", |_| {
        every_export_is_called()
    }));
    Ok(cases)
}

fn rdma_symbols(file: &Path, which: &str) -> Result<BTreeSet<String>> {
    let output = process::Command::new("nm").args(["--dynamic", which]).arg(file).output()?;
    ensure!(output.status.success(), "nm cannot read {}", file.display());
    let text = String::from_utf8(output.stdout)?;
    let words = text.split(|c: char| c.is_whitespace() || c == '@');
    Ok(words.filter(|word| word.starts_with("rdma_")).map(str::to_owned).collect())
}

fn every_export_is_called() -> Result<()> {
    let mut uncalled = rdma_symbols(&Library::Preloaded.file()?, "--defined-only")?;
    ensure!(!uncalled.is_empty(), "the library exports no rdma_* function");
    for (directory, program) in programs()?.iter().filter(|(suite, _)| suite == "differential") {
        let executable = build::compiled(&format!("{directory}/{program}"));
        uncalled = &uncalled - &rdma_symbols(&executable, "--undefined-only")?;
    }
    ensure!(uncalled.is_empty(), "no differential program calls {uncalled:?}");
    Ok(())
}

fn sorted_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut entries: Vec<_> =
        fs::read_dir(directory)?.flatten().map(|entry| entry.path()).collect();
    entries.sort();
    Ok(entries)
}

/// Each program's directory and name.
pub fn programs() -> Result<Vec<(String, String)>> {
    let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut programs = Vec::new();
    for directory in sorted_entries(&paths::source("c"))? {
        if directory.is_dir() && stem(&directory) != "support" {
            let files = sorted_entries(&directory)?;
            let sources = files.iter().filter(|file| file.extension() == Some("c".as_ref()));
            programs.extend(sources.map(|source| (stem(&directory), stem(source))));
        }
    }
    Ok(programs)
}

pub fn list(executable: &Path) -> Result<Vec<String>> {
    let output = process::Command::new(build::for_host(executable))
        .arg("--list")
        .env("LD_PRELOAD", Library::Upstream65.file().or_else(|_| Library::Preloaded.file())?)
        .output()
        .with_context(|| format!("cannot run {}", executable.display()))?;
    ensure!(
        output.status.success() && !output.stdout.is_empty(),
        "{} lists no case: {}",
        executable.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect())
}

pub fn row_for(name: &str) -> &'static Suite {
    SUITES
        .iter()
        .filter(|suite| is_within(name, suite.name))
        .max_by_key(|suite| suite.name.len())
        .unwrap_or(&DEFAULT)
}

pub fn command(suite: &Suite, directory: &str, executable: &Path, case: &str) -> Command {
    let mut command = Command::new([&executable.to_string_lossy(), case]);
    command = command.env("COMPAT_COMMAND", paths::target("release/rdmacm").display());
    command.private_run = suite.private_mounts;
    command.env.extend(suite.env.iter().map(|&(name, value)| (name.into(), value.into())));
    command.env.extend(env::var("RDMACM_LOG").map(|level| ("RDMACM_LOG".into(), level)));
    if paths::source("c").join(directory).join("preload").is_dir() {
        command = command.preload(&build::compiled(&format!("{directory}/preload.so")));
    }
    command
}

fn run(
    machine: &mut Machine,
    suite: &Suite,
    command: Command,
    library: Library,
) -> Result<Process> {
    let command = machine.permit(library.serve(command)?)?;
    Ok(machine.server().run(command, Duration::from_secs(suite.seconds))?.clone())
}

pub fn run_ours(machine: &mut Machine, suite: &Suite, command: Command) -> Result<Process> {
    run_on(machine, suite, command, Library::Preloaded)
}

/// The case must pass or skip.
pub fn run_on(
    machine: &mut Machine,
    suite: &Suite,
    command: Command,
    library: Library,
) -> Result<Process> {
    let process = run(machine, suite, command, library)?;
    if process.status == Some(Status::Exited(EXIT_SKIPPED)) {
        return Err(Skip::because(
            process.stderr.trim().replace("skipped: ", "").replace('\n', "; "),
        ));
    }
    process.check()?;
    Ok(process)
}

/// What upstream printed and what ours did. Upstream may crash, which is then its last line.
fn run_both(machine: &mut Machine, suite: &Suite, command: Command) -> Result<(String, String)> {
    let upstream = run(machine, suite, command.clone(), Library::Upstream65);
    if suite.wrecks_network {
        machine.rebuild_network()?;
    }
    let ours = run_ours(machine, suite, command)?;
    let mut upstream = upstream?;
    upstream.check_libraries()?;
    if let Some(status) = upstream.status.filter(|status| *status != Status::Exited(0)) {
        upstream.stdout += &format!("({status})\n");
    }
    ensure!(!ours.stdout.is_empty(), "the case printed nothing to compare");
    Ok((upstream.stdout, ours.stdout))
}
