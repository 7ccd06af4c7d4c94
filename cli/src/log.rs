//! `rdmacm log`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use proto::settings::{LEVELS, RDMACM_LOG_FILE, level, value_in};

use crate::output::printable;
use crate::process::{self, Process};

/// Change the log level of a running process
///
/// The log goes to the process's RDMACM_LOG_FILE, or else to its standard error. Children that it
/// forks from now on have the new level too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rdmacm log $(pidof tgtd) info")]
pub struct Arguments {
    pid: u32,
    #[arg(ignore_case = true, value_parser = LEVELS)]
    level: String,
}

pub fn run(Arguments { pid, level: name }: &Arguments) -> Result<()> {
    let process = Process::open(*pid)?;
    ensure!(!process.tables().is_empty(), "{}", process::has_no_table(*pid));
    let level = level(name.as_bytes()).context("no such level")?;
    for table in process.tables() {
        table.set_log_level(level).with_context(|| format!("cannot write to process {pid}"))?;
    }
    let place = if level == 0 { String::new() } else { format!(", to {}", destination(&process)) };
    let line =
        format!("{} ({pid}) logs at level {}{place}", process.program(), name.to_lowercase());
    Ok(writeln!(io::stdout(), "{}", printable(line))?)
}

/// As far as can be seen from outside.
fn destination(process: &Process) -> String {
    let in_file = || value_in(os::settings::host_file().text, RDMACM_LOG_FILE);
    let in_file = || in_file().map(|(path, _)| String::from_utf8_lossy(path).into());
    let file = process.variable(RDMACM_LOG_FILE.name()).or_else(in_file);
    file.unwrap_or_else(|| {
        format!("its standard error ({})", process.descriptor(2).unwrap_or("closed"))
    })
}
