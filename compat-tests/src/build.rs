//! What is compiled on the host before a guest boots. A guest does not see later changes.

use crate::arch::ARCH;
use crate::host::run;
use crate::{conda, paths};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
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

/// The build of a compiled program that this machine can run.
pub fn for_host(program: &Path) -> PathBuf {
    program
        .strip_prefix(compiled(""))
        .map_or(program.into(), |it| paths::host_target("compat/c").join(it))
}

/// A cargo that builds the guests' files. A foreign guest's are as `make dist` builds them.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    if ARCH.is_foreign() {
        command = Command::new(paths::workspace().join("scripts/portable.sh"));
        let target = format!("CARGO_BUILD_TARGET={}", ARCH.triple());
        command.args([ARCH.name, "env", &target, env!("CARGO")]);
    }
    command.current_dir(paths::workspace());
    command
}

/// The guests' first process.
pub(crate) fn agent() -> Result<PathBuf> {
    if !ARCH.is_foreign() {
        return Ok(env::current_exe()?);
    }
    run(cargo().args(["build", "--release", "--quiet", "--package=compat-tests", "--bin=guest"]))?;
    Ok(paths::target("release/guest"))
}

/// Debian's files for a foreign guest, which lie over this machine's.
pub(crate) fn foreign_root() -> Result<PathBuf> {
    let directory = paths::guest_cache("debian");
    run(Command::new(paths::source("guest/fetch-root.sh")).arg(ARCH.debian_name).arg(&directory))?;
    Ok(directory.join("root"))
}

/// Brings up to date what packaged programs need: the release library, and our modules for them.
pub fn library() -> Result<()> {
    if env::var_os(OVERRIDE).is_none() {
        run(cargo().args(["build", "--release", "--quiet"]))?;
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
    link(&mut make()?)?;
    if ARCH.is_foreign() {
        // Only a program can list its cases.
        let upstream = conda::upstream65("lib/librdmacm.so.1")?;
        run(linked_to(&mut make_into(&paths::host_target("compat/c"))?, &upstream))?;
    }
    Ok(())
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
    let upstream = conda::upstream65("lib/librdmacm.so.1").ok().filter(|_| !ARCH.is_foreign());
    run(linked_to(make, &upstream.map_or_else(our_library, Ok)?))
}

fn linked_to<'a>(make: &'a mut Command, librdmacm: &Path) -> &'a mut Command {
    make.arg(format!("HEADERS={}", paths::workspace().join("abi/include").display()))
        .arg(format!("LIBRDMACM={}", librdmacm.display()))
}

fn make() -> Result<Command> {
    let mut make = make_into(&paths::target("compat/c"))?;
    if ARCH.is_foreign() {
        let libraries = foreign_root()?.join(format!("usr/lib/{}-linux-gnu", ARCH.name));
        make.arg(format!("CC={} -L{}", ARCH.tool("gcc"), libraries.display()));
        make.arg(format!("AR={}", ARCH.tool("ar")));
    }
    Ok(make)
}

fn make_into(directory: &Path) -> Result<Command> {
    let mut make = Command::new("make");
    make.current_dir(paths::source("c"))
        .env_remove("MAKEFLAGS")
        .arg("--silent")
        .arg(format!("--jobs={}", thread::available_parallelism()?))
        .arg(format!("OUT={}", directory.display()));
    Ok(make)
}
