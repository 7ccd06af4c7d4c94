//! The compatibility suite. See `docs/testing.md`.

mod c_programs;
mod command;
mod differences;
mod distro_programs;
mod ibacm;
mod kernel_log;
mod link_faults;
mod memcheck;
mod names;
mod packaging;
mod personalities;
mod preload;
mod runner;
mod rust_api;
mod sanitizer;
mod selection;
mod self_checks;
mod suites;

use anyhow::Result;
use std::process::ExitCode;

fn main() -> Result<ExitCode> {
    compat_tests::serve_if_agent();
    let (arguments, filters) = runner::arguments()?;
    compat_tests::build::everything()?;
    let mut cases = distro_programs::cases();
    cases.extend(c_programs::cases()?);
    cases.extend(command::cases());
    cases.extend(ibacm::cases()?);
    cases.extend(link_faults::cases());
    cases.extend(memcheck::cases());
    cases.extend(packaging::cases()?);
    cases.extend(personalities::cases()?);
    cases.extend(preload::cases()?);
    cases.extend(rust_api::cases()?);
    cases.extend(sanitizer::cases()?);
    cases.extend(self_checks::cases());
    runner::run(arguments, &filters, cases)
}
