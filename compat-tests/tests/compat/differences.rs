//! The list of intended differences from upstream. Its format is described at its top.

use anyhow::{Context, Result, bail, ensure};
use compat_tests::{Kind, paths};
use std::fs;

const FILE: &str = "c/differences.txt";
const REASONS: &str = "docs/differences.md";

#[derive(Default)]
struct Entry {
    /// Case names, each with the machines that it is limited to.
    cases: Vec<(String, Vec<String>)>,
    has_reason: bool,
    lines: Vec<String>,
}

fn covers((name, machines): &(String, Vec<String>), case: &str, kind: Kind) -> bool {
    name == case && (machines.is_empty() || machines.iter().any(|machine| machine == kind.name()))
}

pub struct Differences(Vec<Entry>);

impl Differences {
    pub fn load() -> Result<Self> {
        let reasons = fs::read_to_string(paths::workspace().join(REASONS))?;
        let mut entries: Vec<Entry> = Vec::new();
        for line in fs::read_to_string(paths::source(FILE))?.lines().map(str::trim_end) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let heading = line.strip_prefix('[').and_then(|line| line.strip_suffix(']'));
            if heading.is_some()
                && entries.last().is_none_or(|entry| entry.has_reason || !entry.lines.is_empty())
            {
                entries.push(Entry::default());
            }
            let entry =
                entries.last_mut().with_context(|| format!("{FILE}: no [case] above: {line}"))?;
            if let Some(heading) = heading {
                let mut words = heading.split_whitespace().map(str::to_owned);
                entry.cases.push((words.next().unwrap_or_default(), words.collect()));
            } else if line.starts_with("- ") || line.starts_with("+ ") {
                entry.lines.push(line.to_owned());
            } else {
                ensure!(
                    reasons.lines().any(|section| section.strip_prefix("## ") == Some(line)),
                    "{FILE}: \"{line}\" is not a section of {REASONS}"
                );
                entry.has_reason = true;
            }
        }
        if let Some(entry) =
            entries.iter().find(|entry| !entry.has_reason || entry.lines.is_empty())
        {
            bail!("{FILE}: [{}] needs a reason and at least one line", entry.cases[0].0);
        }
        Ok(Self(entries))
    }

    /// Fails unless the outputs differ by exactly the listed lines.
    pub fn check(&self, case: &str, kind: Kind, upstream: &str, ours: &str) -> Result<()> {
        let entries =
            self.0.iter().filter(|entry| entry.cases.iter().any(|name| covers(name, case, kind)));
        let mut unseen: Vec<&str> =
            entries.flat_map(|entry| &entry.lines).map(String::as_str).collect();
        let mut report = String::new();
        for change in diff::lines(upstream, ours) {
            let line = match change {
                diff::Result::Left(line) => format!("- {line}"),
                diff::Result::Right(line) => format!("+ {line}"),
                diff::Result::Both(..) => continue,
            };
            match unseen.iter().position(|listed| *listed == line.trim_end()) {
                Some(index) => drop(unseen.remove(index)),
                None => report += &format!("{line}\n"),
            }
        }
        if !report.is_empty() {
            report = format!(
                "upstream (-) and ours (+) differ, and {FILE} does not say why:\n[{case}]\n{report}"
            );
        }
        if !unseen.is_empty() {
            report +=
                &format!("{FILE} lists differences that are not there:\n{}\n", unseen.join("\n"));
        }
        ensure!(report.is_empty(), report);
        Ok(())
    }

    /// Fails on an entry that no comparison would ever consult.
    pub fn check_names(&self, compared: &[(String, Kind)]) -> Result<()> {
        for name in self.0.iter().flat_map(|entry| &entry.cases) {
            let used = compared.iter().any(|(case, kind)| covers(name, case, *kind));
            ensure!(used, "{FILE}: [{}] is not a differential case on such a machine", name.0);
        }
        Ok(())
    }
}
