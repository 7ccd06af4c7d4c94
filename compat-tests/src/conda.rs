//! The references that come from conda-forge.

use crate::{Skip, host, paths};
use anyhow::Result;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{io, process};

/// A copy whose RPATH, which is relative, does not lead to rdma-core 65's libibverbs.
pub const APART: &str = "apart/librdmacm.so.1";

/// A path within rdma-core 65, which is installed into the cache on first use.
pub fn upstream65(path: &str) -> Result<PathBuf> {
    static PREFIX: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    match PREFIX.get_or_init(|| install_upstream65().map_err(|error| format!("{error:#}"))) {
        Ok(prefix) => Ok(prefix.join(path)),
        Err(error) => Err(Skip::unless_ci(format!("no rdma-core 65: {error}"))),
    }
}

fn install_upstream65() -> Result<PathBuf> {
    from_conda("rdma-core-65", "rdma-core=65.0", APART, |prefix| {
        fs::create_dir(prefix.join("apart"))?;
        fs::copy(prefix.join("lib/librdmacm.so.1"), prefix.join(APART)).map(drop)
    })
}

/// A directory of the cache that holds packages of conda-forge. `finish` runs after installing
/// them, and makes the file `done`.
pub fn from_conda(
    directory: &str,
    packages: &str,
    done: &str,
    finish: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<PathBuf> {
    let prefix = paths::cache(directory);
    fs::create_dir_all(paths::cache(""))?;
    let lock = File::create(paths::cache(&format!("{directory}.lock")))?;
    lock.lock()?;
    if !prefix.join(done).exists() {
        anyhow::ensure!(paths::is_installed("micromamba"), "micromamba is not installed");
        let _ = fs::remove_dir_all(&prefix);
        host::run(
            process::Command::new("micromamba")
                .args(["create", "--quiet", "--yes", "--override-channels"])
                .args(["--channel", "conda-forge"])
                .args(packages.split(' '))
                .arg("--prefix")
                .arg(&prefix),
        )?;
        finish(&prefix)?;
    }
    Ok(prefix)
}
