//! Writing straight into the peer's own buffers: `riomap`, `riounmap` and `riowrite`.

use std::ffi::c_int;

use super::Connection;
use super::link::Domain;
use super::transfer::PIECE;
use crate::cm::explain;
use crate::memory::Owned;
use crate::rsocket::socket::{Role, Socket};
use crate::rsocket::wait::{Side, Wait};
use crate::verbs::ProgramMemory;
use abi::verbs::ibv_mr;
use abi::{Errno, Result};
use os::buffers::SendBuffers;
use os::cancel;
use os::heap::Shared;
use proto::stream::wire::Iomap;

/// Making and dropping one are control verbs.
pub(super) struct Mapping {
    memory: ProgramMemory,
    /// Its place in the peer's table, if the peer may write it.
    slot: Option<u16>,
    _registration: Owned<ibv_mr>,
    _domain: Shared<Domain>,
}

impl Socket {
    /// Runs `change` once the send queue has room for the announcement that it may make.
    fn change_mappings<R>(&self, change: impl FnOnce(&mut Connection) -> Result<R>) -> Result<R> {
        let mut wait = Wait::without_limit(Side::Send);
        loop {
            let mut locked = self.lock();
            locked.ensure_open()?;
            let Role::Connected(connection) = &mut locked.role else { return Err(Errno::EINVAL) };
            connection.progress();
            if connection.machine.can_start() || !connection.is_working() {
                return change(connection);
            }
            wait.sleep(locked)?;
        }
    }

    pub fn map(&self, memory: ProgramMemory, peer_writes: bool, offset: u64) -> Result<()> {
        let mut locked = self.lock();
        locked.ensure_open()?;
        let connection = locked.connection().ok_or(Errno::EINVAL)?;
        let (id, domain) = (connection.id.share(), connection.link.domain.clone());
        drop(locked);
        let registered = self.service.retrying(|| memory.register(domain.pd.handle(), peer_writes));
        if matches!(registered, Err(Errno::ENOMEM)) {
            explain::out_of_memory(format_args!("{}: cannot map a buffer", *id), memory.length());
        }
        drop(id);
        let (_registration, extent) = registered?;
        let mapping = Mapping { memory, slot: None, _registration, _domain: domain };

        cancel::owning(Some(mapping), |mapping| {
            self.change_mappings(|connection| {
                connection.mappings.try_reserve(1)?;
                let slot = peer_writes.then(|| connection.free_slot()).transpose()?;
                let at = slot.map_or(connection.mappings.len(), usize::from);
                let mapping = mapping.take().ok_or(Errno::EINVAL)?;
                connection.mappings.insert(at, Mapping { slot, ..mapping });
                connection.announce(slot, Iomap { offset, extent });
                Ok(())
            })
        })
    }

    /// The peer is told, so that its next write there fails without harming the connection.
    pub fn unmap(&self, memory: ProgramMemory) -> Result<()> {
        self.change_mappings(|connection| {
            let at = connection.mappings.iter().position(|mapping| mapping.memory == memory);
            let mapping = connection.mappings.remove(at.ok_or(Errno::EINVAL)?);
            connection.announce(mapping.slot, Iomap::default());
            Ok(mapping)
        })
        .map(drop)
    }

    /// Stops at the first byte that the peer has not mapped. A cancellation point.
    pub fn write_mapped(
        &self,
        data: &mut SendBuffers<'_>,
        offset: u64,
        flags: c_int,
    ) -> Result<usize> {
        data.check()?;
        if !self.is_stream {
            return Err(Errno::EOPNOTSUPP);
        }
        self.transfer(Side::Send, flags, |connection, _, count| {
            while data.remaining() > 0 {
                connection.progress();
                connection.pump(true);
                if connection.peer_has_closed() {
                    connection.reset(Errno::EPIPE);
                }
                connection.ensure_sendable(*count)?;
                let (link, at) = (&connection.link, offset.wrapping_add(*count as u64));
                let target = (0..connection.machine.iomaps_seen())
                    .find_map(|slot| link.peer_iomap(slot).from(at));
                let wanted = data.remaining().min(PIECE);
                let Some((span, work)) =
                    connection.machine.write_direct(target.ok_or(Errno::EINVAL)?, wanted)
                else {
                    return Ok(false);
                };
                *count += link.outbound.copy_in(span.offset, span.length, data);
                connection.post(work);
            }
            Ok(true)
        })
    }
}

impl Connection {
    /// The lowest one. Mappings are kept in the order of their slots, with local ones last.
    fn free_slot(&self) -> Result<u16> {
        let taken = self
            .mappings
            .iter()
            .zip(0..)
            .take_while(|(mapping, slot)| mapping.slot == Some(*slot))
            .count();
        if taken < self.machine.peer_iomap_slots() { Ok(taken as u16) } else { Err(Errno::ENOMEM) }
    }

    fn announce(&mut self, slot: Option<u16>, map: Iomap) {
        if let Some(work) = slot
            .filter(|_| !self.peer_has_closed())
            .and_then(|slot| self.machine.announce(slot, map))
        {
            self.post(work);
        }
    }
}
