//! The memory behind a connection's [`Outbound`].

use os::buffers::SendBuffers;
use os::pages::Pages;
use proto::stream::{Area, Outbound, Place, Transfer};
use verbs::Region;

use super::ring::GrownRing;

pub struct SendMemory {
    /// It begins with the first ring.
    base: Region,
    first_size: u32,
    grown: Option<GrownRing>,
    /// It takes over when the present ring is empty.
    next: Option<GrownRing>,
    overflow: Option<Pages>,
}

impl SendMemory {
    pub fn new(base: Region, first_size: u32) -> Self {
        Self { base, first_size, grown: None, next: None, overflow: None }
    }

    #[inline]
    pub fn base(&self) -> &Region {
        &self.base
    }

    pub fn first_size(&self) -> u32 {
        self.first_size
    }

    #[inline]
    pub fn ring(&self) -> &Region {
        self.grown.as_deref().unwrap_or(&self.base)
    }

    pub fn pinned(&self) -> usize {
        let rings = [&self.grown, &self.next].into_iter().flatten();
        self.base.pinned() + rings.map(|ring| ring.pinned()).sum::<usize>()
    }

    /// Whether it holds more than an idle connection needs.
    #[inline]
    pub fn is_enlarged(&self) -> bool {
        self.grown.is_some() || self.next.is_some() || self.overflow.is_some()
    }

    /// Returns false if there is no memory for the overflow.
    #[inline]
    pub fn fill(&mut self, outbound: &Outbound, place: Place, data: &mut SendBuffers<'_>) -> bool {
        if place.area == Area::Overflow && self.overflow.is_none() {
            self.overflow = Pages::any(outbound.capacity() as usize).ok();
        }
        let pages =
            if place.area == Area::Ring { Some(&**self.ring()) } else { self.overflow.as_ref() };
        pages.map(|pages| pages.copy_in(place.span.offset, place.span.length, data)).is_some()
    }

    /// Moves what fits from the overflow into the ring.
    pub fn stage(&self, outbound: &mut Outbound) {
        while let Some(overflow) = &self.overflow
            && let Some(Transfer { from: Place { span, .. }, to }) = outbound.stage()
        {
            overflow.copy_to(span.offset, span.length, self.ring(), to);
        }
    }

    /// It takes effect with [`Self::change_ring`].
    pub fn grow(&mut self, ring: GrownRing) {
        self.next = Some(ring);
    }

    /// Changes to the next ring if there is one and the present one is empty. Returns the old one.
    pub fn change_ring(&mut self, outbound: &mut Outbound) -> Option<GrownRing> {
        let next = self.next.take_if(|next| outbound.replace_ring(next.size()))?;
        self.grown.replace(next)
    }

    /// Goes back to the first ring, unless bytes are undelivered. Returns the ring that it leaves.
    pub fn shrink(&mut self, outbound: &mut Outbound) -> Option<GrownRing> {
        if outbound.undelivered() > 0 || !outbound.replace_ring(self.first_size) {
            return None;
        }
        self.overflow = None;
        self.grown.take()
    }
}
