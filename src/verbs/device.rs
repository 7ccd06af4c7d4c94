//! Devices, their contexts, and the domains within a context.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::mem::offset_of;

use zerocopy::{FromZeros, IntoBytes};

use super::bindings::*;
use super::{created, destroyed, status};
use crate::memory::{Handle, Owned, Resource};
use abi::verbs::*;
use abi::{Errno, Result};
use os::log::Text;
use os::{fd, fork, format_path};

/// What libibverbs opens at once while it lists or opens devices. When it runs out it does not
/// say so, and it never again loads a provider that it could not.
const DESCRIPTORS_NEEDED: usize = 3;

/// The devices at one moment. They stay valid while the list does.
pub struct DeviceList {
    devices: Handle<*mut ibv_device>,
    count: usize,
}

impl DeviceList {
    pub fn scan() -> Result<Self> {
        fd::ensure_spare(DESCRIPTORS_NEEDED)?;
        let mut count = 0;
        // SAFETY: the list lives until we free it.
        let devices =
            fork::with_fork_blocked(|| unsafe { Handle::new(ibv_get_device_list(&mut count)) });
        Ok(Self { devices: devices.ok_or_else(Errno::last)?, count: count as usize })
    }

    pub fn iter(&self) -> impl Iterator<Item = Handle<ibv_device>> {
        // SAFETY: the list has `count` live entries.
        (0..self.count).filter_map(|at| unsafe { Handle::new(*self.devices.as_ptr().add(at)) })
    }

    /// Where libibverbs finds sysfs.
    pub fn sysfs_root() -> Option<&'static str> {
        // SAFETY: the result is null or a string that libibverbs keeps.
        unsafe {
            let root = ibv_get_sysfs_path();
            if root.is_null() { None } else { CStr::from_ptr(root).to_str().ok() }
        }
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { ibv_free_device_list(self.devices.as_ptr()) }
    }
}

#[derive(Clone, Copy)]
pub struct Name([c_char; 64]);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::until_nul(self.0.as_bytes()).fmt(out)
    }
}

impl Handle<ibv_device> {
    pub fn name(self) -> Name {
        Name(self.view().name().get())
    }

    /// Its file in `/dev/infiniband`.
    pub fn node_name(self) -> Name {
        Name(self.view().node_name().get())
    }

    /// In network order.
    pub fn guid(self) -> u64 {
        // SAFETY: the device is alive.
        unsafe { ibv_get_device_guid(self.as_ptr()) }
    }

    /// The kernel's number for it, which is unknown without netlink.
    pub fn index(self) -> Option<u32> {
        // SAFETY: the device is alive.
        unsafe { ibv_get_device_index(self.as_ptr()) }.try_into().ok()
    }

    pub fn open(self) -> Result<Owned<ibv_context>> {
        // libibverbs would wait five seconds for udev here, and then lose the errno.
        let mut path = [0; 96];
        let path = format_path(&mut path, format_args!("/dev/infiniband/{}", self.node_name()))?;
        if let Err(denied @ (Errno::EACCES | Errno::EPERM)) =
            fd::access(path, libc::R_OK | libc::W_OK)
        {
            return Err(denied);
        }
        fd::ensure_spare(DESCRIPTORS_NEEDED)?;
        // SAFETY: the device is alive, and the context keeps it so.
        fork::with_fork_blocked(|| unsafe { created(|| ibv_open_device(self.as_ptr())) })
    }
}

/// Reads an operation from an extended context's table, as C's inline verbs do.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {
        $context
            .extension(std::mem::offset_of!(verbs_context, $op))
            // SAFETY: `extension` found the table to reach this member.
            .and_then(|table| unsafe { (*table).$op })
            .ok_or(Errno::EOPNOTSUPP)
    };
}
pub(super) use extended_op;

impl Handle<ibv_context> {
    /// The table before an extended context, if it reaches back to `offset`.
    pub(super) fn extension(self, offset: usize) -> Option<*const verbs_context> {
        if self.view().abi_compat().get().addr() != usize::MAX {
            return None;
        }
        let table = self.as_ptr().wrapping_byte_sub(offset_of!(verbs_context, context));
        let table = table.cast::<verbs_context>().cast_const();
        // SAFETY: every extended context is preceded by its size.
        (unsafe { (*table).sz } >= size_of::<verbs_context>() - offset).then_some(table)
    }

    /// One of `IBV_TRANSPORT_*`.
    pub fn transport(self) -> Option<c_int> {
        self.view().device().get().map(|device| device.view().transport().get())
    }

    pub fn query_device(self) -> Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::new_zeroed();
        // SAFETY: the context is alive, and `attr` is writable.
        status(unsafe { ibv_query_device(self.as_ptr(), &mut attr) }).map(|()| attr)
    }

    pub fn query_port(self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::new_zeroed();
        // SAFETY: the context is alive, and `attr` is writable.
        status(unsafe { ibv_query_port(self.as_ptr(), port, &mut attr) }).map(|()| attr)
    }

    pub fn query_gid(self, port: u8, index: c_int) -> Result<[u8; 16]> {
        let mut gid = ibv_gid::new_zeroed();
        // SAFETY: the context is alive, and `gid` is writable.
        status(unsafe { ibv_query_gid(self.as_ptr(), port, index, &mut gid) }).map(|()| gid.raw)
    }

    /// Fails for a hole in the table. Before rdma-core 32, the entry has no type or interface.
    pub fn query_gid_entry(self, port: u8, index: u8) -> Result<ibv_gid_entry> {
        let (mut entry, context) = (ibv_gid_entry::new_zeroed(), self.as_ptr());
        let size = size_of::<ibv_gid_entry>();
        // SAFETY: the context is alive, and `entry` is writable.
        let code = unsafe {
            match _ibv_query_gid_ex() {
                Some(query) => query(context, port.into(), index.into(), &mut entry, 0, size),
                None => ibv_query_gid(context, port, index.into(), &mut entry.gid),
            }
        };
        status(code).map(|()| entry)
    }

    pub fn alloc_pd(self) -> Result<Owned<ibv_pd>> {
        // SAFETY: the context is alive.
        unsafe { created(|| ibv_alloc_pd(self.as_ptr())) }
    }

    /// A domain that no other process shares.
    pub fn open_xrcd(self) -> Result<Owned<ibv_xrcd>> {
        let open = extended_op!(self, open_xrcd)?;
        let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
        let mut attr = ibv_xrcd_init_attr { comp_mask, fd: -1, oflags: libc::O_CREAT };
        // SAFETY: the operation is this context's.
        unsafe { created(|| open(self.as_ptr(), &mut attr)) }
    }
}

impl Resource for ibv_xrcd {
    unsafe fn destroy(xrcd: *mut Self) -> Result<()> {
        // SAFETY: the domain is alive, so its context is.
        let context = unsafe { Handle::new((*xrcd).context) }.ok_or(Errno::EINVAL)?;
        let close = extended_op!(context, close_xrcd)?;
        // SAFETY: the operation is that context's.
        destroyed("ibv_close_xrcd", || unsafe { close(xrcd) })
    }
}
