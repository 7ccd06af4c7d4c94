//! rping and the differential programs under valgrind.

use crate::runner::Case;
use anyhow::Result;
use compat_tests::programs::{self, PROGRAMS, Program};
use compat_tests::{Command, Kind, Library, Machine, build, paths};
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new(Kind::Main, "memcheck::rping", rping).wrecks_network(true),
        Case::new(Kind::Main, "memcheck::differential", differential).wrecks_network(true),
    ]
}

fn rping(machine: &mut Machine) -> Result<()> {
    let plain = PROGRAMS.iter().find(|program| program.name == "rping::ipv4");
    let plain = plain.ok_or_else(|| anyhow::anyhow!("rping has no row"))?;
    let [server, client] = [plain.server, plain.client]
        .map(|line| &*format!("{{SOURCE}}/guest/memcheck.sh {line}").leak());
    let program = Program { server, client, ..*plain };
    programs::run(machine, &program, (Library::Preloaded, Library::Preloaded))
}

fn differential(machine: &mut Machine) -> Result<()> {
    let [script, program] = [paths::source("guest/memcheck.sh"), build::compiled("memcheck")];
    let command =
        Command::new([&script.to_string_lossy(), &program.to_string_lossy(), "every_case"]);
    machine.server().run(Library::Preloaded.serve(command)?, Duration::from_secs(900))?.check()?;
    Ok(())
}
