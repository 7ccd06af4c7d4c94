//! What is known about a process that a node started.

use crate::protocol::{Command, Loaded, Status};
use anyhow::{Context, Result, bail, ensure};
use std::fmt;

#[derive(Clone, Default)]
pub struct Process {
    pub command: Command,
    pub pid: Option<u32>,
    pub stdout: String,
    pub stderr: String,
    /// `None` while it runs.
    pub status: Option<Status>,
    pub(crate) loaded: Vec<Loaded>,
}

impl Process {
    /// The files that the process and its descendants loaded as the named library.
    pub fn loaded(&self, name: &str) -> impl Iterator<Item = &Loaded> {
        self.loaded.iter().filter(move |library| {
            library.path.rsplit('/').next().is_some_and(|file| file.starts_with(name))
        })
    }

    /// Fails unless the process ran on the libraries that its command chose, and on no other.
    pub fn check_libraries(&self) -> Result<()> {
        let Command { librdmacm, libibverbs, librspreload, argv, .. } = &self.command;
        if self.command.has_librdmacm_built_in {
            ensure!(self.loaded("libibverbs").count() > 0, "{} never loaded libibverbs", argv[0]);
            ensure!(self.loaded("librdmacm").count() == 0, "{} loaded a librdmacm", argv[0]);
        }
        for (name, wanted) in
            [("librdmacm", librdmacm), ("libibverbs", libibverbs), ("librspreload", librspreload)]
        {
            let Some(wanted) = wanted else { continue };
            ensure!(self.loaded(name).count() > 0, "{} never loaded {name}", argv[0]);
            if let Some(other) = self.loaded(name).find(|library| !library.expected) {
                bail!("{} loaded {}, which is not {}", argv[0], other.path, wanted.display());
            }
        }
        Ok(())
    }

    /// Fails unless the process exited with 0, on the right libraries.
    pub fn check(&self) -> Result<&Self> {
        let status = self.status.as_ref().context("still running")?;
        ensure!(*status == Status::Exited(0), "{}: {status}", self.command.argv[0]);
        self.check_libraries()?;
        Ok(self)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "$ {}", self.command.argv.join(" "))?;
        for (stream, text) in [("out", &self.stdout), ("err", &self.stderr)] {
            let omitted = text.lines().count().saturating_sub(200);
            if omitted > 0 {
                writeln!(formatter, "  {stream}| ({omitted} earlier lines)")?;
            }
            for line in text.lines().skip(omitted) {
                writeln!(formatter, "  {stream}| {line}")?;
            }
        }
        if let Some(librdmacm) = &self.command.librdmacm {
            writeln!(formatter, "  meant to run on {}", librdmacm.display())?;
        }
        match &self.status {
            Some(status) => writeln!(formatter, "  {status}"),
            None => writeln!(formatter, "  still running"),
        }
    }
}
