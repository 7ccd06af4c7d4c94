//! The rings that connections grow into, and their share of the process's locked memory.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use abi::{Errno, Result};
use os::host;
use verbs::{Pd, Region};

/// Grown rings may have one part in so many of the limit. The rest is for new connections.
const LIMIT_PARTS: libc::rlim_t = 4;

/// The bytes of all grown rings.
#[derive(Default)]
pub struct Quota(AtomicUsize);

struct Share(&'static Quota, usize);

impl Quota {
    fn take(&'static self, bytes: usize) -> Result<Share> {
        let limit = host::locked_memory_limit().filter(|_| !host::may_lock_any_memory());
        let total = self.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let share = Share(self, bytes);
        let fits = limit.is_none_or(|limit| total as libc::rlim_t <= limit / LIMIT_PARTS);
        fits.then_some(share).ok_or(Errno::ENOMEM)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// Making and dropping one are control verbs.
pub struct GrownRing {
    region: Region,
    _share: Share,
}

impl GrownRing {
    pub fn new(quota: &'static Quota, pd: &Pd, size: u32, remote_access: c_int) -> Result<Self> {
        let share = quota.take(size as usize)?;
        Ok(Self { region: Region::new(pd, size as usize, remote_access)?, _share: share })
    }

    pub fn size(&self) -> u32 {
        self.region.length() as u32
    }
}

impl Deref for GrownRing {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.region
    }
}
