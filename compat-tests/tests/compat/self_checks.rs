//! The harness's own guards, each shown to fail when it should.

use crate::kernel_log::KnownWarnings;
use crate::runner::Case;
use anyhow::{Result, anyhow, ensure};
use compat_tests::{Command, ExpectedSkips, Kind, Library, Machine, Skip, Status};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(60);

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(Kind::Host, "harness::catches_the_wrong_library", wrong_library),
        Case::new(Kind::Host, "harness::catches_the_wrong_preload", wrong_preload),
        Case::new(Kind::Host, "harness::catches_an_unused_library", unused_library),
        Case::new(Kind::Host, "harness::ends_a_process_at_its_limit", time_limit),
        Case::new(Kind::Host, "harness::holds_ci_to_the_expected_skips", |_| expected_skips()),
        Case::new(Kind::Host, "harness::excuses_only_listed_warnings", |_| listed_warnings()),
        Case::new(Kind::Main, "harness::catches_a_kernel_warning", kernel_warning)
            .wrecks_network(true),
    ]
}

pub fn expect_failure<T>(outcome: Result<T>, expected: &str) -> Result<()> {
    let failure = outcome.err().filter(|error| !error.is::<Skip>());
    let complaint = failure.map(|error| format!("{error:#}")).unwrap_or_default();
    ensure!(complaint.contains(expected), "the complaint was {complaint:?}, not {expected:?}");
    Ok(())
}

fn expect_complaint(machine: &mut Machine, command: Command, expected: &str) -> Result<()> {
    expect_failure(machine.server().run(command, LIMIT)?.check_libraries(), expected)
}

fn wrong_library(machine: &mut Machine) -> Result<()> {
    let mut command = Library::Preloaded.serve(Command::new(["rdma_client", "-?"]))?;
    command.env.remove("LD_PRELOAD");
    expect_complaint(machine, command, "which is not")
}

fn wrong_preload(machine: &mut Machine) -> Result<()> {
    let command = Library::Preloaded.serve_sockets(Command::new(["true"]))?;
    let command = command.env("LD_PRELOAD", Library::Distro.rspreload()?.display());
    expect_complaint(machine, command, "which is not")
}

fn unused_library(machine: &mut Machine) -> Result<()> {
    let command = Library::Distro.serve(Command::new(["true"]))?;
    expect_complaint(machine, command, "never loaded librdmacm")
}

fn time_limit(machine: &mut Machine) -> Result<()> {
    let process = machine.server().run(Command::new(["sleep", "infinity"]), Duration::ZERO)?;
    ensure!(process.status == Some(Status::TimedOut) && process.check().is_err());
    Ok(())
}

fn expected_skips() -> Result<()> {
    let list = "[other]\nelsewhere no sun\n[this]\nlisted no moon\n";
    let parse = |tests, is_ci| ExpectedSkips::parse(list, "this", tests, is_ci);
    let skip = |reason| Err(Skip::because(reason));
    let is_skip = |outcome: Result<()>| outcome.is_err_and(|error| error.is::<Skip>());
    expect_failure(parse(&["unlisted"], true), "listed is no test")?;

    let in_ci = parse(&["listed", "unlisted"], true)?;
    ensure!(is_skip(in_ci.check("listed", skip("no moon"))));
    in_ci.check("unlisted", Ok(()))?;
    expect_failure(in_ci.check("unlisted", skip("no moon")), "may not skip")?;
    expect_failure(in_ci.check("elsewhere", skip("no sun")), "may not skip")?;
    expect_failure(in_ci.check("listed", skip("no sun")), "may not skip")?;
    expect_failure(in_ci.check("listed", Ok(())), "did not skip")?;
    expect_failure(in_ci.check("listed", Err(anyhow!("broken"))), "broken")?;

    let by_hand = parse(&["listed", "unlisted"], false)?;
    ensure!(is_skip(by_hand.check("unlisted", skip("no sun"))));
    by_hand.check("listed", Ok(()))
}

const WARNING: &str = "WARNING: CPU: 0 PID: 1 at made/up.c:1 known_function+0x1/0x2";

fn listed_warnings() -> Result<()> {
    let entry = "case: main::listed\nheadline: known_function+\n";
    let list = format!("{entry}cause: made up\n");
    expect_failure(KnownWarnings::parse(entry, &["main::listed"]), "needs a case")?;
    expect_failure(KnownWarnings::parse(&list, &["main::listed_not"]), "is no case")?;

    let known = KnownWarnings::parse(&list, &["main::listed"])?;
    let report = format!("{WARNING}\nCall Trace:\n");
    known.check("main::listed", &report)?;
    known.check("main::other", "hrtimer: interrupt took 5 ns\n")?;
    expect_failure(known.check("main::other", &report), WARNING)?;
    for other in [
        "WARNING: CPU: 0 PID: 1 at made/up.c:2 other_function+0x1/0x2",
        "BUG: scheduling while atomic: rping/1/0x00000002",
        "kernel BUG at lib/list_debug.c:29!",
        "INFO: task rping:1 blocked for more than 120 seconds.",
        "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
        "refcount_t: underflow; use-after-free.",
        "list_del corruption, ffff888000000000->next is NULL",
        "unregister_netdevice: waiting for eth0 to become free. Usage count = 2",
        "Call Trace:",
    ] {
        expect_failure(known.check("main::listed", &format!("{report}{other}\n")), other)?;
    }
    Ok(())
}

/// Runs cases within this one, which take the warnings off the console.
fn kernel_warning(machine: &mut Machine) -> Result<()> {
    fn warn(machine: &mut Machine) -> Result<()> {
        machine.server().query(["sh", "-c", &format!("echo '<4>{WARNING}' >/dev/kmsg")]).map(drop)
    }
    fn run(machine: &mut Machine, body: fn(&mut Machine) -> Result<()>) -> Result<()> {
        Case::new(machine.kind, "inner", body).run(machine, &KnownWarnings::default()).outcome
    }
    run(machine, |_| Ok(()))?;
    expect_failure(run(machine, warn), WARNING)?;
    expect_failure(run(machine, |machine| warn(machine).and(Err(Skip::because("")))), WARNING)?;
    warn(machine)?;
    expect_failure(run(machine, |_| Ok(())), WARNING)
}
