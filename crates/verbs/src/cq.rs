//! Completion queues.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;

use abi::verbs::*;
use abi::{Errno, Result};
use os::fd;
use os::heap::Shared;

use crate::bindings::status;
use crate::channel::CompletionChannel;
use crate::context::Context;
use crate::owned::Owned;
use crate::raw;

/// A CQ, whose events go to a channel.
pub struct CompletionQueue {
    objects: Shared<CqObjects>,
    /// How many completions the CQ can be holding.
    capacity: usize,
    /// An event will come, or waits in the channel.
    is_armed: bool,
    is_blocking: bool,
    /// An event is sure to be on its own channel.
    has_seen_event: bool,
}

/// For a CQ with a channel of its own.
const OWN_TOKEN: usize = 0;

/// What a QP keeps alive. The members are dropped in this order.
pub(crate) struct CqObjects {
    cq: Owned<ibv_cq>,
    channel: CompletionChannel,
}

impl CqObjects {
    /// A provider takes any CQ for one of its own, so another device's is refused.
    pub fn as_ptr_for(&self, context: &Context) -> Result<*mut ibv_cq> {
        let is_same = self.channel.context().as_ptr() == context.as_ptr();
        if is_same { Ok(self.cq.as_ptr()) } else { Err(Errno::EINVAL) }
    }
}

impl CompletionQueue {
    /// It has a channel of its own.
    pub fn new(context: &Context, entries: u32) -> Result<Self> {
        Self::on(CompletionChannel::new(context)?, entries, OWN_TOKEN)
    }

    /// The channel gives `token` for each of its events. Tell it of them with [`Self::disarm`].
    pub fn on(channel: CompletionChannel, entries: u32, token: usize) -> Result<Self> {
        let (context, token) = (channel.context().as_ptr(), ptr::without_provenance_mut(token));
        // SAFETY: both are dropped after the CQ.
        let cq = unsafe { raw::create_cq(context, entries, token, channel.as_ptr()) }?;
        let objects = Shared::new(CqObjects { cq, channel })?;
        Ok(Self {
            objects,
            capacity: entries as usize,
            is_armed: false,
            is_blocking: false,
            has_seen_event: false,
        })
    }

    pub(crate) fn objects(&self) -> &Shared<CqObjects> {
        &self.objects
    }

    /// So many polls take all that was there before the first, however fast more comes.
    #[inline]
    pub fn polls_to_empty(&self) -> usize {
        self.capacity / Batch::CAPACITY + 1
    }

    /// The completion channel, which is readable when an event waits.
    pub fn fd(&self) -> RawFd {
        self.objects.channel.fd()
    }

    pub fn channel(&self) -> &CompletionChannel {
        &self.objects.channel
    }

    /// Fills `batch` with some of the completions; with none if there are none.
    #[inline]
    pub fn poll(&self, batch: &mut Batch) -> Result<()> {
        let cq = self.objects.cq.as_ptr();
        batch.count = 0;
        // SAFETY: the operation is the CQ's context's, and the room is the batch's.
        let count = unsafe {
            let poll = (*(*cq).context).ops.poll_cq.ok_or(Errno::EOPNOTSUPP)?;
            poll(cq, Batch::CAPACITY as c_int, batch.entries.as_mut_ptr().cast())
        };
        batch.count = usize::try_from(count).map_err(|_| Errno::EIO)?;
        Ok(())
    }

    /// Asks for an event at the next completion. Poll afterwards, for those that came before.
    pub fn arm(&mut self) -> Result<()> {
        if self.has_seen_event {
            self.take_next_event()?;
        }
        if !self.is_armed {
            let cq = self.objects.cq.as_ptr();
            // SAFETY: the operation is the CQ's context's.
            status(unsafe { (*(*cq).context).ops.req_notify_cq.ok_or(Errno::EOPNOTSUPP)?(cq, 0) })?;
            self.is_armed = true;
        }
        Ok(())
    }

    /// Takes the event from a channel of its own, unless another thread was quicker.
    pub fn take_event(&mut self) -> Result<()> {
        if self.is_blocking {
            fd::set_nonblocking(self.fd())?;
            self.is_blocking = false;
        }
        self.take_next_event()
    }

    /// Makes its own channel block, for [`CompletionChannel::await_event`]. Until that has returned,
    /// nobody else may take an event, or the sleeper could miss it.
    #[inline]
    pub fn blocking_channel(&mut self) -> Result<CompletionChannel> {
        if !self.is_blocking {
            fd::set_blocking(self.fd())?;
            self.is_blocking = true;
        }
        Ok(self.objects.channel.clone())
    }

    /// An event is sure to be there. [`Self::arm`] will take it, so that its completion need not
    /// wait for that, and the channel may go on blocking.
    #[inline]
    pub fn note_seen_event(&mut self) {
        self.has_seen_event = true;
    }

    #[inline]
    fn take_next_event(&mut self) -> Result<()> {
        self.has_seen_event = false;
        self.is_armed &= self.objects.channel.take_event()? != Some(OWN_TOKEN);
        Ok(())
    }

    /// Empties a CQ whose QPs are gone, for the next. False if anything else still has its channel.
    pub fn clear(&mut self) -> Result<bool> {
        if !self.objects.is_only_owner() || self.channel().is_in_use() {
            return Ok(false);
        }
        let mut batch = Batch::default();
        while self.poll(&mut batch).map(|()| batch.is_full())? {}
        self.take_event().map(|()| true)
    }

    /// Whether it could stand in for a new one with these arguments.
    pub fn is_like(&self, context: &Context, entries: u32) -> bool {
        self.objects.as_ptr_for(context).is_ok() && self.capacity == entries as usize
    }

    /// Its event has been taken from the channel.
    #[inline]
    pub fn disarm(&mut self) {
        self.is_armed = false;
    }
}

/// Room for the completions of one poll.
pub struct Batch {
    entries: [MaybeUninit<ibv_wc>; Self::CAPACITY],
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Completion {
    pub id: u64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// A request of the send queue.
    Sent,
    /// The immediate data is in host order.
    Received { length: u32, immediate: Option<u32> },
    /// One of `IBV_WC_*`. Only the id can tell which queue it came from.
    Failed(u32),
}

impl Default for Batch {
    #[inline]
    fn default() -> Self {
        Self { entries: [const { MaybeUninit::uninit() }; Self::CAPACITY], count: 0 }
    }
}

impl Batch {
    pub const CAPACITY: usize = 16;

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// If not, the CQ was emptied.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.count >= Self::CAPACITY
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Completion> {
        // SAFETY: a provider filled each of these.
        self.entries.iter().take(self.count).map(|entry| unsafe { read(entry.as_ptr()) })
    }
}

/// A provider writes only the members that mean something, so no other is read.
///
/// # Safety
/// `entry` was filled by a poll.
#[inline]
unsafe fn read(entry: *const ibv_wc) -> Completion {
    // SAFETY: by the caller.
    unsafe {
        let outcome = if (*entry).status != IBV_WC_SUCCESS {
            Outcome::Failed((*entry).status)
        } else if (*entry).opcode & IBV_WC_RECV == 0 {
            Outcome::Sent
        } else {
            let has_immediate = (*entry).wc_flags & IBV_WC_WITH_IMM != 0;
            let immediate = has_immediate.then(|| u32::from_be((*entry).imm_data));
            Outcome::Received { length: (*entry).byte_len, immediate }
        };
        Completion { id: (*entry).wr_id, outcome }
    }
}
