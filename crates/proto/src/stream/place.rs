//! Where a stream's bytes lie.

/// One place in a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub offset: usize,
    pub length: usize,
}

impl Span {
    /// Up to `length` bytes from a position in a stream, cut at the end of its ring.
    #[inline]
    pub(super) fn at(position: u64, length: u64, ring: u32) -> Self {
        let offset = position % u64::from(ring);
        Self { offset: offset as usize, length: length.min(u64::from(ring) - offset) as usize }
    }
}

/// One direction's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Area {
    /// Registered memory.
    Ring,
    /// The receive ring before this one, until all that was offered of it has been read.
    EarlierRing,
    /// Ordinary memory, for what a small ring cannot hold.
    Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub area: Area,
    pub span: Span,
}

/// Bytes that are to move between a ring and the overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub from: Place,
    /// The offset in the other of the two.
    pub to: usize,
}
