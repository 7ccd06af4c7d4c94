//! Runs one command in a guest, by hand.

use anyhow::{Context, Result, bail};
use compat_tests::{Command, Kind, Library, Machine, Status, build};
use std::env;
use std::process::ExitCode;
use std::time::Duration;

fn usage() -> String {
    format!(
        "usage: guest [--machine KIND] [--library LIBRARY] [--timeout SECONDS] COMMAND [ARGUMENT...]

Runs the command in a guest that sees this machine's files and discards its writes.
  KIND     {} (default: main)
  LIBRARY  {} (default: none chosen)
Exit status: the command's; 124 on time-out (default: 300 s); 125 if it could not be run.",
        Kind::ALL.map(Kind::name).join(", "),
        Library::ALL.map(Library::name).join(", "),
    )
}

fn run() -> Result<u8> {
    let (mut kind, mut library, mut seconds) = (Kind::Main, None, 300);
    let mut arguments = env::args().skip(1).peekable();
    while let Some(option) = arguments.next_if(|argument| argument.starts_with('-')) {
        let value = arguments.next().with_context(usage)?;
        match option.as_str() {
            "--machine" => {
                kind =
                    Kind::ALL.into_iter().find(|kind| kind.name() == value).with_context(usage)?
            }
            "--library" => {
                library = Some(
                    Library::ALL
                        .into_iter()
                        .find(|library| library.name() == value)
                        .with_context(usage)?,
                );
            }
            "--timeout" => seconds = value.parse().with_context(usage)?,
            _ => bail!(usage()),
        }
    }
    arguments.peek().with_context(usage)?;

    let mut command = Command::new(arguments);
    command.directory = Some(env::current_dir()?);
    if let Some(library) = library {
        build::library()?;
        command = library.serve(command)?;
    }
    let mut machine = Machine::start(kind)?;
    machine.server().echo = true;
    let outcome = machine.server().run(command, Duration::from_secs(seconds)).cloned();
    eprint!("{}", machine.kernel_messages());
    let process = outcome?;
    process.check_libraries()?;
    match process.status.context("still running")? {
        Status::Exited(code) => Ok(code as u8),
        Status::Killed(signal) => Ok(128 + signal as u8),
        Status::TimedOut => Ok(124),
        Status::NotStarted(error) => bail!("{}: {error}", process.command.argv[0]),
    }
}

fn main() -> ExitCode {
    compat_tests::serve_if_agent();
    ExitCode::from(run().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        125
    }))
}
