//! Debian's servers, unpacked into the cache. Installing them would start them.

use crate::{Skip, host, paths};
use anyhow::Result;
use std::path::PathBuf;
use std::process;
use std::sync::OnceLock;

/// The directory that holds `nginx`, `sshd` and `redis-server`. Call it before a guest boots.
pub fn daemons() -> Result<PathBuf> {
    static FETCHED: OnceLock<Result<(), String>> = OnceLock::new();
    let directory = paths::cache("daemons");
    let fetch = || {
        let mut script = process::Command::new(paths::source("guest/fetch-daemons.sh"));
        host::run(script.arg(&directory)).map_err(|error| format!("{error:#}"))
    };
    match FETCHED.get_or_init(fetch) {
        Ok(()) => Ok(directory),
        Err(error) => Err(Skip::unless_ci(format!("no nginx, sshd and redis-server: {error}"))),
    }
}

/// The directory into which `guest/fetch-server.sh` unpacks this server's packages.
pub fn server_files(name: &str) -> Result<PathBuf> {
    let directory = paths::cache(name);
    let mut script = process::Command::new(paths::source("guest/fetch-server.sh"));
    host::run(script.arg(name).arg(&directory))
        .map_err(|error| Skip::unless_ci(format!("no {name}: {error:#}")))?;
    Ok(directory)
}
