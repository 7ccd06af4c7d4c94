//! Keeping Soft-iWARP's queues off an offset that its provider refuses.
//!
//! The kernel gives each queue the lowest free offset at which to map it, and the provider takes
//! 0x90000 for "none" (`SIW_INVAL_UOBJ_KEY`). Once that is the next, no queue can be made any more.

use std::ptr;

use abi::Result;
use abi::verbs::ibv_cq;

use crate::context::Context;
use crate::owned::Owned;
use crate::raw;

/// Each is rounded up to a power of two. At 32 bytes an entry and a page more, the first CQ then ends
/// below that offset, and the second beyond it.
const ENTRIES: [u32; 2] = [16000, 2000];

/// A CQ that lies across the offset, if it was the context's first.
pub struct OffsetGuard {
    _cq: Owned<ibv_cq>,
    _context: Context,
}

impl OffsetGuard {
    pub fn new(context: &Context) -> Result<Self> {
        let none = ptr::null_mut();
        // SAFETY: the context is dropped after each CQ.
        let create =
            |entries| unsafe { raw::create_cq(context.as_ptr(), entries, none, none.cast()) };
        let _below = create(ENTRIES[0])?;
        Ok(Self { _cq: create(ENTRIES[1])?, _context: context.clone() })
    }
}
