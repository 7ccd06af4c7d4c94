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

/// Brings up to date what packaged programs need: the release library, and our modules for them.
pub fn library() -> Result<()> {
    if env::var_os(library::OVERRIDE).is_none() {
        run(Command::new(env!("CARGO"))
            .args(["build", "--release", "--quiet"])
            .current_dir(paths::workspace()))?;
    }
    run(make()?.args(["witness.so", "second_listen.so"].map(compiled)))
}

/// Builds the library with AddressSanitizer, and with Rust's debug assertions.
pub(crate) fn sanitized_library() -> Result<PathBuf> {
    let directory = paths::target("compat/sanitized");
    // Naming the target keeps the flags from build scripts and macros.
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    run(Command::new(env!("CARGO"))
        .args(["rustc", "--quiet", "--package=librdmacm-rs", "--crate-type=cdylib"])
        .args(["--target", &target, "--target-dir"])
        .arg(&directory)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Zsanitizer=address -Zexternal-clangrt -Copt-level=1 -Cdebuginfo=1")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(paths::workspace()))?;
    Ok(directory.join(target).join("debug/librdmacm.so"))
}

/// Brings the C programs up to date as well.
pub fn everything() -> Result<()> {
    library()?;
    link(&mut make()?)
}

/// Where the programs of `compat-tests/bench` go.
pub fn benchmark_directory() -> PathBuf {
    paths::target("compat/bench")
}

/// Brings the library and the benchmark's programs up to date.
pub fn benchmark() -> Result<()> {
    library()?;
    let out = format!("OUT={}", benchmark_directory().display());
    link(make()?.current_dir(paths::source("bench")).arg(out))
}

fn link(make: &mut Command) -> Result<()> {
    // Linked to upstream where possible, as the binaries that people already have were.
    let librdmacm = library::upstream65("lib/librdmacm.so.1").or_else(|_| library::ours())?;
    run(make
        .arg(format!("HEADERS={}", paths::workspace().join("abi/include").display()))
        .arg(format!("LIBRDMACM={}", librdmacm.display())))
}

fn make() -> Result<Command> {
    let mut make = Command::new("make");
    make.current_dir(paths::source("c"))
        .env_remove("MAKEFLAGS")
        .arg("--silent")
        .arg(format!("--jobs={}", thread::available_parallelism()?))
        .arg(format!("OUT={}", paths::target("compat/c").display()));
    Ok(make)
}
