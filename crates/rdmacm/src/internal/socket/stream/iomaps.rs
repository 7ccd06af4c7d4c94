//! The program's own buffers that `riomap` has registered on a connection.

use abi::{Errno, Result};
use proto::stream::wire::Extent;
use verbs::{Mr, Pd, ProgramMemory};

/// Making and dropping one are control verbs.
pub struct Mapping {
    memory: ProgramMemory,
    peer_writes: bool,
    extent: Extent,
    _registration: Mr,
}

impl Mapping {
    pub fn new(memory: ProgramMemory, pd: &Pd, peer_writes: bool) -> Result<Self> {
        let (_registration, extent) = memory.register(pd, peer_writes)?;
        Ok(Self { memory, peer_writes, extent, _registration })
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }
}

/// Each with its slot in the peer's table, in that order. Those that the peer may not write have
/// no slot, and come last.
#[derive(Default)]
pub struct Iomaps(Vec<(Option<u16>, Mapping)>);

impl Iomaps {
    /// Returns the mapping's slot, the lowest of the peer's `slots` that is free. On a failure the
    /// mapping stays with the caller, who must drop it after the socket's lock.
    pub fn insert(&mut self, mapping: &mut Option<Mapping>, slots: usize) -> Result<Option<u16>> {
        self.0.try_reserve(1)?;
        let peer_writes = mapping.as_ref().ok_or(Errno::EINVAL)?.peer_writes;
        let slot = peer_writes.then(|| self.free_slot(slots)).transpose()?;
        let at = slot.map_or(self.0.len(), usize::from);
        self.0.insert(at, (slot, mapping.take().ok_or(Errno::EINVAL)?));
        Ok(slot)
    }

    pub fn remove(&mut self, memory: ProgramMemory) -> Result<(Option<u16>, Mapping)> {
        let at = self.0.iter().position(|(_, mapping)| mapping.memory == memory);
        Ok(self.0.remove(at.ok_or(Errno::EINVAL)?))
    }

    fn free_slot(&self, slots: usize) -> Result<u16> {
        let taken = self.0.iter().zip(0..).take_while(|((slot, _), at)| *slot == Some(*at)).count();
        if taken < slots { Ok(taken as u16) } else { Err(Errno::ENOMEM) }
    }
}
