//! The socket suites on a build of the library with AddressSanitizer.

use crate::c_programs::{command, list, programs, row_for, run_on};
use crate::runner::Case;
use crate::self_checks::expect_failure;
use crate::suites::{DEFAULT, Suite};
use anyhow::{Result, ensure};
use compat_tests::{Command, Kind, Library, Machine, build};

const SUITES: &[&str] = &["sockets", "rsocket"];

const LEFT_OUT: &[&str] = &[
    // Shadow memory, red zones and freed blocks in quarantine are all resident.
    "rsocket::costs::an_idle_end_takes_at_most_140_kb",
    // These show only that so many fit, and are by far the slowest.
    "rsocket::bursts::two_thousand_connects_at_once_are_all_served",
    "rsocket::costs::one_process_holds_a_thousand_connected_sockets",
    // They fork while the library has threads, and a child can inherit a lock of the sanitizer's.
    "rsocket::processes::a_childs_calls_on_its_parents_sockets_fail",
    "rsocket::processes::an_old_kernels_queues_are_protected_from_fork",
    // The sanitizer's allocator makes system calls of its own.
    "rsocket::costs::a_call_that_need_not_sleep_makes_no_system_call",
];

/// The cases of `c/memory_errors.c`.
const ERRORS: &[&str] = &["overflow", "overflow_in_a_child_that_nobody_checks"];

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let mut unseen = LEFT_OUT.to_vec();
    for (directory, program) in programs()?.iter().filter(|it| SUITES.contains(&it.0.as_str())) {
        let executable = build::compiled(&format!("{directory}/{program}"));
        for case in list(&executable)? {
            let name = format!("{directory}::{program}::{case}");
            let suite = row_for(&name);
            unseen.retain(|left_out| *left_out != name);
            if let Some(&kind) = suite.machines.first().filter(|_| !LEFT_OUT.contains(&&*name)) {
                let command = command(suite, directory, &executable, &case);
                let body = move |machine: &mut Machine| run(machine, suite, command);
                let case = Case::new(kind, &format!("sanitized::{name}"), body);
                cases.push(case.wrecks_network(suite.wrecks_network));
            }
        }
    }
    ensure!(unseen.is_empty(), "the sanitizer leaves out what is no case: {unseen:?}");
    cases.extend(ERRORS.iter().map(|case| {
        let name = format!("harness::the_sanitizer_catches::{case}");
        Case::new(Kind::Main, &name, move |machine| catches(machine, case))
    }));
    Ok(cases
        .into_iter()
        .map(|case| case.apart().groundwork(|| drop(Library::Sanitized.file())))
        .collect())
}

fn run(machine: &mut Machine, suite: &Suite, command: Command) -> Result<()> {
    let outcome = run_on(machine, suite, command, Library::Sanitized);
    // An error in a child need not change the exit status.
    let mut lines = machine.processes().flat_map(|process| process.stderr.lines());
    let summary = lines.find(|line| line.starts_with("SUMMARY: ") && line.contains("Sanitizer"));
    ensure!(summary.is_none(), "{}", summary.unwrap_or_default());
    outcome.map(drop)
}

fn catches(machine: &mut Machine, case: &str) -> Result<()> {
    let command = Command::new([&*build::compiled("memory_errors").to_string_lossy(), case]);
    expect_failure(run(machine, &DEFAULT, command), "heap-buffer-overflow")?;
    // The sanitizer's own memcpy would notice some errors of a library built without it.
    let mut lines = machine.processes().flat_map(|process| process.stderr.lines());
    let frame = lines.find(|line| line.trim_start().starts_with("#0 ")).unwrap_or_default();
    ensure!(frame.contains("librdmacm.so"), "it was not found in the library: {frame}");
    Ok(())
}
