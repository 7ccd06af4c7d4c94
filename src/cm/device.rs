//! The process's RDMA devices: one context and one default domain for each, opened on demand.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicU32;

use super::explain;
use crate::memory::{Handle, Owned, Resource};
use crate::verbs::DeviceList;
use abi::verbs::*;
use abi::{Errno, Result};
use os::fork::PerProcess;
use os::heap::{self, Shared};
use os::log::info;
use os::sync::Mutex;

static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new();

thread_local! {
    /// Which set of contexts this thread finds. The program's threads have the first.
    static CONTEXT_SET: Cell<u32> = const { Cell::new(0) };
}

/// The kernel refuses writes to a context from a thread with other credentials than its opener's.
/// So after a change of user, the library's own threads open theirs anew, as set `number`.
pub fn use_context_set(number: u32) {
    CONTEXT_SET.set(number);
}

pub struct Device {
    // The domains are declared first, to be dropped before their context.
    pd: Mutex<Option<Owned<ibv_pd>>>,
    xrcd: Mutex<Option<Owned<ibv_xrcd>>>,
    context: Owned<ibv_context>,
    listed_as: Handle<ibv_device>,
    link_layers: Vec<u8>,
    pub limits: ibv_device_attr,
    /// Devices do not publish how much they take inline. This falls as they refuse.
    pub inline_limit: AtomicU32,
}

impl Device {
    fn open(listed_as: Handle<ibv_device>) -> Result<Self> {
        let context = listed_as.open()?;
        let limits = context.handle().query_device()?;
        let link_layer = |port| context.handle().query_port(port).map_or(0, |port| port.link_layer);
        let link_layers = heap::collect((1..=limits.phys_port_cnt).map(link_layer))?;
        info!("opened {}", listed_as.name());
        Ok(Self {
            pd: Mutex::new(None),
            xrcd: Mutex::new(None),
            context,
            listed_as,
            link_layers,
            limits,
            inline_limit: AtomicU32::new(u32::MAX),
        })
    }

    pub fn context(&self) -> Handle<ibv_context> {
        self.context.handle()
    }

    /// One of `IBV_TRANSPORT_*`. RoCE counts as InfiniBand.
    pub fn transport(&self) -> c_int {
        self.listed_as.view().transport().get()
    }

    /// Soft-RoCE and Soft-iWARP, whose posts are writes to the context.
    pub fn is_software(&self) -> bool {
        [0xFF_FFFF, 0x62_6D74].contains(&self.limits.vendor_id)
    }

    /// One of `IBV_LINK_LAYER_*`.
    pub fn link_layer(&self, port: u8) -> Option<u8> {
        self.link_layers.get(usize::from(port.checked_sub(1)?)).copied()
    }

    pub fn port_is_down(&self, port: u8) -> bool {
        self.context().query_port(port).is_ok_and(|port| port.state < IBV_PORT_ACTIVE)
    }

    pub fn max_initiator_depth(&self) -> u8 {
        self.limits.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX)
    }

    pub fn max_responder_resources(&self) -> u8 {
        self.limits.max_qp_rd_atom.try_into().unwrap_or(u8::MAX)
    }

    /// It is kept when the last id goes, so that the next connection need not make another.
    pub fn pd(&self) -> Result<Handle<ibv_pd>> {
        made_once(&self.pd, || self.context().alloc_pd())
            .inspect_err(|&error| explain::unopened(self.listed_as, error))
    }

    pub fn xrcd(&self) -> Result<Handle<ibv_xrcd>> {
        made_once(&self.xrcd, || self.context().open_xrcd())
    }
}

fn made_once<T: Resource>(
    place: &Mutex<Option<Owned<T>>>,
    make: impl FnOnce() -> Result<Owned<T>>,
) -> Result<Handle<T>> {
    match &mut *place.lock() {
        Some(object) => Ok(object.handle()),
        empty => Ok(empty.insert(make()?).handle()),
    }
}

struct Opened {
    device: Shared<Device>,
    /// How many of the program's device lists hold its context.
    loans: usize,
    set: u32,
}

#[derive(Default)]
struct Registry {
    list: Option<DeviceList>,
    opened: Vec<Opened>,
}

impl Registry {
    fn listed(&self) -> impl Iterator<Item = Handle<ibv_device>> {
        self.list.iter().flat_map(DeviceList::iter)
    }

    /// Fails unless there is a device.
    fn rescan(&mut self) -> Result<()> {
        let list = match DeviceList::scan() {
            Err(error) if error.is_shortage() => return Err(error),
            list => list.ok(),
        };
        // Only now is a removed device closed: programs free their own objects after their ids.
        self.opened.retain(|opened| {
            let mut listed = list.iter().flat_map(DeviceList::iter);
            let in_use = opened.loans > 0 || !opened.device.is_only_owner();
            in_use || listed.any(|device| device == opened.device.listed_as)
        });
        self.list = list;
        self.listed().next().map(drop).ok_or(Errno::ENODEV).inspect_err(|_| explain::no_devices())
    }

    /// A failure is not remembered, so a device that could not be opened is tried again.
    fn open(&mut self, wanted: Handle<ibv_device>) -> Result<&mut Opened> {
        let set = CONTEXT_SET.get();
        let is_wanted = |opened: &Opened| opened.device.listed_as == wanted && opened.set == set;
        if !self.opened.iter().any(is_wanted) {
            self.opened.retain(|it| !(1..set).contains(&it.set) || !it.device.is_only_owner());
            let device =
                Device::open(wanted).inspect_err(|&error| explain::unopened(wanted, error))?;
            heap::push(&mut self.opened, Opened { device: Shared::new(device)?, loans: 0, set })?;
        }
        self.opened.iter_mut().find(|opened| is_wanted(opened)).ok_or(Errno::ENODEV)
    }
}

/// Fails with ENODEV until the host has had a device.
pub fn require_any() -> Result<()> {
    let mut registry = REGISTRY.lock()?;
    if registry.listed().next().is_some() { Ok(()) } else { registry.rescan() }
}

/// The device that the kernel names. A GUID may be zero or shared, so the index comes first.
pub fn find(index: Option<u32>, guid: u64) -> Result<Shared<Device>> {
    let is_named = |device: &Handle<ibv_device>| match index.zip(device.index()) {
        Some((wanted, actual)) => wanted == actual,
        None => guid == device.guid(),
    };
    let mut registry = REGISTRY.lock()?;
    if !registry.listed().any(|device| is_named(&device)) {
        registry.rescan()?;
    }
    let device = registry.listed().find(is_named);
    let device = device.ok_or(Errno::ENODEV).inspect_err(|_| explain::unlisted(guid))?;
    Ok(registry.open(device)?.device.clone())
}

/// Every device that this process may open, in the kernel's order.
pub fn all() -> Result<Vec<Shared<Device>>> {
    let mut registry = REGISTRY.lock()?;
    registry.rescan()?;
    let mut listed = heap::collect(registry.listed())?;
    listed.sort_unstable_by_key(|device| (device.index(), u64::from_be(device.guid())));
    let mut devices = Vec::new();
    for device in listed {
        match registry.open(device) {
            Ok(opened) => heap::push(&mut devices, opened.device.clone())?,
            Err(error) if error.is_shortage() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(devices)
}

/// Keeps `context` open for the program, even if its device is removed, until [`take_back`].
pub fn lend(context: Handle<ibv_context>) {
    change_loans(context, 1);
}

pub fn take_back(context: Handle<ibv_context>) {
    change_loans(context, -1);
}

fn change_loans(context: Handle<ibv_context>, change: isize) {
    let Ok(mut registry) = REGISTRY.lock() else { return };
    if let Some(opened) = registry.opened.iter_mut().find(|it| it.device.context() == context) {
        opened.loans = opened.loans.saturating_add_signed(change);
    }
}
