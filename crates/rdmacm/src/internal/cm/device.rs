//! The process's RDMA devices: one context and one default domain for each, opened on demand.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use abi::Errno;
use abi::verbs::*;
use once_cell::race::OnceBool;
use os::fork::PerProcess;
use os::heap::{self, Shared};
use os::log::info;
use os::sync::Mutex;
use verbs::siw::OffsetGuard;
use verbs::{CompletionChannel, CompletionQueue, Context, DeviceList, Name, Pd, Qp, QpKind, Xrcd};

use crate::internal::diagnose::{Explain, Failure, Problem, Queue, Result};

type SharedRegistry = PerProcess<Mutex<Registry>>;

static COMMON: SharedRegistry = PerProcess::new();
static SEPARATE: SharedRegistry = PerProcess::new();

thread_local! {
    /// Which set of contexts this thread finds. The program's threads have the first.
    static CONTEXT_SET: Cell<u32> = const { Cell::new(0) };
    static REGISTRY: Cell<&'static SharedRegistry> = const { Cell::new(&COMMON) };
}

/// Keeps this thread's devices from all others', whose descriptor table may be another.
pub fn use_separate_registry() {
    REGISTRY.set(&SEPARATE);
}

/// Closes those of this thread's devices that no id has, as soon as their queues are gone.
/// Returns whether any is left.
pub fn close_unused() -> bool {
    let Some(mut registry) = REGISTRY.get().existing().map(Mutex::lock) else { return false };
    registry.opened.0.retain(|(device, _)| !device.is_only_owner());
    registry.list = None;
    !registry.opened.0.is_empty()
}

/// The kernel refuses writes to a context from a thread with other credentials than its opener's.
/// So after a change of user, the library's own threads open theirs anew, as set `number`.
pub fn use_context_set(number: u32) {
    CONTEXT_SET.set(number);
}

pub struct Device {
    pd: Mutex<Option<Pd>>,
    xrcd: Mutex<Option<Xrcd>>,
    offset_guard: Mutex<Option<OffsetGuard>>,
    context: Context,
    link_layers: Vec<u8>,
    limits: ibv_device_attr,
    /// Devices do not publish how much they take inline, so this falls as they refuse.
    inline_limit: AtomicU32,
    /// Whether a thread can block on its completion channels, once that is known.
    can_await: OnceBool,
    /// For each port: since when it is down, and when to look again.
    outages: Mutex<Vec<(Option<Instant>, Instant)>>,
}

/// The next size to try. Adapters' limits include 96, 48, 32 and 0.
fn less_inline(refused: u32) -> u32 {
    match refused {
        128.. => refused / 2,
        65.. => 64,
        49.. => 48,
        33.. => 32,
        _ => 0,
    }
}

fn open_problem(device: verbs::Device<'_>) -> Problem {
    let (name, node) = (device.name(), device.node_name());
    Problem::OpenDevice { name: name.as_bytes().into(), node: node.as_bytes().into() }
}

impl Device {
    fn open(listed: verbs::Device<'_>) -> abi::Result<Self> {
        let context = Context::open(listed)?;
        let limits = context.query_device()?;
        let link_layer = |port| context.query_port(port).map_or(0, |port| port.link_layer);
        let link_layers = heap::collect((1..=limits.phys_port_cnt).map(link_layer))?;
        info!("opened {}", listed.name());
        Ok(Self {
            pd: Mutex::new(None),
            xrcd: Mutex::new(None),
            offset_guard: Mutex::new(None),
            context,
            link_layers,
            limits,
            inline_limit: AtomicU32::new(u32::MAX),
            can_await: OnceBool::new(),
            outages: Mutex::default(),
        })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn name(&self) -> Name {
        self.context.device().name()
    }

    pub fn limits(&self) -> &ibv_device_attr {
        &self.limits
    }

    /// One of `IBV_TRANSPORT_*`. RoCE counts as InfiniBand.
    pub fn transport(&self) -> c_int {
        self.context.device().transport()
    }

    /// Soft-RoCE and Soft-iWARP, whose posts are writes to the context.
    pub fn is_software(&self) -> bool {
        [0xFF_FFFF, 0x62_6D74].contains(&self.limits.vendor_id)
    }

    /// See [`CompletionChannel::can_await`].
    pub fn can_await(&self, channel: &CompletionChannel) -> bool {
        self.can_await.get_or_init(|| channel.can_await())
    }

    /// Due before a socket makes queues.
    pub fn prepare_for_queues(&self) {
        if self.is_software() && self.transport() == IBV_TRANSPORT_IWARP {
            let mut guard = self.offset_guard.lock();
            *guard = guard.take().or_else(|| OffsetGuard::new(&self.context).ok());
        }
    }

    /// One of `IBV_LINK_LAYER_*`.
    pub fn link_layer(&self, port: u8) -> Option<u8> {
        self.link_layers.get(usize::from(port.checked_sub(1)?)).copied()
    }

    pub fn port_is_down(&self, port: u8) -> bool {
        self.context.query_port(port).is_ok_and(|port| port.state < IBV_PORT_ACTIVE)
    }

    /// Since when the port is down, and when that is next found out. The device is asked once in a
    /// `period`, however many ids want to know.
    pub(super) fn outage(
        &self,
        port: u8,
        now: Instant,
        period: Duration,
    ) -> (Option<Instant>, Instant) {
        let mut outages = self.outages.lock();
        while outages.len() <= port.into() && heap::push(&mut outages, (None, now)).is_ok() {}
        let Some((since, next_look)) = outages.get_mut(usize::from(port)) else {
            return (None, now + period);
        };
        if now >= *next_look {
            *since = self.port_is_down(port).then(|| since.unwrap_or(now));
            *next_look = now + period;
        }
        (*since, *next_look)
    }

    /// Makes a QP, which may take less inline than `cap` asks for.
    pub fn create_qp(
        &self,
        pd: &Pd,
        cq: &CompletionQueue,
        kind: QpKind,
        cap: ibv_qp_cap,
    ) -> abi::Result<Qp> {
        let wanted = cap.max_inline_data.min(self.inline_limit.load(Ordering::Relaxed));
        let mut inline = wanted;
        let qp = loop {
            match Qp::new(pd, cq, kind, ibv_qp_cap { max_inline_data: inline, ..cap }) {
                Err(Errno::EINVAL) if inline > 0 => inline = less_inline(inline),
                result => break result?,
            }
        };
        if inline < wanted {
            self.inline_limit.fetch_min(inline, Ordering::Relaxed);
        }
        Ok(qp)
    }

    /// The facts about a queue of `entries` that the device has refused.
    pub fn queue_problem(&self, queue: Queue, entries: u32) -> Problem {
        let limit = match queue {
            Queue::Cq => self.limits.max_cqe,
            Queue::Qp => self.limits.max_qp_wr,
            Queue::Srq => self.limits.max_srq_wr,
        };
        Problem::CreateQueue { queue, entries, limit: limit.cast_unsigned() }
    }

    /// It lives as long as the device, so that the next connection need not make another.
    pub fn pd(&self) -> Result<Pd> {
        match &mut *self.pd.lock() {
            Some(pd) => Ok(pd.clone()),
            empty => {
                let pd = Pd::new(&self.context).explain(|| open_problem(self.context.device()))?;
                Ok(empty.insert(pd).clone())
            }
        }
    }

    /// It lives as long as the device.
    pub fn xrcd(&self) -> abi::Result<*mut ibv_xrcd> {
        match &mut *self.xrcd.lock() {
            Some(xrcd) => Ok(xrcd.as_ptr()),
            empty => Ok(empty.insert(Xrcd::new(&self.context)?).as_ptr()),
        }
    }
}

#[derive(Default)]
struct Registry {
    list: Option<DeviceList>,
    opened: Opened,
}

/// Each with the number of its set of contexts.
#[derive(Default)]
struct Opened(Vec<(Shared<Device>, u32)>);

fn listed(list: &Option<DeviceList>) -> impl Iterator<Item = verbs::Device<'_>> {
    list.iter().flat_map(DeviceList::iter)
}

impl Registry {
    /// Fails unless there is a device.
    fn rescan(&mut self) -> Result<()> {
        let list = match DeviceList::scan() {
            Err(error) if error.is_shortage() => return Err(error.into()),
            list => list.ok(),
        };
        // Only now is a removed device closed: programs free their own objects after their ids.
        self.opened.0.retain(|(device, _)| {
            !device.is_only_owner() || listed(&list).any(|it| it == device.context.device())
        });
        self.list = list;
        listed(&self.list).next().map(drop).ok_or(Errno::ENODEV).explain(|| Problem::NoDevice)
    }
}

impl Opened {
    /// A failure is not remembered, so a device that could not be opened is tried again.
    fn get_or_open(&mut self, wanted: verbs::Device<'_>) -> Result<Shared<Device>> {
        let set = CONTEXT_SET.get();
        let mut known = self.0.iter().filter(|(_, its_set)| *its_set == set);
        if let Some((device, _)) = known.find(|(it, _)| it.context.device() == wanted) {
            return Ok(device.clone());
        }
        // Earlier users' contexts go once nothing uses them.
        self.0.retain(|(device, its_set)| !(1..set).contains(its_set) || !device.is_only_owner());
        let device = Shared::new(Device::open(wanted).explain(|| open_problem(wanted))?)?;
        heap::push(&mut self.0, (device.clone(), set))?;
        Ok(device)
    }
}

/// Fails with ENODEV until the host has had a device.
pub fn require_any() -> Result<()> {
    let mut registry = REGISTRY.get().lock()?;
    if listed(&registry.list).next().is_some() { Ok(()) } else { registry.rescan() }
}

/// The device that the kernel names. A GUID may be zero or shared, so the index comes first.
pub(super) fn find(index: Option<u32>, guid: u64) -> Result<Shared<Device>> {
    let is_named = |device: &verbs::Device<'_>| match index.zip(device.index()) {
        Some((wanted, actual)) => wanted == actual,
        None => guid == device.guid(),
    };
    let registry = &mut *REGISTRY.get().lock()?;
    if !listed(&registry.list).any(|device| is_named(&device)) {
        registry.rescan()?;
    }
    let device = listed(&registry.list).find(is_named).ok_or(Errno::ENODEV);
    registry.opened.get_or_open(device.explain(|| Problem::Unlisted(u64::from_be(guid)))?)
}

/// Every device that this process may open, in the kernel's order. `refused` hears of the others.
pub fn all(mut refused: impl FnMut(Failure)) -> Result<Vec<Shared<Device>>> {
    let registry = &mut *REGISTRY.get().lock()?;
    registry.rescan()?;
    let mut sorted = heap::collect(listed(&registry.list))?;
    sorted.sort_unstable_by_key(|device| (device.index(), u64::from_be(device.guid())));
    let mut devices = Vec::new();
    for device in sorted {
        match registry.opened.get_or_open(device) {
            Ok(device) => heap::push(&mut devices, device)?,
            Err(failure) if failure.errno().is_shortage() => return Err(failure),
            Err(failure) => refused(failure),
        }
    }
    Ok(devices)
}
