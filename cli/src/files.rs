//! Finds our libraries, which lie beside the command both in a build tree and once installed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub fn librdmacm() -> Result<PathBuf> {
    let file = find("librdmacm.so")?;
    ensure!(is_ours(&file)?, "{file:?} is not librdmacm-rs; install librdmacm-rs again");
    Ok(file)
}

pub fn librspreload() -> Result<PathBuf> {
    find("librspreload.so")
}

/// It gives programs [`librdmacm`], which must lie beside it.
pub fn audit_module() -> Result<PathBuf> {
    librdmacm().and_then(|_| find("librdmacm_audit.so"))
}

/// Its soname and symbols are rdma-core's, but only ours knows this variable.
pub fn is_ours(library: &Path) -> Result<bool> {
    const MARK: &[u8] = b"RDMACM_LOG_FILE";
    let bytes = fs::read(library).with_context(|| format!("cannot read {library:?}"))?;
    Ok(bytes.windows(MARK.len()).any(|window| window == MARK))
}

fn find(name: &str) -> Result<PathBuf> {
    let command = env::current_exe().context("cannot tell where this command is")?;
    let file = command.with_file_name(name);
    fs::canonicalize(&file)
        .with_context(|| format!("cannot find {file:?}; build or install librdmacm-rs"))
}
