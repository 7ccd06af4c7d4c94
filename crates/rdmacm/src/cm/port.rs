//! The port of a device, as a connection uses it.

use std::ffi::c_void;
use std::fmt;

use abi::verbs::IBV_TRANSPORT_IWARP;
use os::heap::Shared;

use crate::internal::cm::Device;

/// The port that the kernel chose for a connection. Make the QP on its device: either open that by
/// [name](Self::device_name), or use the open [context](Self::context).
#[derive(Clone)]
pub struct Port {
    device: Shared<Device>,
    name: String,
    number: u8,
}

impl Port {
    pub(super) fn new(device: Shared<Device>, number: u8) -> Self {
        Self { name: device.name().to_string(), device, number }
    }

    /// The name of the device, such as `mlx5_0`.
    pub fn device_name(&self) -> &str {
        &self.name
    }

    /// The port's number on that device, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// Whether the device is iWARP's, and not InfiniBand's or RoCE's.
    pub fn is_iwarp(&self) -> bool {
        self.device.transport() == IBV_TRANSPORT_IWARP
    }

    /// The device's `struct ibv_context *`. It stays open while this or a clone of it lives; do not
    /// close it.
    pub fn context(&self) -> *mut c_void {
        self.device.context().as_ptr().cast()
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.name, self.number)
    }
}
