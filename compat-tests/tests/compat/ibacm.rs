//! `c/ibacm/unharmed.c`, against Debian's ibacm in each of its modes.

use crate::c_programs::{command, list, run_ours};
use crate::runner::Case;
use crate::suites::{DEFAULT, Suite};
use anyhow::Result;
use compat_tests::programs::daemons;
use compat_tests::{Kind, build};

const SUITE: Suite = Suite { private_mounts: true, ..DEFAULT };

pub fn cases() -> Result<Vec<Case>> {
    // A guest would not see what is fetched after it boots. A failure is reported by each case.
    let _ = daemons();
    let executable = build::compiled("ibacm/unharmed");
    let mut cases = Vec::new();
    for case in list(&executable)? {
        for (transport, mode) in [("unix", "unix"), ("tcp", "loop")] {
            let name = format!("ibacm::unharmed::{case}::over_{transport}");
            let command =
                command(&SUITE, "ibacm", &executable, &case).env("COMPAT_IBACM_MODE", mode);
            cases.push(Case::new(Kind::Main, &name, move |machine| {
                let command = command.env("COMPAT_DAEMONS", daemons()?.display());
                run_ours(machine, &SUITE, command).map(drop)
            }));
        }
    }
    Ok(cases)
}
