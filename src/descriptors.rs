//! Which descriptors are rsockets and repoll sets.

use std::os::fd::RawFd;

use abi::{Errno, Result};
use os::fd;
use os::fork::PerProcess;
use os::log::warning;
use os::sync::Mutex;
use os::table::Table;
use rdmacm::internal::socket::{Epoll, Socket, Target};

const SHARD_COUNT: usize = 32;

/// Every call looks its descriptor up, so threads on different sockets get different locks.
static SHARDS: PerProcess<[Shard; SHARD_COUNT]> = PerProcess::new();

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Table<Entry>>);

struct Entry {
    object: Object,
    /// Only reported: nothing of ours can be used after an exec, so the descriptor always closes.
    close_on_exec: bool,
}

#[derive(Clone)]
pub enum Object {
    Socket(Socket),
    Epoll(Epoll),
}

#[inline]
fn place(fd: RawFd) -> Option<(&'static Mutex<Table<Entry>>, u64)> {
    let (shards, fd) = (SHARDS.existing()?, usize::try_from(fd).ok()?);
    Some((&shards.get(fd % SHARD_COUNT)?.0, fd as u64))
}

pub fn insert(fd: RawFd, object: Object, close_on_exec: bool) -> Result<()> {
    SHARDS.get_or_make(|| Ok(Default::default()))?;
    let (table, key) = place(fd).ok_or(Errno::EBADF)?;
    let stale = table.lock().insert(key, Entry { object, close_on_exec })?;
    // The program gave that one to `close` instead of `rclose`, and the number is in use again.
    match stale.map(|entry| entry.object) {
        Some(Object::Socket(socket)) => socket.abandon(),
        Some(Object::Epoll(epoll)) => epoll.abandon(),
        None => {}
    }
    Ok(())
}

#[inline(always)]
pub fn find(fd: RawFd) -> Option<Object> {
    let (table, key) = place(fd)?;
    table.lock().get(key).map(|entry| entry.object.clone())
}

pub fn remove(fd: RawFd) -> Option<Object> {
    let (table, key) = place(fd)?;
    let mut table = table.lock();
    let entry = table.remove(key)?;
    // So that what a process holds does not depend on which numbers its sockets had.
    if table.count() == 0 {
        *table = Table::default();
    }
    Some(entry.object)
}

/// Returns the flag, after the `change` if there is one.
pub fn close_on_exec(fd: RawFd, change: Option<bool>) -> Result<bool> {
    let (table, key) = place(fd).ok_or(Errno::EBADF)?;
    let mut table = table.lock();
    let entry = table.get_mut(key).ok_or(Errno::EBADF)?;
    entry.close_on_exec = change.unwrap_or(entry.close_on_exec);
    Ok(entry.close_on_exec)
}

#[inline]
pub fn find_socket(fd: RawFd) -> Option<Socket> {
    match find(fd)? {
        Object::Socket(socket) => Some(socket),
        Object::Epoll(_) => None,
    }
}

/// Fails if `fd`, which is not one of this process's rsockets, is one of an ancestor's. A call that
/// went on to the kernel would reach the placeholder.
#[inline]
pub fn refuse_inherited(fd: RawFd) -> Result<()> {
    let may_have = |shards: &[Shard; SHARD_COUNT]| {
        let shard = shards.get(fd as usize % SHARD_COUNT);
        shard.is_some_and(|it| it.0.try_lock().is_none_or(|table| table.get(fd as u64).is_some()))
    };
    // The number may have been closed and used again since the fork.
    if SHARDS.inherited().any(may_have) && fd::is_marked(fd) {
        warning!("rsocket {fd} is not this process's: after fork, a child must make its own");
        return Err(Errno::EBADF);
    }
    Ok(())
}

/// For a call that takes any descriptor. An ancestor's rsocket is invalid.
#[inline]
pub fn target(fd: RawFd) -> Target {
    match find_socket(fd) {
        Some(socket) => Target::Socket(socket),
        None if refuse_inherited(fd).is_ok() => Target::Kernel,
        None => Target::Invalid,
    }
}

pub fn socket(fd: RawFd) -> Result<Socket> {
    find_socket(fd).ok_or_else(|| {
        refuse_inherited(fd).and_then(|()| fd::status(fd)).err().unwrap_or(Errno::ENOTSOCK)
    })
}

pub fn epoll(fd: RawFd) -> Result<Epoll> {
    match find(fd) {
        Some(Object::Epoll(epoll)) => Ok(epoll),
        _ => Err(fd::status(fd).err().unwrap_or(Errno::EINVAL)),
    }
}
