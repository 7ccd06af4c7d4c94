//! Fails a case for what a guest's kernel prints about a fault of its own.

use crate::names::is_within;
use anyhow::{Context, Result, ensure};
use compat_tests::paths;
use std::fs;

const FILE: &str = "kernel-warnings.txt";

/// Texts in the first line of a report.
const HEADLINES: &[&str] = &[
    "WARNING:",
    "BUG:",
    "BUG ",
    "Oops",
    "general protection fault",
    "Kernel panic",
    "UBSAN:",
    "blocked for more than",
    "blocked in I/O wait for more than",
    "detected stall",
    "detected expedited stall",
    "kthread starved",
    "refcount_t:",
    "corruption",
    "double add",
    "unregister_netdevice: waiting",
    "invoked oom-killer",
];

struct Entry {
    /// A case, or the part of some cases' names up to a `::`.
    cases: String,
    headline: String,
}

/// The reports that are the kernel's own fault. The file's top describes its format.
#[derive(Default)]
pub struct KnownWarnings(Vec<Entry>);

impl KnownWarnings {
    pub fn load(cases: &[&str]) -> Result<Self> {
        Self::parse(&fs::read_to_string(paths::source(FILE))?, cases)
    }

    pub fn parse(text: &str, cases: &[&str]) -> Result<Self> {
        let mut entries = Vec::new();
        for paragraph in text.split("\n\n") {
            let lines: Vec<_> = paragraph.lines().filter(|line| !line.starts_with('#')).collect();
            let values = |key| lines.iter().filter_map(move |line| line.strip_prefix(key));
            let Some(first) = lines.first() else { continue };
            let incomplete = || format!("{FILE}: \"{first}\" needs a case, a headline and a cause");
            let headline = values("headline: ").next().with_context(incomplete)?;
            values("case: ").next().and(values("cause: ").next()).with_context(incomplete)?;
            for name in values("case: ") {
                ensure!(
                    cases.iter().any(|case| is_within(case, name)),
                    "{FILE}: {name} is no case"
                );
                entries.push(Entry { cases: name.into(), headline: headline.into() });
            }
        }
        Ok(Self(entries))
    }

    pub fn check(&self, case: &str, messages: &str) -> Result<()> {
        let is_known = |line: &&str| {
            self.0
                .iter()
                .any(|entry| is_within(case, &entry.cases) && line.contains(&entry.headline))
        };
        let (known, mut unknown): (Vec<_>, Vec<_>) = messages
            .lines()
            .filter(|line| HEADLINES.iter().any(|headline| line.contains(headline)))
            .partition(is_known);
        // A trace that belongs to no known report is one whose headline we do not recognise.
        if unknown.is_empty() {
            let traces =
                messages.lines().filter(|line| line.to_lowercase().contains("call trace:"));
            unknown.extend(traces.skip(known.len()));
        }
        ensure!(
            unknown.is_empty(),
            "the kernel reported a fault that {FILE} does not list for this case:\n{}",
            unknown.join("\n")
        );
        Ok(())
    }
}
