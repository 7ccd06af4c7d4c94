//! Another process, as `/proc` shows it. The kernel decides who may look.

mod sockets;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

pub use sockets::{TcpSocket, TcpTables};
pub use table::{Table, text_of};

/// The library, the preload and the crate each make one.
const MAX_TABLES: usize = 16;

pub struct Process {
    pid: u32,
    /// That of a thread that has not ended.
    directory: PathBuf,
    status: String,
    /// What each links to.
    descriptors: BTreeMap<u32, String>,
    tables: Vec<Table>,
}

pub fn has_no_table(pid: u32) -> String {
    format!("process {pid} does not run on librdmacm-rs, or has not used it yet")
}

fn numbers_in(directory: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let names = fs::read_dir(directory)?.flatten().map(|entry| entry.file_name());
    let mut numbers: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

fn read(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into()
}

impl Process {
    /// Those that have a table, and that we may look at.
    pub fn all() -> Result<impl Iterator<Item = Self>> {
        let pids = numbers_in("/proc").context("cannot read /proc")?;
        Ok(pids
            .into_iter()
            .filter_map(|pid| Self::inspect(pid).ok())
            .filter(|it| !it.tables.is_empty()))
    }

    pub fn open(pid: u32) -> Result<Self> {
        Self::inspect(pid).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow::anyhow!("there is no process {pid}"),
            _ => anyhow::anyhow!(
                "cannot inspect process {pid}: {error}; try as its user, or as root"
            ),
        })
    }

    fn inspect(pid: u32) -> io::Result<Self> {
        let mut directory = PathBuf::from(format!("/proc/{pid}"));
        let status = read(directory.join("status"));
        // A main thread that has left has no descriptors.
        if status.contains("\nState:\tZ")
            && let Some(thread) =
                numbers_in(directory.join("task"))?.into_iter().find(|&it| it != pid)
        {
            directory = PathBuf::from(format!("/proc/{thread}"));
        }
        let mut descriptors = BTreeMap::new();
        for fd in numbers_in(directory.join("fd"))? {
            match fs::read_link(directory.join(format!("fd/{fd}"))) {
                Ok(target) => _ = descriptors.insert(fd, target.to_string_lossy().into()),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => {}
            }
        }
        let status = read(directory.join("status"));
        let mut process = Self { pid, directory, status, descriptors, tables: Vec::new() };
        process.tables = process.find_tables();
        Ok(process)
    }

    fn find_tables(&self) -> Vec<Table> {
        let own_pid =
            self.field("NStgid:").and_then(|ids| ids.split('\t').next_back()?.parse().ok());
        let is_own = |table: &Table| table.pid() == own_pid.or(Some(self.pid));
        let links = self.descriptors.iter().filter(|(_, target)| Table::is_name(target));
        let by_descriptor =
            links.map(|(fd, _)| Table::open(self.directory.join(format!("fd/{fd}"))));
        let mut tables: Vec<_> = by_descriptor.flatten().filter(is_own).take(MAX_TABLES).collect();
        // A daemon may have closed the descriptor. Reading the mappings can wait for a hung process.
        if tables.is_empty() && self.descriptors.values().any(|it| it.ends_with("/rdma_cm")) {
            let maps = read(self.directory.join("maps"));
            let mapped = maps.lines().filter_map(|line| Table::from_mapping(&self.directory, line));
            tables.extend(mapped.filter(is_own).take(MAX_TABLES * MAX_TABLES));
        }
        tables.sort_by_key(|table| (table.inode(), std::cmp::Reverse(table.length())));
        tables.dedup_by_key(|table| table.inode());
        tables
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub fn program(&self) -> String {
        read(format!("/proc/{}/comm", self.pid)).trim_end_matches('\n').into()
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
    }

    pub fn is_stopped(&self) -> bool {
        self.field("State:").is_some_and(|state| state.starts_with(['T', 't']))
    }

    /// In bytes, the program's own registrations included.
    pub fn pinned(&self) -> Option<u64> {
        self.field("VmPin:")?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
    }

    /// In bytes. `None` if there is none.
    pub fn locked_memory_limit(&self) -> Option<u64> {
        let limits = read(self.directory.join("limits"));
        let line = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?;
        line.split_whitespace().next()?.parse().ok()
    }

    /// As it was when the program started.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = read(self.directory.join("environ"));
        let value =
            environment.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn descriptor(&self, fd: u32) -> Option<&str> {
        self.descriptors.get(&fd).map(String::as_str)
    }

    /// Each descriptor of a socket, with the socket's inode.
    pub fn sockets(&self) -> impl Iterator<Item = (u32, u64)> {
        let inode = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
        self.descriptors.iter().filter_map(move |(&fd, target)| Some((fd, inode(target)?)))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }
}
