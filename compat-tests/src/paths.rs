//! Where things are. The guest sees the host's files, so a path means the same in both.

use crate::arch::ARCH;
use std::env;
use std::path::{Path, PathBuf};

/// A file of this crate, such as `guest/init`.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn workspace() -> PathBuf {
    let mut directory = source("");
    directory.pop();
    directory
}

/// A file in cargo's output directory for the guests' architecture.
pub fn target(path: &str) -> PathBuf {
    host_target(&if ARCH.is_foreign() { format!("{}/{path}", ARCH.triple()) } else { path.into() })
}

/// Likewise for this machine's.
pub fn host_target(path: &str) -> PathBuf {
    let directory = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    workspace().join(directory).join(path)
}

/// A download that outlives the clone.
pub fn cache(path: &str) -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .filter(|directory| !directory.is_empty())
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from)
        .join("librdmacm-rs")
        .join(path)
}

/// A download that each architecture needs its own of.
pub fn guest_cache(name: &str) -> PathBuf {
    cache(&if ARCH.is_foreign() { format!("{name}-{}", ARCH.name) } else { name.into() })
}

pub fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join(program).is_file())
}
