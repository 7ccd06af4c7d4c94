//! Finds our libraries: beside the command in a build tree, or where they were installed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Set at build time. A relative one starts from the command's directory.
const LIBDIR: &str = match option_env!("RDMACM_LIBDIR") {
    Some(directory) => directory,
    None => "../lib",
};

pub fn librdmacm() -> Result<PathBuf> {
    let file = find("librdmacm.so", "librdmacm.so.1")?;
    ensure!(is_ours(&file)?, "{file:?} is not librdmacm-rs; install librdmacm-rs again");
    Ok(file)
}

pub fn librspreload() -> Result<PathBuf> {
    find("librspreload.so", "rsocket/librspreload.so")
}

/// Its soname and symbols are rdma-core's, but only ours knows this variable.
pub fn is_ours(library: &Path) -> Result<bool> {
    const MARK: &[u8] = b"RDMACM_LOG_FILE";
    let bytes = fs::read(library).with_context(|| format!("cannot read {library:?}"))?;
    Ok(bytes.windows(MARK.len()).any(|window| window == MARK))
}

fn find(built: &str, installed: &str) -> Result<PathBuf> {
    let mut directory = env::current_exe().context("cannot tell where this command is")?;
    directory.pop();
    let (built, installed) = (directory.join(built), directory.join(LIBDIR).join(installed));
    let found = [&built, &installed].into_iter().find_map(|file| fs::canonicalize(file).ok());
    found.with_context(|| {
        format!("neither {built:?} nor {installed:?} exists; build or install librdmacm-rs")
    })
}
