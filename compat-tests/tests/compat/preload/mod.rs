//! `librspreload.so`, under the C suites and under packaged programs.

mod c_suites;
mod log;
mod script;
mod servers;
mod transfers;

use crate::runner::Case;

pub fn cases() -> anyhow::Result<Vec<Case>> {
    let mut cases = c_suites::cases()?;
    cases.extend(transfers::cases());
    cases.extend(servers::cases());
    Ok(cases.into_iter().map(Case::apart).collect())
}
