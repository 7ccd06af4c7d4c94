//! A host that lacks a device, a node or a module.

use super::deviceless::ADD_SOFT_ROCE;
use super::remedy;
use crate::memory::Handle;
use abi::Errno;
use abi::verbs::ibv_device;
use os::fd;
use os::log::{investigate, warning};

const ADD_NODES: &str = "run \"udevadm trigger\", or pass /dev/infiniband into the container";
const ADD_PROVIDER: &str = "install its provider (ibverbs-providers)";

pub fn no_devices() {
    investigate(|| {
        if !fd::any_matches(c"/sys/class/infiniband/*") {
            warning!("there is no RDMA device; load the adapter's driver, or {ADD_SOFT_ROCE}");
        } else if !fd::any_matches(c"/sys/class/infiniband_verbs/uverbs*") {
            warning!("no RDMA device is open to programs; run \"modprobe ib_uverbs\"");
        } else if !fd::any_matches(c"/dev/infiniband/uverbs*") {
            warning!("the kernel has an RDMA device, but its node is missing; {ADD_NODES}");
        } else {
            warning!("the kernel has an RDMA device that libibverbs does not list; {ADD_PROVIDER}");
        }
    });
}

pub fn no_channel(error: Errno) {
    investigate(|| {
        let failure = format_args!("cannot open /dev/infiniband/rdma_cm: {error}");
        if ![Errno::ENOENT, Errno::ENODEV].contains(&error) {
            warning!("{failure}; {}", remedy(error));
        } else if fd::any_matches(c"/sys/class/misc/rdma_cm") {
            warning!("{failure}; the device node is missing: {ADD_NODES}");
        } else {
            warning!("{failure}; rdma_ucm is not loaded: run \"modprobe rdma_ucm\"");
        }
    });
}

pub fn unopened(device: Handle<ibv_device>, error: Errno) {
    investigate(|| {
        let (name, node) = (device.name(), device.node_name());
        warning!("cannot open {name} (/dev/infiniband/{node}): {error}; {}", remedy(error));
    });
}

pub fn unlisted(guid: u64) {
    warning!(
        "the kernel chose the device with GUID {:016x}, which libibverbs does not list; {ADD_PROVIDER}, and check that its node is in /dev/infiniband",
        u64::from_be(guid)
    );
}
