//! Turns each run in the table of programs into a test.

use crate::runner::Case;
use compat_tests::{Kind, programs};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for program in programs::PROGRAMS {
        let main = program.ends.iter().map(|&ends| (Kind::Main, ends));
        let elsewhere = program
            .elsewhere
            .iter()
            .flat_map(|&(kind, ends)| ends.iter().map(move |&ends| (kind, ends)));
        for (kind, ends) in main.chain(elsewhere) {
            let mut name = format!("{}::", program.name);
            if !program.server.is_empty() {
                name += &format!("{}_serves_", ends.0.name());
            }
            name += ends.1.name();
            cases
                .push(Case::new(kind, &name, move |machine| programs::run(machine, program, ends)));
        }
    }
    cases
}
