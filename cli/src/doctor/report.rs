//! One line for each verdict.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    failed: bool,
}

impl Report {
    pub fn ok(&mut self, check: &str, finding: impl Display) {
        print("ok", check, finding);
    }

    pub fn warn(&mut self, check: &str, finding: impl Display) {
        print("warn", check, finding);
    }

    pub fn fail(&mut self, check: &str, finding: impl Display) {
        self.failed = true;
        print("FAIL", check, finding);
    }

    /// For one of several: it is a failure only if no other one works.
    pub fn lacks(&mut self, another_works: bool, check: &str, finding: impl Display) {
        if another_works { self.warn(check, finding) } else { self.fail(check, finding) }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(u8::from(self.failed))
    }
}

/// Names from the host cannot end the line or steer the terminal.
fn print(verdict: &str, check: &str, finding: impl Display) {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    let finding: String = finding.to_string().chars().map(escape).collect();
    let _ = writeln!(io::stdout(), "{verdict:<5} {check:<14} {finding}");
}
