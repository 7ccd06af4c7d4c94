//! The harness's own guards, each shown to fail when it should.

use crate::runner::Case;
use anyhow::{Result, ensure};
use compat_tests::{Command, Kind, Library, Machine, Status};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(60);

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(Kind::Host, "harness::catches_the_wrong_library", wrong_library),
        Case::new(Kind::Host, "harness::catches_an_unused_library", unused_library),
        Case::new(Kind::Host, "harness::ends_a_process_at_its_limit", time_limit),
    ]
}

fn expect_complaint(machine: &mut Machine, command: Command, expected: &str) -> Result<()> {
    let complaint = machine.server().run(command, LIMIT)?.check_libraries().err();
    let complaint = complaint.map(|error| error.to_string()).unwrap_or_default();
    ensure!(complaint.contains(expected), "the complaint was {complaint:?}");
    Ok(())
}

fn wrong_library(machine: &mut Machine) -> Result<()> {
    let mut command = Library::Preloaded.serve(Command::new(["rdma_client", "-?"]))?;
    command.env.remove("LD_PRELOAD");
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
