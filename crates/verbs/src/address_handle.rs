//! Address handles.
//!
//! Some RoCE providers find the neighbour through libnl's global caches. libnl aborts the process if
//! two threads use those at once, or if one does after its destructors have run.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::time::{Duration, Instant};

use abi::verbs::{ibv_ah, ibv_ah_attr};
use abi::{Errno, Result};
use os::fork::{self, PerProcess};
use os::sync::Mutex;

use crate::bindings::ibv_create_ah;
use crate::context::{Context, Pd};
use crate::owned::Owned;

/// libibverbs waits three seconds for a neighbour.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

static NEIGHBOUR_LOOKUP: PerProcess<Mutex<()>> = PerProcess::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// It runs before libnl's, on which we depend.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = end_lookups;

extern "C" fn end_lookups() {
    IS_EXITING.store(true, SeqCst);
    fence(SeqCst);
    if let Some(lookup) = NEIGHBOUR_LOOKUP.existing() {
        drop(lookup.lock_until(Instant::now() + EXIT_TIMEOUT));
    }
}

/// Where datagrams go. Keep it until the sends that use it are complete.
pub struct AddressHandle {
    ah: Owned<ibv_ah>,
    pd: Pd,
}

impl AddressHandle {
    /// On RoCE it can wait for the neighbour. It fails with ECANCELED once the process is exiting.
    pub fn new(pd: &Pd, mut attr: ibv_ah_attr) -> Result<Self> {
        let _alone = NEIGHBOUR_LOOKUP.lock()?;
        fence(SeqCst);
        if IS_EXITING.load(SeqCst) {
            return Err(Errno(libc::ECANCELED));
        }
        // SAFETY: the domain is alive, and is dropped after the handle.
        let create = || unsafe { Owned::create(|| ibv_create_ah(pd.as_ptr(), &mut attr)) };
        Ok(Self { ah: fork::with_fork_blocked(create)?, pd: pd.clone() })
    }

    /// A provider takes any handle for one of its own, so another device's is refused.
    pub(crate) fn as_ptr_for(&self, context: &Context) -> Result<*mut ibv_ah> {
        let is_same = self.pd.context().as_ptr() == context.as_ptr();
        if is_same { Ok(self.ah.as_ptr()) } else { Err(Errno::EINVAL) }
    }
}
