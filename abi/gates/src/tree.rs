//! What the gates examine: this repository, or a damaged copy of it.

use crate::headers::Headers;
use crate::model::{Abi, Differences};
use crate::rust;
use crate::tools::{files_under, output};
use anyhow::{Context, Result};
use compat_tests::{build, paths};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

/// Where a copy keeps the built library.
pub const LIBRARY: &str = "librdmacm.so";

pub struct Tree {
    pub root: PathBuf,
    is_copy: bool,
    rust: OnceLock<Abi>,
}

impl Tree {
    pub fn repository() -> Self {
        Self { root: paths::workspace(), is_copy: false, rust: OnceLock::new() }
    }

    /// A copy under `root` in which one file has one change.
    pub fn damaged(&self, root: PathBuf, file: &str, from: &str, to: &str) -> Result<Self> {
        let parts = [
            "Cargo.toml",
            "cbindgen.toml",
            "abi",
            "audit",
            "cli",
            "compat-tests",
            "crates",
            "preload",
            "src",
        ];
        output(Command::new("cp").arg("-r").args(parts).arg(&root).current_dir(&self.root))?;
        let mut bytes = fs::read(if file == LIBRARY { self.library()? } else { root.join(file) })?;
        let at = bytes.windows(from.len()).position(|window| window == from.as_bytes());
        let at = at.with_context(|| format!("{file} no longer holds {from:?}"))?;
        bytes.splice(at..at + from.len(), to.bytes());
        fs::write(root.join(file), bytes)?;
        let rust = if file.ends_with(".rs") { OnceLock::new() } else { self.rust.clone() };
        Ok(Self { root, is_copy: true, rust })
    }

    pub fn include(&self) -> PathBuf {
        self.root.join("abi/include")
    }

    /// All of our headers, over the system's.
    pub fn headers(&self) -> Result<Headers> {
        let files = files_under(&self.include())?;
        Ok(Headers { files, directories: vec![self.include()], flags: &[] })
    }

    pub fn rust(&self) -> Result<Abi> {
        if let Some(abi) = self.rust.get() {
            return Ok(abi.clone());
        }
        let abi = rust::read(&self.root)?;
        Ok(self.rust.get_or_init(|| abi).clone())
    }

    /// The release build.
    pub fn library(&self) -> Result<PathBuf> {
        if self.is_copy {
            return Ok(self.root.join(LIBRARY));
        }
        output(build::cargo().args(["build", "--release", "--quiet"]))?;
        Ok(paths::target("release/librdmacm.so"))
    }

    /// Compares a committed file with what it should hold, or on request rewrites it.
    pub fn generated(&self, file: &str, text: &str) -> Result<Differences> {
        let path = self.root.join(file);
        if !self.is_copy && env::var_os("ABI_REGENERATE").is_some() {
            fs::write(&path, text)?;
        }
        let committed = fs::read_to_string(path).with_context(|| format!("no {file}"))?;
        let changes = diff::lines(&committed, text).into_iter().filter_map(|line| match line {
            diff::Result::Left(line) => Some(format!("{file} has: {line}")),
            diff::Result::Right(line) => Some(format!("{file} lacks: {line}")),
            diff::Result::Both(..) => None,
        });
        Ok(changes.collect())
    }
}
