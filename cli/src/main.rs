//! The `rdmacm` command.

mod doctor;
mod files;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Try a program on librdmacm-rs, or find out why RDMA does not connect.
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
}

fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
    }
}
