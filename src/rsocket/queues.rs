//! Making a socket's QP and registered memory.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use zerocopy::FromZeros;

use crate::cm::explain;
use crate::cm::id::Id;
use crate::memory::{Exposed, Handle};
use crate::verbs::{Completions, Local, Region, Request};
use abi::verbs::*;
use abi::{Errno, Result};
use os::heap::Shared;

/// The QP of an id. It is destroyed with this value, so declare it before what it uses.
pub struct Qp {
    id: Shared<Id>,
    handle: Handle<ibv_qp>,
    inline_limit: u32,
}

impl Qp {
    /// Its work completes in `completions`. It may take less inline than `cap` asks for.
    pub fn new(
        id: &Shared<Id>,
        pd: Option<Handle<ibv_pd>>,
        completions: &Completions,
        cap: ibv_qp_cap,
    ) -> Result<Self> {
        let device = id.device().ok_or(Errno::ENODEV)?;
        let (cq, qp_type) = (completions.cq().as_ptr(), id.public.qp_type().get());
        let wanted = cap.max_inline_data.min(device.inline_limit.load(Ordering::Relaxed));
        let mut inline = wanted;
        loop {
            let attr = Exposed::new(ibv_qp_init_attr {
                send_cq: cq,
                recv_cq: cq,
                cap: ibv_qp_cap {
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: inline,
                    ..cap
                },
                qp_type,
                ..FromZeros::new_zeroed()
            });
            match id.try_create_qp(pd, &attr) {
                Err(Errno::EINVAL) if inline > 0 => inline = less_inline(inline),
                Err(error) => {
                    explain::uncreated_qp(id, cap, error);
                    return Err(error);
                }
                Ok(()) => {
                    if inline < wanted {
                        device.inline_limit.fetch_min(inline, Ordering::Relaxed);
                    }
                    let handle = id.public.qp().get().ok_or(Errno::EINVAL)?;
                    let inline_limit = attr.get().cap.max_inline_data;
                    return Ok(Self { id: id.clone(), handle, inline_limit });
                }
            }
        }
    }

    pub fn number(&self) -> u32 {
        self.handle.view().number().get()
    }

    #[inline]
    pub fn post<const N: usize>(&self, id: Option<u64>, requests: [Request<'_>; N]) -> Result<()> {
        self.handle.post(id, self.inline_limit, requests)
    }

    pub fn post_receives<'a>(
        &self,
        receives: impl Iterator<Item = (u64, Option<Local<'a>>)>,
    ) -> Result<()> {
        self.handle.post_receives(receives)
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.id.destroy_qp();
    }
}

/// The next size to try. Adapters' limits include 96, 48, 32 and 0.
fn less_inline(refused: u32) -> u32 {
    match refused {
        128.. => refused / 2,
        65.. => 64,
        49.. => 48,
        33.. => 32,
        _ => 0,
    }
}

/// As [`Region::new`], with a shortage explained.
pub fn create_region(
    id: &Id,
    pd: Handle<ibv_pd>,
    length: usize,
    remote_access: c_int,
) -> Result<Region> {
    Region::new(pd, length, remote_access).map_err(|error| match error {
        // The kernel says EPERM when the limit is zero.
        Errno::ENOMEM | Errno::EPERM => {
            explain::out_of_memory(format_args!("{id}: cannot register a socket buffer"), length);
            Errno::ENOMEM
        }
        _ => error,
    })
}
