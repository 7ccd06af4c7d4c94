//! Which descriptors are rsockets and repoll sets.

use std::os::fd::RawFd;

use super::readiness::Set;
use super::socket::Socket;
use crate::abi::{Errno, Result};
use crate::sys::fd;
use crate::sys::fork::PerProcess;
use crate::sys::heap::Shared;
use crate::sys::sync::Mutex;
use crate::sys::table::Table;

/// Every call looks its descriptor up, so threads on different sockets get different locks.
static SHARDS: PerProcess<[Shard; 32]> = PerProcess::new();

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Table<Entry>>);

#[derive(Clone)]
pub enum Entry {
    Socket(Shared<Socket>),
    Set(Shared<Set>),
}

#[inline]
fn place(fd: RawFd) -> Option<(&'static Mutex<Table<Entry>>, u64)> {
    let (shards, fd) = (SHARDS.existing()?, usize::try_from(fd).ok()?);
    Some((&shards.get(fd % shards.len())?.0, fd as u64))
}

pub(super) fn insert(fd: RawFd, entry: Entry) -> Result<()> {
    SHARDS.get_or_make(|| Ok(Default::default()))?;
    let (table, key) = place(fd).ok_or(Errno::EBADF)?;
    let stale = table.lock().insert(key, entry)?;
    // The program gave that one to `close` instead of `rclose`, and the number is in use again.
    match stale {
        Some(Entry::Socket(socket)) => socket.lock().abandon(),
        Some(Entry::Set(set)) => set.abandon(),
        None => {}
    }
    Ok(())
}

#[inline]
pub fn find(fd: RawFd) -> Option<Entry> {
    let (table, key) = place(fd)?;
    table.lock().get(key).cloned()
}

pub fn remove(fd: RawFd) -> Option<Entry> {
    let (table, key) = place(fd)?;
    table.lock().remove(key)
}

#[inline]
pub fn find_socket(fd: RawFd) -> Option<Shared<Socket>> {
    match find(fd)? {
        Entry::Socket(socket) => Some(socket),
        Entry::Set(_) => None,
    }
}

pub fn socket(fd: RawFd) -> Result<Shared<Socket>> {
    find_socket(fd).ok_or_else(|| fd::status(fd).err().unwrap_or(Errno::ENOTSOCK))
}

pub fn set(fd: RawFd) -> Result<Shared<Set>> {
    match find(fd) {
        Some(Entry::Set(set)) => Ok(set),
        _ => Err(fd::status(fd).err().unwrap_or(Errno::EINVAL)),
    }
}
