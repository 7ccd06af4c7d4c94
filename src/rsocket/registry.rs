//! Which descriptors are rsockets and repoll sets.

use std::os::fd::RawFd;

use super::readiness::Set;
use super::socket::Socket;
use abi::{Errno, Result};
use os::fd;
use os::fork::PerProcess;
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;
use os::table::Table;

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

/// Fails if `fd`, which is not one of this process's rsockets, is one of an ancestor's. A call that
/// went on to the kernel would reach the placeholder.
#[inline]
pub fn refuse_inherited(fd: RawFd) -> Result<()> {
    let may_have = |shards: &[Shard; 32]| {
        let shard = shards.get(fd as usize % shards.len());
        shard.is_some_and(|it| it.0.try_lock().is_none_or(|table| table.get(fd as u64).is_some()))
    };
    // The number may have been closed and used again since the fork.
    if SHARDS.inherited().any(may_have) && fd::is_marked(fd) {
        warning!("rsocket {fd} is not this process's: after fork, a child must make its own");
        return Err(Errno::EBADF);
    }
    Ok(())
}

pub fn socket(fd: RawFd) -> Result<Shared<Socket>> {
    find_socket(fd).ok_or_else(|| {
        refuse_inherited(fd).and_then(|()| fd::status(fd)).err().unwrap_or(Errno::ENOTSOCK)
    })
}

pub fn set(fd: RawFd) -> Result<Shared<Set>> {
    match find(fd) {
        Some(Entry::Set(set)) => Ok(set),
        _ => Err(fd::status(fd).err().unwrap_or(Errno::EINVAL)),
    }
}
