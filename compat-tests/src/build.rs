//! What is compiled on the host before a guest boots. A guest does not see later changes.

use crate::host::run;
use crate::{conda, paths};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, thread};

/// Names a file to test in place of the release build.
const OVERRIDE: &str = "COMPAT_LIBRARY";

pub(crate) fn our_library() -> Result<PathBuf> {
    let file = env::var_os(OVERRIDE).map_or(paths::target("release/librdmacm.so"), PathBuf::from);
    fs::canonicalize(&file).with_context(|| format!("no {}", file.display()))
}

/// The result of `compat-tests/c/Makefile` for a path under `compat-tests/c`.
pub fn compiled(path: &str) -> PathBuf {
    paths::target("compat/c").join(path)
}

/// Brings up to date what packaged programs need: the release library, and our modules for them.
pub fn library() -> Result<()> {
    if env::var_os(OVERRIDE).is_none() {
        run(Command::new(env!("CARGO"))
            .args(["build", "--release", "--quiet"])
            .current_dir(paths::workspace()))?;
    }
    run(make()?.args(["witness.so", "second_listen.so", "joint_disconnect.so"].map(compiled)))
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

/// The directory of the crate's examples, the tests in `compat-tests/rust` and the benchmark's
/// `round_trip`. The first call builds them together, so that they share their dependencies.
pub fn rust_programs() -> Result<PathBuf> {
    static DIRECTORY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let build = || build_rust_programs().map_err(|error| format!("{error:#}"));
    DIRECTORY.get_or_init(build).clone().map_err(anyhow::Error::msg)
}

fn build_rust_programs() -> Result<PathBuf> {
    let cargo = Command::new(env!("CARGO"))
        .args([
            "build",
            "--quiet",
            "--profile=programs",
            "--message-format=json-render-diagnostics",
        ])
        .args(["--package=rdmacm", "--examples"])
        .args(["--package=compat-bench", "--bins"])
        .args(["--package=compat-rust", "--test=kernel", "--test=rdma"])
        .current_dir(paths::workspace())
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(cargo.status.success(), "the Rust programs do not build");
    // A test's file has a hash in its name.
    let directory = paths::target("compat/rust");
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    for message in serde_json::Deserializer::from_slice(&cargo.stdout).into_iter() {
        let message: serde_json::Value = message?;
        let name = message["target"]["name"].as_str();
        if let Some((file, name)) = message["executable"].as_str().zip(name) {
            fs::hard_link(file, directory.join(name))?;
        }
    }
    Ok(directory)
}

/// The program in `compat-tests/smol`, which only one case needs.
pub fn smol_server() -> Result<PathBuf> {
    run(Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package=compat-smol"])
        .current_dir(paths::workspace()))?;
    Ok(paths::target("debug/smol_server"))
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
    let librdmacm = conda::upstream65("lib/librdmacm.so.1").or_else(|_| our_library())?;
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
