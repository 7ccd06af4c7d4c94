//! Completion channels.

use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::ptr;

use abi::verbs::ibv_comp_channel;
use abi::{Errno, Result};
use os::heap::Shared;
use os::{cancel, fd};

use crate::bindings::{ibv_ack_cq_events, ibv_get_cq_event, status};
use crate::context::Context;
use crate::owned::Owned;
use crate::raw;

/// It is made non-blocking, and is destroyed with its last clone and its last CQ.
#[derive(Clone)]
pub struct CompletionChannel(Shared<Objects>);

struct Objects {
    channel: ManuallyDrop<Owned<ibv_comp_channel>>,
    context: Context,
}

impl Drop for Objects {
    fn drop(&mut self) {
        // A removed device cannot destroy its CQ, and so leaves the channel open.
        // SAFETY: the channel and its descriptor are ours, and are not used again.
        unsafe {
            let fd = (*self.channel.as_ptr()).fd;
            if ManuallyDrop::take(&mut self.channel).destroy().is_err() {
                libc::close(fd);
            }
        }
    }
}

impl CompletionChannel {
    pub fn new(context: &Context) -> Result<Self> {
        // SAFETY: the context is open, and is dropped after the channel.
        let channel = ManuallyDrop::new(unsafe { raw::create_comp_channel(context.as_ptr()) }?);
        let channel = Self(Shared::new(Objects { channel, context: context.clone() })?);
        fd::set_nonblocking(channel.fd()).map(|()| channel)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut ibv_comp_channel {
        self.0.channel.as_ptr()
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// It is readable when an event waits.
    #[inline]
    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is alive.
        unsafe { (*self.as_ptr()).fd }
    }

    /// Whether it has a CQ, or a clone.
    pub fn is_in_use(&self) -> bool {
        !self.0.is_only_owner()
    }

    /// Sleeps until an event is there, if the channel blocks. A cancellation point, which signals end
    /// as they do a socket call. Returns whether it saw one.
    ///
    /// The kernel refuses a read that is too short only once it has an event, which then stays. So
    /// a cancellation cannot take an event without its acknowledgement.
    #[inline]
    pub fn await_event(&self) -> Result<bool> {
        match fd::read(self.fd(), &mut [0]) {
            Err(Errno::EINTR) => Err(Errno::EINTR),
            result => Ok(result == Err(Errno::EINVAL)),
        }
    }

    /// Whether [`Self::await_event`] works, which no manual promises. Ask while the channel is new.
    pub fn can_await(&self) -> bool {
        let is_pipe =
            |it: libc::stat| matches!(it.st_mode & libc::S_IFMT, libc::S_IFIFO | libc::S_IFSOCK);
        !fd::status(self.fd()).is_ok_and(is_pipe)
            && cancel::never(|| fd::read(self.fd(), &mut [0])) == Err(Errno::EAGAIN)
    }

    /// The token of the CQ whose event is next, if any waits.
    #[inline]
    pub fn take_event(&self) -> Result<Option<usize>> {
        let (mut cq, mut token) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive.
        match status(unsafe { ibv_get_cq_event(self.as_ptr(), &mut cq, &mut token) }) {
            Err(Errno::EAGAIN) => return Ok(None),
            result => result?,
        }
        // SAFETY: libibverbs does not free a CQ until its events are acknowledged.
        unsafe { ibv_ack_cq_events(cq, 1) };
        Ok(Some(token.addr()))
    }
}
