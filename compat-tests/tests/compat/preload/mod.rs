//! `librspreload.so`, under the C suites and under packaged programs.

mod c_suites;
mod programs;

use crate::runner::Case;

pub fn cases() -> anyhow::Result<Vec<Case>> {
    let mut cases = c_suites::cases()?;
    cases.extend(programs::cases());
    Ok(cases)
}
