//! The ABI gates. See `docs/abi.md`.

mod compile;
mod dependent;
mod exports;
mod gates;
mod headers;
mod kernel;
mod model;
mod mutations;
mod packages;
mod rust;
mod scratch;
mod source;
mod tools;
mod tree;

use anyhow::{Context, Result, ensure};
use compat_tests::{ARCH, ExpectedSkips, Skip};
use gates::GATES;
use libtest_mimic::{Arguments, Completion, Trial};
use model::Differences;
use regex_lite::Regex;
use std::fs;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};
use tree::Tree;

static REPOSITORY: LazyLock<Tree> = LazyLock::new(Tree::repository);

type Test = (String, Box<dyn FnOnce() -> Result<()> + Send>);

fn main() -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    // The clang crate allows one instance at a time.
    arguments.test_threads = Some(1);
    let gates = GATES.iter().map(|(name, _)| {
        test(name.to_string(), move || {
            let faults = faults(name, &REPOSITORY)?;
            ensure!(faults.is_empty(), "ours | theirs\n{}", faults.join("\n"));
            Ok(())
        })
    });
    let tests: Vec<_> = gates.chain(mutations::tests()).collect();
    let names: Vec<_> = tests.iter().map(|(name, _)| name.as_str()).collect();
    let skips = Arc::new(ExpectedSkips::load("gates", &names)?);
    let tests = tests.into_iter().filter(|(name, _)| !ARCH.is_foreign() || depends_on_arch(name));
    let trials = tests.map(|test| trial(test, Arc::clone(&skips)));
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}

fn depends_on_arch(test: &str) -> bool {
    let groups = [
        "rust::",
        "headers::upstream65",
        "headers::linux",
        "inline::",
        "generated::lp64",
        "library::",
    ];
    groups.iter().any(|group| test.starts_with(group)) && !test.ends_with("i386")
}

fn test(name: String, body: impl FnOnce() -> Result<()> + Send + 'static) -> Test {
    (name, Box::new(body))
}

fn trial((name, body): Test, skips: Arc<ExpectedSkips>) -> Trial {
    Trial::ignorable_test(name.clone(), move || {
        match skips.check(&name, body()).map_err(anyhow::Error::downcast) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(Skip(reason))) => Ok(Completion::ignored_with(reason)),
            Err(Err(error)) => Err(format!("{error:#}").into()),
        }
    })
}

/// The gate's differences that are not listed, and listed ones that it no longer finds.
fn faults(gate: &str, tree: &Tree) -> Result<Differences> {
    let (_, run) = GATES.iter().find(|(name, _)| *name == gate).context("no such gate")?;
    let mut faults = run(tree)?;
    let (mut applies, mut stale) = (false, Vec::new());
    for line in fs::read_to_string(tree.root.join("abi/differences.txt"))?.lines() {
        if let Some(gates) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            applies = gates.split(' ').any(|name| name == gate);
        } else if applies && !line.is_empty() && !line.starts_with('#') {
            let optional = line.strip_prefix("? ");
            let pattern = Regex::new(&format!("^(?:{})", optional.unwrap_or(line)))?;
            let listed = faults.extract_if(.., |fault| pattern.is_match(fault)).count();
            if listed == 0 && optional.is_none() {
                stale.push(format!("abi/differences.txt lists what does not differ: {line}"));
            }
        }
    }
    Ok([faults, stale].concat())
}
