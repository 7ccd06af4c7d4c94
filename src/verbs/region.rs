//! Registered memory.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;

use super::bindings::ibv_reg_mr;
use super::created;
use crate::memory::{Handle, Owned, Resource};
use abi::verbs::*;
use abi::{Errno, Result};
use os::pages::Pages;
use proto::stream::wire::Extent;

/// # Safety
/// The range may be overwritten for as long as the result lives.
unsafe fn register(
    pd: Handle<ibv_pd>,
    address: usize,
    length: usize,
    remote_access: c_int,
) -> Result<Owned<ibv_mr>> {
    let access = IBV_ACCESS_LOCAL_WRITE | remote_access;
    // SAFETY: the domain is alive, and the kernel checks the range.
    unsafe {
        created(|| {
            ibv_reg_mr(pd.as_ptr(), ptr::with_exposed_provenance_mut(address), length, access)
        })
    }
}

/// Pages of ours that an adapter can reach.
pub struct Region {
    mr: Handle<ibv_mr>,
    pages: Pages,
}

/// A part of a [`Region`], for a work request.
#[derive(Clone, Copy)]
pub struct Local<'a>(pub(super) ibv_sge, PhantomData<&'a Region>);

impl Region {
    /// Pages that a peer writes start clear: it could claim bytes that it never wrote.
    pub fn new(pd: Handle<ibv_pd>, length: usize, remote_access: c_int) -> Result<Self> {
        let pages = if remote_access != 0 { Pages::zeroed(length) } else { Pages::any(length) }?;
        // SAFETY: the pages are only ever copied from, and outlive the registration.
        let mr = unsafe { register(pd, pages.address(), length, remote_access) }?;
        Ok(Self { mr: mr.release(), pages })
    }

    /// Cut to what lies within the region.
    pub fn local(&self, offset: usize, length: usize) -> Local<'_> {
        let offset = offset.min(self.length());
        let length = length.min(self.length() - offset) as u32;
        let lkey = self.mr.view().lkey().get();
        Local(ibv_sge { addr: (self.address() + offset) as u64, length, lkey }, PhantomData)
    }

    pub fn remote(&self, offset: usize, length: u32) -> Extent {
        Extent {
            address: (self.address() + offset) as u64,
            key: self.mr.view().rkey().get(),
            length,
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the registration is ours alone.
        if unsafe { ibv_mr::destroy(self.mr.as_ptr()) }.is_ok() {
            self.pages.give_back();
        }
    }
}

impl Deref for Region {
    type Target = Pages;

    fn deref(&self) -> &Pages {
        &self.pages
    }
}

/// A buffer that the program has given us to register.
#[derive(Clone, Copy, PartialEq)]
pub struct ProgramMemory {
    address: usize,
    length: usize,
}

impl ProgramMemory {
    /// # Safety
    /// If it is registered for the peer, the program means it to be overwritten.
    pub unsafe fn new(start: *mut std::ffi::c_void, length: usize) -> Self {
        Self { address: start.expose_provenance(), length }
    }

    pub fn register(
        self,
        pd: Handle<ibv_pd>,
        peer_writes: bool,
    ) -> Result<(Owned<ibv_mr>, Extent)> {
        let length =
            u32::try_from(self.length).ok().filter(|&length| length > 0).ok_or(Errno::EINVAL)?;
        let remote_access = if peer_writes { IBV_ACCESS_REMOTE_WRITE } else { 0 };
        // SAFETY: by `new`.
        let mr = unsafe { register(pd, self.address, self.length, remote_access) }?;
        let key = mr.handle().view().rkey().get();
        Ok((mr, Extent { address: self.address as u64, key, length }))
    }

    pub fn length(self) -> usize {
        self.length
    }
}
