//! Letting the peer write straight into the program's buffers. Each call is a cancellation point.

use abi::{Errno, Result};
use os::cancel;
use verbs::ProgramMemory;

use super::state::Sock;
use super::wait::{Side, Wait};
use crate::internal::socket::link;
use crate::internal::socket::stream::{Connection, Mapping};

pub fn map(sock: &Sock, memory: ProgramMemory, peer_writes: bool, offset: u64) -> Result<()> {
    let mapping = register(sock, memory, peer_writes)?;
    cancel::owning(Some(mapping), |mapping| change(sock, |it| it.map(mapping, offset)))
}

pub fn unmap(sock: &Sock, memory: ProgramMemory) -> Result<()> {
    change(sock, |connection| connection.unmap(memory)).map(drop)
}

fn register(sock: &Sock, memory: ProgramMemory, peer_writes: bool) -> Result<Mapping> {
    let mut locked = sock.lock();
    locked.ensure_open()?;
    let transport = locked.transport().ok_or(Errno::EINVAL)?;
    let (id, pd) = (transport.id().share(), transport.link().pd().clone());
    drop(locked);
    let mapping = sock.reactor().retrying(|| Mapping::new(memory, &pd, peer_writes));
    if matches!(mapping, Err(Errno::ENOMEM)) {
        link::out_of_memory(&id, "map a buffer", memory.length());
    }
    mapping
}

/// Runs `change` once the send queue has room for the announcement that it may make.
fn change<R>(sock: &Sock, change: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
    let mut wait = Wait::without_limit(Side::Send);
    loop {
        let mut locked = sock.lock();
        locked.ensure_open()?;
        let connection = locked.connection().ok_or(Errno::EINVAL)?;
        if connection.can_change_iomaps() {
            return change(connection);
        }
        wait.sleep(locked)?;
    }
}
