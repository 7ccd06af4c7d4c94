//! One line for each verdict, or with `--json` one object.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::output;

pub struct Report {
    failed: bool,
    /// `None` if lines are printed.
    objects: Option<Vec<Value>>,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self { failed: false, objects: is_json.then(Vec::new) }
    }

    pub fn ok(&mut self, check: &str, finding: impl Display) {
        self.add("ok", check, finding);
    }

    pub fn warn(&mut self, check: &str, finding: impl Display) {
        self.add("warn", check, finding);
    }

    pub fn fail(&mut self, check: &str, finding: impl Display) {
        self.failed = true;
        self.add("FAIL", check, finding);
    }

    /// For one of several: it is a failure only if no other one works.
    pub fn lacks(&mut self, another_works: bool, check: &str, finding: impl Display) {
        if another_works { self.warn(check, finding) } else { self.fail(check, finding) }
    }

    /// Gives the last verdict's object a figure.
    pub fn add_figure(&mut self, name: &str, value: f64) {
        if let Some(object) = self.objects.as_mut().and_then(|it| it.last_mut()) {
            object[name] = value.into();
        }
    }

    fn add(&mut self, verdict: &str, check: &str, finding: impl Display) {
        match &mut self.objects {
            Some(objects) => objects.push(json!({
                "verdict": verdict.to_lowercase(), "check": check, "finding": finding.to_string(),
            })),
            None => {
                _ = writeln!(
                    io::stdout(),
                    "{verdict:<5} {check:<14} {}",
                    output::printable(finding)
                )
            }
        }
    }

    /// Prints the objects so far as one array.
    pub fn flush(&mut self) {
        if let Some(objects) = self.objects.as_mut().filter(|it| !it.is_empty()) {
            let _ = output::json(&std::mem::take(objects).into());
        }
    }

    pub fn finish(mut self) -> ExitCode {
        self.flush();
        ExitCode::from(u8::from(self.failed))
    }
}
