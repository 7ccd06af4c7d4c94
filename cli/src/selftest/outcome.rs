//! How a check tells its supervisor how far it has got: each step is a line of its output.
//!
//! The last line goes into the report, so none may have an address.

use std::fmt::{self, Display};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

pub enum Verdict {
    Passed,
    Skipped(&'static str),
    Failed(String),
}

pub fn begin_step(name: impl Display) {
    println!("{name}");
}

pub fn conclude(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    println!("{error:#}");
    ExitCode::FAILURE
}

impl Verdict {
    /// A check without a `status` has run out of time.
    pub fn of(status: Option<ExitStatus>, steps: &str, limit: Duration) -> Self {
        let last = steps.lines().next_back().unwrap_or("the start");
        Self::Failed(match status.map(|it| (it.code(), it.signal())) {
            Some((Some(0), _)) => return Self::Passed,
            Some((Some(1), _)) => last.into(),
            Some((_, Some(signal))) => format!("{last}: killed by signal {signal}"),
            Some((code, _)) => format!("{last}: exit status {}", code.unwrap_or_default()),
            None => format!("{last}: no end in {limit:?}"),
        })
    }
}

impl Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => write!(out, "ok"),
            Self::Skipped(reason) => write!(out, "skip: {reason}"),
            Self::Failed(cause) => write!(out, "FAIL: {cause}"),
        }
    }
}
