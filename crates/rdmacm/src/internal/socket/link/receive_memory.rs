//! The memory behind a connection's [`Inbound`].

use os::buffers::ReceiveBuffers;
use os::pages::Pages;
use proto::stream::{Area, Inbound, Machine, Place, Transfer};
use verbs::Region;

use super::ring::GrownRing;

pub struct ReceiveMemory {
    /// It begins with the first ring, which stands in where one of the next two is `None`.
    base: Region,
    first_size: u32,
    grown: Option<GrownRing>,
    earlier: Option<GrownRing>,
    overflow: Option<Pages>,
}

impl ReceiveMemory {
    pub fn new(base: Region, first_size: u32) -> Self {
        Self { base, first_size, grown: None, earlier: None, overflow: None }
    }

    #[inline]
    pub fn base(&self) -> &Region {
        &self.base
    }

    pub fn first_size(&self) -> u32 {
        self.first_size
    }

    pub fn pinned(&self) -> usize {
        let rings = [&self.grown, &self.earlier].into_iter().flatten();
        self.base.pinned() + rings.map(|ring| ring.pinned()).sum::<usize>()
    }

    /// Whether it holds more than an idle connection needs.
    #[inline]
    pub fn is_enlarged(&self) -> bool {
        self.grown.is_some() || self.earlier.is_some() || self.overflow.is_some()
    }

    #[inline]
    fn pages(&self, area: Area) -> Option<&Pages> {
        let ring = match area {
            Area::Ring => &self.grown,
            Area::EarlierRing => &self.earlier,
            Area::Overflow => return self.overflow.as_ref(),
        };
        Some(ring.as_deref().unwrap_or(&self.base))
    }

    /// Returns how much it copied.
    #[inline]
    pub fn copy_out(&self, Place { area, span }: Place, room: &mut ReceiveBuffers<'_>) -> usize {
        self.pages(area).map_or(0, |pages| pages.copy_out(span.offset, span.length, room))
    }

    /// Empties the rings into the overflow. Without memory for that, the peer waits for the reader.
    pub fn spill(&mut self, inbound: &mut Inbound) {
        if self.overflow.is_none() && inbound.unread_count() > 0 {
            self.overflow = Pages::any(inbound.overflow_size() as usize).ok();
        }
        while let Some(overflow) = &self.overflow
            && let Some(Transfer { from: Place { area, span }, to }) = inbound.spill()
            && let Some(ring) = self.pages(area)
        {
            ring.copy_to(span.offset, span.length, overflow, to);
        }
    }

    /// Returns the earlier ring once the peer and the program are done with it.
    #[inline]
    pub fn take_spent_ring(&mut self, inbound: &Inbound) -> Option<GrownRing> {
        self.earlier.take_if(|_| !inbound.has_earlier_ring())
    }

    /// `inbound` must be able to replace its ring.
    pub fn grow(&mut self, inbound: &mut Inbound, ring: GrownRing) {
        inbound.replace_ring(ring.remote(0, ring.size()));
        self.earlier = self.grown.replace(ring);
    }

    /// Goes back to the first ring, and frees an empty overflow. While there is an earlier ring, it
    /// only sees to the end of that, and is due again afterwards.
    pub fn shrink(&mut self, machine: &mut Machine) {
        if self.grown.is_some() {
            if machine.inbound.can_replace_ring() && self.earlier.is_none() {
                machine.inbound.replace_ring(self.base.remote(0, self.first_size));
                self.earlier = self.grown.take();
            }
            machine.recall_offers();
            self.spill(&mut machine.inbound);
        }
        self.overflow.take_if(|_| !machine.inbound.has_overflow());
    }
}
