//! `make install`, the tarball, the packages, the manual pages and the example.

mod debian;
mod dist;
mod example;
mod install;
mod manual;
mod rpm;

use crate::runner::Case;
use anyhow::{Context, Result, anyhow, ensure};
use compat_tests::{Command, Kind, Machine, paths};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::OnceLock;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(300);

type Body = fn(&mut Machine) -> Result<()>;

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (group, table) in
        [("install", install::CASES), ("manual", manual::CASES), ("rpm", rpm::CASES)]
    {
        cases.extend(table.iter().map(|&(name, body)| {
            Case::new(Kind::Host, &format!("packaging::{group}::{name}"), body)
        }));
    }
    cases.extend(example::cases());
    cases.extend(debian::cases());
    cases.extend(dist::cases());
    Ok(cases)
}

/// A directory that the first case to need it builds on the host.
struct Fixture {
    name: &'static str,
    /// Runs in the workspace, and fills `$OUT`.
    script: &'static str,
    built: OnceLock<Result<PathBuf, String>>,
}

impl Fixture {
    const fn new(name: &'static str, script: &'static str) -> Self {
        Self { name, script, built: OnceLock::new() }
    }

    fn get(&self) -> Result<&Path> {
        let built = self.built.get_or_init(|| self.build().map_err(|error| format!("{error:#}")));
        built.as_deref().map_err(|error| anyhow!("{} was not built: {error}", self.name))
    }

    fn build(&self) -> Result<PathBuf> {
        let out = paths::target("compat/packaging").join(self.name);
        let script = format!(r#"rm -rf "$OUT"; mkdir -p "$OUT"; exec 2>&1; {}"#, self.script);
        let output = process::Command::new("bash")
            .args(["-euo", "pipefail", "-c", &script])
            .current_dir(paths::workspace())
            .env_remove("MAKEFLAGS")
            .env("OUT", &out)
            .output()
            .context("cannot run bash")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        Ok(out)
    }
}

static PREFIX: Fixture =
    Fixture::new("prefix", r#"make; make install PREFIX="$OUT" LIBDIR=lib DESTDIR= LDCONFIG=true"#);

/// The output of a script that must succeed. As under sudo, its path has none of the user's tools.
fn script(machine: &mut Machine, variables: &[(&str, &Path)], text: &str) -> Result<String> {
    let mut command = Command::new(["bash", "-euxo", "pipefail", "-c", text])
        .env("SOURCE", paths::workspace().display())
        .env("CARGO_TARGET_DIR", paths::target("").display());
    for (name, value) in variables {
        command = command.env(name, value.display());
    }
    Ok(machine.server().run(command, LIMIT)?.check()?.stdout.clone())
}
