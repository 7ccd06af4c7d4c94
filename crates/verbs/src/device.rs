//! The devices that libibverbs lists.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use abi::verbs::ibv_device;
use abi::{Errno, Result};
use os::log::Text;
use os::{fd, fork};
use zerocopy::IntoBytes;

use crate::bindings::*;
use crate::optional::ibv_get_device_index;

/// What libibverbs opens at once while it lists or opens devices. When it runs out it does not
/// say so, and it never again loads a provider that it could not.
pub(crate) const DESCRIPTORS_NEEDED: usize = 3;

/// The devices at one moment.
pub struct DeviceList {
    devices: NonNull<*mut ibv_device>,
    count: usize,
}

// SAFETY: libibverbs counts a device's references atomically, and the list is never written.
unsafe impl Send for DeviceList {}
// SAFETY: likewise.
unsafe impl Sync for DeviceList {}

impl DeviceList {
    pub fn scan() -> Result<Self> {
        fd::ensure_spare(DESCRIPTORS_NEEDED)?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        let devices = fork::with_fork_blocked(|| unsafe { ibv_get_device_list(&mut count) });
        Ok(Self { devices: NonNull::new(devices).ok_or_else(Errno::last)?, count: count as usize })
    }

    pub fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the list has `count` entries, which it keeps alive.
        (0..self.count).map(|at| unsafe { Device::from_raw(self.devices.add(at).read()) })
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

/// A device, borrowed from a list or from a context.
#[derive(Clone, Copy, PartialEq)]
pub struct Device<'a>(*mut ibv_device, PhantomData<&'a ibv_device>);

impl Device<'_> {
    /// # Safety
    /// The device outlives the result.
    pub(crate) unsafe fn from_raw(device: *mut ibv_device) -> Self {
        Self(device, PhantomData)
    }

    pub(crate) fn as_ptr(self) -> *mut ibv_device {
        self.0
    }

    pub fn name(self) -> Name {
        // SAFETY: the device is alive.
        Name(unsafe { (*self.0).name })
    }

    /// Its file in `/dev/infiniband`.
    pub fn node_name(self) -> Name {
        // SAFETY: the device is alive.
        Name(unsafe { (*self.0).dev_name })
    }

    /// One of `IBV_TRANSPORT_*`. RoCE counts as InfiniBand.
    pub fn transport(self) -> c_int {
        // SAFETY: the device is alive.
        unsafe { (*self.0).transport_type }
    }

    /// In network order.
    pub fn guid(self) -> u64 {
        // SAFETY: the device is alive.
        unsafe { ibv_get_device_guid(self.0) }
    }

    /// The kernel's number for it, which is unknown without netlink, and before rdma-core 30.
    pub fn index(self) -> Option<u32> {
        // SAFETY: the device is alive.
        unsafe { ibv_get_device_index()?(self.0) }.try_into().ok()
    }
}

/// The name of a device or of its node. It is shown with unprintable bytes escaped.
#[derive(Clone, Copy)]
pub struct Name([c_char; 64]);

impl Name {
    pub fn as_bytes(&self) -> &[u8] {
        Text::until_nul(self.0.as_bytes()).0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text(self.as_bytes()).fmt(out)
    }
}
