//! Events of our own making: for a fail-over, a connect that takes too long, and a link that is down.
//!
//! Each must come through the id's channel, and most kernels do not let us write an event. So a
//! second kernel id resolves the wildcard address, which always ends at once, and its event, the
//! *wake-up*, is shown as ours.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use abi::cma::RDMA_PS_TCP;
use abi::verbs::IBV_QPT_RC;
use abi::{Errno, Result};
use os::fork::PerProcess;
use os::heap::Shared;
use os::log::warning;
use os::sync::Mutex;
use os::table::Table;
use proto::address::Address;

use super::channel::Channel;
use super::device::Device;
use super::event::WAKEUP_TAG;
use super::kernel::KernelId;
use super::names::Names;
use crate::internal::watchdog::{self, Watch};

const RETRY: Duration = Duration::from_millis(100);
/// How often a port is looked at: a quarter of the limit, within these.
const MIN_PORT_CHECK: Duration = Duration::from_millis(10);
const MAX_PORT_CHECK: Duration = Duration::from_millis(250);

/// A wake-up is sent under this lock, so that none follows the end of its alarm.
static ARMED: PerProcess<Mutex<Table<Armed>>> = PerProcess::new();

struct Armed {
    key: u64,
    target: Target,
    wakeup: Option<KernelId>,
}

/// An id, by its channel and its uid.
#[derive(Clone, Copy)]
pub struct Target {
    pub channel: RawFd,
    pub uid: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    FailOver,
    Unanswered(Duration),
    LinkDown(Duration),
}

/// Dropping it takes back a wake-up that has not been fetched.
pub struct Alarm {
    key: u64,
    cause: Cause,
    watch: Option<Watch>,
}

impl Alarm {
    fn new(target: Target, cause: Cause) -> Result<Self> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        ARMED.lock()?.insert(key, Armed { key, target, wakeup: None })?;
        Ok(Self { key, cause, watch: None })
    }

    /// It goes off at once.
    pub fn for_fail_over(target: Target) -> Result<Self> {
        let alarm = Self::new(target, Cause::FailOver)?;
        send_wakeup(alarm.key).map(|()| alarm)
    }

    pub fn for_connect(target: Target, names: Names, limit: Duration) -> Result<Self> {
        let mut alarm = Self::new(target, Cause::Unanswered(limit))?;
        let key = alarm.key;
        let check = move |now| go_off(key, &names, now);
        alarm.watch = Some(watchdog::watch(Instant::now() + limit, check)?);
        Ok(alarm)
    }

    /// `then` gets the uid after the wake-up has been sent.
    pub fn for_link(
        target: Target,
        names: Names,
        (device, port): (Shared<Device>, u8),
        limit: Duration,
        then: Option<fn(u64)>,
    ) -> Result<Self> {
        let mut alarm = Self::new(target, Cause::LinkDown(limit))?;
        let (key, period) = (alarm.key, (limit / 4).clamp(MIN_PORT_CHECK, MAX_PORT_CHECK));
        let check = move |now: Instant| match device.outage(port, now, period) {
            (Some(since), _) if now >= since + limit => {
                let retry = go_off(key, &names, now);
                then.inspect(|then| then(target.uid));
                retry
            }
            (_, next_look) => Some(next_look),
        };
        alarm.watch = Some(watchdog::watch(Instant::now(), check)?);
        Ok(alarm)
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn has_gone_off(&self) -> bool {
        ARMED.lock().is_ok_and(|armed| armed.get(self.key).is_some_and(|it| it.wakeup.is_some()))
    }

    /// The id has moved to `channel`, or with `is_same_file`, only has another descriptor for its own.
    pub fn follow(&self, channel: RawFd, is_same_file: bool) {
        if let Ok(mut armed) = ARMED.lock()
            && let Some(Armed { target, wakeup, .. }) = armed.get_mut(self.key)
        {
            target.channel = channel;
            if let Some(id) = wakeup.filter(|id| is_same_file || id.migrate(channel).is_ok()) {
                *wakeup = Some(id.on(channel));
            }
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let armed = ARMED.existing().and_then(|armed| armed.lock().remove(self.key));
        if let Some(wakeup) = armed.and_then(|it| it.wakeup) {
            let _ = wakeup.destroy();
        }
    }
}

/// For a channel that is closed before its ids. Its number may become any other file's.
pub fn disarm_all_on(channel: RawFd) {
    let Some(mut armed) = ARMED.existing().map(Mutex::lock) else { return };
    while let Some(key) =
        { armed.values().find(|it| it.target.channel == channel).map(|it| it.key) }
    {
        armed.remove(key);
    }
}

/// Returns when to try again.
fn go_off(key: u64, names: &Names, now: Instant) -> Option<Instant> {
    let error = send_wakeup(key).err()?;
    if !error.is_shortage() {
        warning!("{names}: its time limit has passed, but its channel takes no event: {error}");
    }
    error.is_shortage().then(|| now + RETRY)
}

fn send_wakeup(key: u64) -> Result<()> {
    let mut armed = ARMED.lock()?;
    let Some(Armed { target, wakeup, .. }) = armed.get_mut(key) else { return Ok(()) };
    if !Channel::may_be(target.channel) {
        return Err(Errno::EBADF);
    }
    let id = KernelId::create(target.channel, target.uid + WAKEUP_TAG, RDMA_PS_TCP, IBV_QPT_RC)?;
    id.resolve_addr(None, &Address::any(libc::AF_INET), 0).inspect_err(|_| _ = id.destroy())?;
    *wakeup = Some(id);
    Ok(())
}
