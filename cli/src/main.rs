//! The `rdmacm` command.

mod config;
mod doctor;
mod files;
mod log;
mod output;
mod pattern;
mod probe;
mod process;
mod run;
mod selftest;
mod ss;
mod sysfs;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Try a program on librdmacm-rs, see inside one that runs, or find out why RDMA does not connect.
#[derive(Parser)]
#[command(name = "rdmacm", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Doctor(doctor::Arguments),
    Selftest(selftest::Arguments),
    Ss(ss::Arguments),
    Log(log::Arguments),
    Config(config::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => Ok(run::run(&arguments)),
        Command::Doctor(arguments) => Ok(doctor::run(&arguments)),
        Command::Selftest(arguments) => selftest::run(&arguments),
        Command::Ss(arguments) => ss::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Log(arguments) => log::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Config(arguments) => config::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        if output::is_closed(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("rdmacm: {}", output::printable(format_args!("{error:#}")));
        ExitCode::FAILURE
    })
}
