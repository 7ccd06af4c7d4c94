//! The devices that the program holds in lists from `rdma_get_devices`. Their contexts stay open
//! until the list is freed, even if a device is removed.

use abi::verbs::ibv_context;
use os::fork::PerProcess;
use os::heap::Shared;
use os::sync::Mutex;
use rdmacm::internal::cm::Device;

/// A device is here once for each list that has it.
static LISTED: PerProcess<Mutex<Vec<Shared<Device>>>> = PerProcess::new();

pub fn hold(devices: &[Shared<Device>]) -> abi::Result<()> {
    let mut listed = LISTED.lock()?;
    listed.try_reserve(devices.len())?;
    listed.extend(devices.iter().cloned());
    Ok(())
}

pub fn release(context: *mut ibv_context) {
    let Some(mut listed) = LISTED.existing().map(Mutex::lock) else { return };
    if let Some(at) = listed.iter().rposition(|device| device.context().as_ptr() == context) {
        listed.swap_remove(at);
    }
}
