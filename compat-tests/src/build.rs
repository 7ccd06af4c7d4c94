//! What is compiled on the host before a guest boots. A guest does not see later changes.

use crate::{library, paths};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io, thread};

/// Runs a program on the host, with its messages on our standard error.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// The result of `compat-tests/c/Makefile` for a path under `compat-tests/c`.
pub fn compiled(path: &str) -> PathBuf {
    paths::target("compat/c").join(path)
}

/// Brings the release library and the C programs up to date.
pub fn everything() -> Result<()> {
    if env::var_os(library::OVERRIDE).is_none() {
        run(Command::new(env!("CARGO"))
            .args(["build", "--release", "--quiet"])
            .current_dir(paths::workspace()))?;
    }
    // Linked to upstream where possible, as the binaries that people already have were.
    let librdmacm = library::upstream65("lib/librdmacm.so.1").or_else(|_| library::ours())?;
    let mut headers = paths::workspace().join("abi/include");
    if !headers.exists() {
        headers = library::upstream65("include")?;
    }
    run(Command::new("make")
        .current_dir(paths::source("c"))
        .env_remove("MAKEFLAGS")
        .arg("--silent")
        .arg(format!("--jobs={}", thread::available_parallelism()?))
        .arg(format!("OUT={}", paths::target("compat/c").display()))
        .arg(format!("HEADERS={}", headers.display()))
        .arg(format!("LIBRDMACM={}", librdmacm.display())))
}
