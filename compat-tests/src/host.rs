//! Programs that prepare a run, outside any guest.

use anyhow::{Context, Result, ensure};
use std::io;
use std::process::{Command, Stdio};

/// Runs a program on the host, with its messages on our standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
