//! A program outside the workspace, which a gate writes and builds.

use anyhow::Result;
use compat_tests::{ARCH, build, paths};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

/// All of them share a directory, so that they share what is built.
pub struct ScratchPackage {
    directory: PathBuf,
    name: &'static str,
    _lock: File,
}

impl ScratchPackage {
    pub fn new(name: &'static str, dependency: &str, program: &str) -> Result<Self> {
        let directory = paths::target("abi-scratch");
        fs::create_dir_all(directory.join("src"))?;
        let lock = File::create(directory.join("lock"))?;
        lock.lock()?;
        let manifest = format!(
            "package = {{ name = {name:?}, edition = \"2024\" }}\nworkspace = {{}}\n\
             profile.dev = {{ debug = false, incremental = false }}\n\
             [dependencies]\n{dependency}\n"
        );
        fs::write(directory.join("Cargo.toml"), manifest)?;
        fs::write(directory.join("src/main.rs"), program)?;
        // It pins each crate to the library's version.
        fs::copy(paths::workspace().join("Cargo.lock"), directory.join("Cargo.lock"))?;
        Ok(Self { directory, name, _lock: lock })
    }

    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = build::cargo();
        // A standard library that is built from source has crates of its own to fetch.
        let offline = (!ARCH.is_foreign()).then_some("--offline");
        command.args([subcommand, "--quiet"]).args(offline).current_dir(&self.directory);
        command.env("CARGO_TARGET_DIR", "target");
        command
    }

    pub fn program(&self) -> PathBuf {
        let triple = if ARCH.is_foreign() { ARCH.triple() } else { String::new() };
        self.directory.join("target").join(triple).join("debug").join(self.name)
    }
}
