//! An open device, and its domains.

use std::ffi::c_int;

use abi::verbs::*;
use abi::{Errno, Result};
use os::fd::{self, format_path};
use os::fork;
use os::heap::Shared;
use zerocopy::FromZeros;

use crate::bindings::*;
use crate::device::{DESCRIPTORS_NEEDED, Device};
use crate::optional::_ibv_query_gid_ex;
use crate::owned::Owned;

/// It is closed when its last clone and its last object are dropped.
#[derive(Clone)]
pub struct Context(Shared<Owned<ibv_context>>);

impl Context {
    pub fn open(device: Device<'_>) -> Result<Self> {
        // libibverbs would wait five seconds for udev here, and then lose the errno.
        let mut path = [0; 96];
        let path = format_path(&mut path, format_args!("/dev/infiniband/{}", device.node_name()))?;
        if let Err(denied @ (Errno::EACCES | Errno::EPERM)) =
            fd::access(path, libc::R_OK | libc::W_OK)
        {
            return Err(denied);
        }
        fd::ensure_spare(DESCRIPTORS_NEEDED)?;
        // SAFETY: the device is alive, and the context keeps it so.
        let open = || unsafe { Owned::create(|| ibv_open_device(device.as_ptr())) };
        Shared::new(fork::with_fork_blocked(open)?).map(Self)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut ibv_context {
        self.0.as_ptr()
    }

    pub fn device(&self) -> Device<'_> {
        // SAFETY: the context is open, and keeps its device alive.
        unsafe { Device::from_raw((*self.as_ptr()).device) }
    }

    pub fn query_device(&self) -> Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::new_zeroed();
        // SAFETY: the context is open, and `attr` is writable.
        status(unsafe { ibv_query_device(self.as_ptr(), &mut attr) }).map(|()| attr)
    }

    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::new_zeroed();
        // SAFETY: the context is open, and `attr` is writable.
        status(unsafe { ibv_query_port(self.as_ptr(), port, &mut attr) }).map(|()| attr)
    }

    pub fn query_gid(&self, port: u8, index: c_int) -> Result<[u8; 16]> {
        let mut gid = ibv_gid::new_zeroed();
        // SAFETY: the context is open, and `gid` is writable.
        status(unsafe { ibv_query_gid(self.as_ptr(), port, index, &mut gid) }).map(|()| gid.raw)
    }

    /// Fails for a hole in the table. Before rdma-core 32, the entry has no type or interface.
    pub fn query_gid_entry(&self, port: u8, index: u8) -> Result<ibv_gid_entry> {
        let (mut entry, context) = (ibv_gid_entry::new_zeroed(), self.as_ptr());
        let size = size_of::<ibv_gid_entry>();
        // SAFETY: the context is open, and `entry` is writable.
        let code = unsafe {
            match _ibv_query_gid_ex() {
                Some(query) => query(context, port.into(), index.into(), &mut entry, 0, size),
                None => ibv_query_gid(context, port, index.into(), &mut entry.gid),
            }
        };
        status(code).map(|()| entry)
    }
}

/// A protection domain.
#[derive(Clone)]
pub struct Pd(Shared<(Owned<ibv_pd>, Context)>);

impl Pd {
    pub fn new(context: &Context) -> Result<Self> {
        // SAFETY: the context is open, and is dropped after the domain.
        let pd = unsafe { Owned::create(|| ibv_alloc_pd(context.as_ptr())) }?;
        Shared::new((pd, context.clone())).map(Self)
    }

    pub fn as_ptr(&self) -> *mut ibv_pd {
        self.0.0.as_ptr()
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.1
    }
}

/// An XRC domain that no other process shares.
pub struct Xrcd {
    xrcd: Owned<ibv_xrcd>,
    _context: Context,
}

impl Xrcd {
    pub fn new(context: &Context) -> Result<Self> {
        let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
        let mut attr = ibv_xrcd_init_attr { comp_mask, fd: -1, oflags: libc::O_CREAT };
        // SAFETY: the operation is this context's, which is dropped after the domain.
        let xrcd = unsafe {
            let open = extended_op!(context.as_ptr(), open_xrcd)?;
            Owned::create(|| open(context.as_ptr(), &mut attr))?
        };
        Ok(Self { xrcd, _context: context.clone() })
    }

    pub fn as_ptr(&self) -> *mut ibv_xrcd {
        self.xrcd.as_ptr()
    }
}
