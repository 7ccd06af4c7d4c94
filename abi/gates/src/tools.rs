//! Files, programs and the packages that hold the references.

use anyhow::{Context, Result, ensure};
use compat_tests::{ARCH, Kind, Machine, Skip, from_conda, paths};
use quote::ToTokens;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What a program prints. Its failure is an error that holds its messages.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.env("LC_ALL", "C").output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {}\n{messages}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs programs that were built for the guests' architecture, in a guest if this machine cannot.
/// A guest does not see later changes to a file.
pub struct Target(Option<Machine>);

impl Target {
    pub fn start() -> Result<Self> {
        ARCH.is_foreign().then(|| Machine::start(Kind::Main)).transpose().map(Self)
    }

    pub fn output(&mut self, program: &Path, arguments: &[&str]) -> Result<String> {
        let Some(machine) = &mut self.0 else {
            return output(Command::new(program).args(arguments));
        };
        let program = program.to_string_lossy();
        machine.server().query([&*program].iter().chain(arguments))
    }
}

/// Sorted, and relative to the directory.
pub fn files_under(directory: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).with_context(|| directory.display().to_string())? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?.iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    Ok(files)
}

pub fn mentions(syntax: &impl ToTokens, word: &str) -> bool {
    let text = syntax.to_token_stream().to_string();
    text.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word)
}

/// The include directory of a fixed release of Linux.
pub fn linux_headers(version: &str) -> Result<PathBuf> {
    let package = format!("kernel-headers_linux-64={version}");
    let finish = |prefix: &Path| fs::write(prefix.join("done"), "");
    let prefix = from_conda(&format!("linux-headers-{version}"), &package, "done", finish)
        .map_err(|error| Skip::unless_ci(format!("no headers of Linux {version}: {error:#}")))?;
    Ok(prefix.join("x86_64-conda-linux-gnu/sysroot/usr/include"))
}

/// The include directory of the newest Linux that Debian packages for a stable release.
pub fn latest_linux_headers() -> Result<PathBuf> {
    let directory = paths::cache("linux-headers-trixie-backports");
    let mut fetch = Command::new(paths::source("guest/fetch-kernel.sh"));
    output(fetch.arg("trixie-backports").arg(&directory).arg("headers"))
        .map_err(|error| Skip::unless_ci(format!("no headers of the latest Linux: {error:#}")))?;
    Ok(directory.join("root/usr/include"))
}
