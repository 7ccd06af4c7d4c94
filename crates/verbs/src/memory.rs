//! Registered memory.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;

use abi::verbs::*;
use abi::{Errno, Result};
use os::pages::Pages;
use proto::stream::wire::Extent;

use crate::bindings::ibv_reg_mr;
use crate::context::Pd;
use crate::owned::Owned;

/// A registration.
pub struct Mr {
    mr: Owned<ibv_mr>,
    _pd: Pd,
}

impl Mr {
    /// # Safety
    /// The range may be overwritten for as long as the result lives.
    unsafe fn new(pd: &Pd, address: usize, length: usize, remote_access: c_int) -> Result<Self> {
        let start = ptr::with_exposed_provenance_mut(address);
        let access = IBV_ACCESS_LOCAL_WRITE | remote_access;
        // SAFETY: the domain is dropped after the registration, and the kernel checks the range.
        let mr = unsafe { Owned::create(|| ibv_reg_mr(pd.as_ptr(), start, length, access)) }?;
        Ok(Self { mr, _pd: pd.clone() })
    }

    #[inline]
    fn local_key(&self) -> u32 {
        // SAFETY: the registration is alive.
        unsafe { (*self.mr.as_ptr()).lkey }
    }

    fn remote_key(&self) -> u32 {
        // SAFETY: the registration is alive.
        unsafe { (*self.mr.as_ptr()).rkey }
    }
}

/// Pages of ours that an adapter can reach.
pub struct Region {
    mr: ManuallyDrop<Mr>,
    pages: Pages,
}

/// A part of a [`Region`], for a work request.
#[derive(Clone, Copy)]
pub struct Local<'a>(ibv_sge, PhantomData<&'a Region>);

impl Local<'_> {
    #[inline]
    pub(crate) fn sge(self) -> ibv_sge {
        self.0
    }
}

impl Region {
    /// `remote_access` is `IBV_ACCESS_REMOTE_WRITE` or `IBV_ACCESS_REMOTE_READ`, both or neither.
    pub fn new(pd: &Pd, length: usize, remote_access: c_int) -> Result<Self> {
        // Other flags can make a registration reach beyond its range.
        if remote_access & !(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ) != 0 {
            return Err(Errno::EINVAL);
        }
        // Pages that a peer writes start clear: it could claim bytes that it never wrote.
        let pages = if remote_access != 0 { Pages::zeroed(length) } else { Pages::any(length) }?;
        Self::register(pd, pages, remote_access)
    }

    /// Pages of the caller's, which no peer can reach.
    pub fn local_only(pd: &Pd, pages: Pages) -> Result<Self> {
        Self::register(pd, pages, 0)
    }

    fn register(pd: &Pd, pages: Pages, remote_access: c_int) -> Result<Self> {
        // SAFETY: the pages are only ever copied from, and outlive the registration.
        let mr = unsafe { Mr::new(pd, pages.address(), pages.length(), remote_access) }?;
        Ok(Self { mr: ManuallyDrop::new(mr), pages })
    }

    /// Its length in whole pages.
    pub fn pinned(&self) -> usize {
        self.length().next_multiple_of(os::pages::page_size())
    }

    /// A part beyond the region is a bug, and is cut off.
    #[inline]
    pub fn local(&self, offset: usize, length: usize) -> Local<'_> {
        debug_assert!(offset.checked_add(length).is_some_and(|end| end <= self.length()));
        let offset = offset.min(self.length());
        let length = length.min(self.length() - offset) as u32;
        let addr = (self.address() + offset) as u64;
        Local(ibv_sge { addr, length, lkey: self.mr.local_key() }, PhantomData)
    }

    pub fn remote(&self, offset: usize, length: u32) -> Extent {
        Extent { address: (self.address() + offset) as u64, key: self.mr.remote_key(), length }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let Mr { mr, _pd } = unsafe { ManuallyDrop::take(&mut self.mr) };
        // Pages that an adapter may still reach must not go to another connection.
        if mr.destroy().is_ok() {
            self.pages.give_back();
        }
    }
}

impl Deref for Region {
    type Target = Pages;

    #[inline]
    fn deref(&self) -> &Pages {
        &self.pages
    }
}

/// A buffer that a C program has given us to register.
#[derive(Clone, Copy, PartialEq)]
pub struct ProgramMemory {
    address: usize,
    length: usize,
}

impl ProgramMemory {
    /// # Safety
    /// While it is registered for the peer, the buffer may be overwritten at any time.
    pub unsafe fn new(start: *mut c_void, length: usize) -> Self {
        Self { address: start.expose_provenance(), length }
    }

    pub fn register(self, pd: &Pd, peer_writes: bool) -> Result<(Mr, Extent)> {
        let length =
            u32::try_from(self.length).ok().filter(|&length| length > 0).ok_or(Errno::EINVAL)?;
        let remote_access = if peer_writes { IBV_ACCESS_REMOTE_WRITE } else { 0 };
        // SAFETY: by `new`.
        let mr = unsafe { Mr::new(pd, self.address, self.length, remote_access) }?;
        let extent = Extent { address: self.address as u64, key: mr.remote_key(), length };
        Ok((mr, extent))
    }

    pub fn length(self) -> usize {
        self.length
    }
}
