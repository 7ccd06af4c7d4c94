//! The list of tests that CI expects to skip. The file's top describes its format.

use crate::{Skip, paths, skip};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs;

const FILE: &str = "expected-skips.txt";

pub struct ExpectedSkips {
    reasons: BTreeMap<String, String>,
    is_enforced: bool,
}

impl ExpectedSkips {
    /// The entries of one test program, enforced if `CI` is set. `tests` are all that it has.
    pub fn load(program: &str, tests: &[&str]) -> Result<Self> {
        Self::parse(&fs::read_to_string(paths::source(FILE))?, program, tests, skip::is_ci())
    }

    pub fn parse(text: &str, program: &str, tests: &[&str], is_enforced: bool) -> Result<Self> {
        let (mut section, mut reasons) = (None, BTreeMap::new());
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
                section = Some(name);
            } else if section.with_context(|| format!("{FILE}: no [program] above: {line}"))?
                == program
            {
                let (test, reason) = (line.trim_end().split_once(' '))
                    .with_context(|| format!("{FILE}: {line} has no reason"))?;
                ensure!(tests.contains(&test), "{FILE}: {test} is no test");
                reasons.insert(test.to_owned(), reason.trim_start().to_owned());
            }
        }
        Ok(Self { reasons, is_enforced })
    }

    /// Turns a skip that is not listed, and a pass that is, into failures.
    pub fn check(&self, test: &str, outcome: Result<()>) -> Result<()> {
        if !self.is_enforced {
            return outcome;
        }
        let listed = self.reasons.get(test);
        match outcome.as_ref().map_err(anyhow::Error::downcast_ref) {
            Ok(()) if listed.is_some() => bail!("{FILE} lists this test, but it did not skip"),
            Err(Some(Skip(reason))) if listed != Some(reason) => {
                bail!("CI may not skip this, since {FILE} has no such line:\n{test} {reason}")
            }
            _ => outcome,
        }
    }
}
