//! `struct rdma_event_channel`.

use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::ptr::NonNull;

use abi::cma::rdma_event_channel;
use os::heap;
use rdmacm::internal::cm::Channel;
use rdmacm::internal::diagnose::Result;

pub struct OwnedChannel(NonNull<rdma_event_channel>);

impl OwnedChannel {
    pub fn open() -> Result<Self> {
        let channel = Channel::open()?;
        let public = heap::boxed(rdma_event_channel { fd: channel.fd() })?;
        channel.into_raw();
        Ok(Self(Box::leak(public).into()))
    }

    /// # Safety
    /// `channel` is null or from [`Self::into_raw`], and nothing else will free it.
    pub unsafe fn from_raw(channel: *mut rdma_event_channel) -> Option<Self> {
        NonNull::new(channel).map(Self)
    }

    pub fn into_raw(self) -> *mut rdma_event_channel {
        ManuallyDrop::new(self).0.as_ptr()
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: the struct is ours.
        unsafe { self.0.as_ref() }.fd
    }
}

impl Drop for OwnedChannel {
    fn drop(&mut self) {
        // SAFETY: the struct came from a Box, and its descriptor is ours.
        unsafe { libc::close(Box::from_raw(self.0.as_ptr()).fd) };
    }
}
