//! The completion channels, one for each device, and who listens to them.
//!
//! A thread that is the only one to sleep listens itself, so that a message wakes it directly.
//! Otherwise the worker listens, and wakes whoever waits.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use abi::{Errno, Result};
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, pollfd};
use verbs::{CompletionChannel, Context};

use crate::hidden;
use crate::sys::lock::{InChild, Lock};
use crate::sys::signals::Critical;
use crate::sys::{self, wait};

pub const MAX_DEVICES: usize = 16;
/// What the worker's epoll set gives for the first channel.
pub const FIRST_TOKEN: u64 = 1 << 32;

static HUB: Lock<Hub> = Lock::new(Hub::EMPTY);
static HAS_LISTENER: AtomicBool = AtomicBool::new(false);
/// How many sleepers and connections need the worker to listen.
static DEMAND: AtomicU32 = AtomicU32::new(0);
/// How many links there are, each of which can have an event.
static LINKS: AtomicU32 = AtomicU32::new(0);

struct Hub {
    channels: [Option<CompletionChannel>; MAX_DEVICES],
    /// The worker's epoll set.
    set: c_int,
    worker_listens: bool,
}

impl Hub {
    const EMPTY: Self =
        Self { channels: [const { None }; MAX_DEVICES], set: -1, worker_listens: false };

    #[inline]
    fn let_worker_listen(&mut self, listens: bool) {
        if std::mem::replace(&mut self.worker_listens, listens) != listens {
            (0..MAX_DEVICES).for_each(|index| self.register(index, listens));
        }
    }

    fn register(&self, index: usize, listens: bool) {
        if let Some(Some(channel)) = self.channels.get(index) {
            let operation = if listens { EPOLL_CTL_ADD } else { EPOLL_CTL_DEL };
            let token = FIRST_TOKEN + index as u64;
            let _ = wait::control(self.set, operation, channel.fd(), libc::EPOLLIN as u32, token);
        }
    }

    fn remove(&mut self, index: usize) -> Option<CompletionChannel> {
        self.register(index, false);
        self.channels.get_mut(index)?.take()
    }
}

/// For the worker, whose epoll set is `set`.
pub fn channel_for(
    critical: &Critical,
    context: &Context,
    set: c_int,
) -> Result<CompletionChannel> {
    let is_its = |channel: &&CompletionChannel| channel.context().as_ptr() == context.as_ptr();
    if let Some(channel) = HUB.lock(critical).channels.iter().flatten().find(is_its) {
        return Ok(channel.clone());
    }
    let channel = hidden::opening(|| {
        CompletionChannel::new(context)
            .inspect(|it| sys::verbs::renumber_channel(it, hidden::adopt))
    })?;
    let mut hub = HUB.lock(critical);
    let free = hub.channels.iter_mut().enumerate().find(|(_, place)| place.is_none());
    let Some((index, place)) = free else { return Err(Errno::ENOMEM) };
    *place = Some(channel.clone());
    hub.set = set;
    let listens = hub.worker_listens || HAS_LISTENER.load(SeqCst);
    hub.register(index, hub.worker_listens);
    // A thread that sleeps on the other channels knows nothing of this one.
    hub.let_worker_listen(listens);
    Ok(channel)
}

/// For the worker.
pub fn close_unused(critical: &Critical) {
    for index in 0..MAX_DEVICES {
        let mut hub = HUB.lock(critical);
        let is_unused = matches!(hub.channels.get(index), Some(Some(it)) if !it.is_in_use());
        let channel = is_unused.then(|| hub.remove(index));
        drop(hub);
        drop(channel);
    }
}

pub fn count_links(count: usize) {
    LINKS.store(count as u32, Relaxed);
}

/// Gives `deliver` the token of each event in a channel.
#[inline]
pub fn drain(critical: &Critical, index: usize, mut deliver: impl FnMut(u32)) {
    for _ in 0..LINKS.load(Relaxed).max(1) {
        let hub = HUB.lock(critical);
        let Some(Some(channel)) = hub.channels.get(index) else { return };
        let Ok(Some(token)) = channel.take_event() else { return };
        drop(hub);
        deliver(token as u32);
    }
}

/// For the worker, after it has drained a channel.
pub fn stop_listening_unless_needed(critical: &Critical) {
    let mut hub = HUB.lock(critical);
    if is_free() {
        hub.let_worker_listen(false);
    }
}

/// The channels, for a look that does not sleep. Returns how many entries it has filled.
#[inline]
pub fn entries(critical: &Critical, list: &mut [pollfd]) -> usize {
    fill(&HUB.lock(critical), list)
}

#[inline]
fn fill(hub: &Hub, list: &mut [pollfd]) -> usize {
    let count = hub.channels.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    for (entry, channel) in list.iter_mut().zip(&hub.channels).take(count) {
        let fd = channel.as_ref().map_or(-1, CompletionChannel::fd);
        *entry = pollfd { fd, events: libc::POLLIN, revents: 0 };
    }
    count
}

/// Whether a thread could now listen itself.
#[inline]
pub fn is_free() -> bool {
    DEMAND.load(SeqCst) == 0 && !HAS_LISTENER.load(SeqCst)
}

/// While it lives, one thread sleeps on the channels in place of the worker.
pub struct Listener(());

impl Listener {
    /// Also returns how many entries of `list` it has filled with channels.
    #[inline]
    pub fn begin(critical: &Critical, list: &mut [pollfd]) -> Option<(Self, usize)> {
        let mut hub = HUB.lock(critical);
        if DEMAND.load(SeqCst) > 0 || HAS_LISTENER.swap(true, SeqCst) {
            return None;
        }
        hub.let_worker_listen(false);
        Some((Self(()), fill(&hub, list)))
    }
}

impl Drop for Listener {
    #[inline]
    fn drop(&mut self) {
        HAS_LISTENER.store(false, SeqCst);
    }
}

/// While it lives, the worker listens.
pub struct Demand(());

impl Demand {
    pub fn new(critical: &Critical) -> Self {
        let mut hub = HUB.lock(critical);
        DEMAND.fetch_add(1, SeqCst);
        hub.let_worker_listen(true);
        Self(())
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        // A signal handler may have forked since.
        let _ = DEMAND.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

pub fn forget_parents(child: &InChild) {
    HUB.renew(child, |_| Hub::EMPTY);
    HAS_LISTENER.store(false, SeqCst);
    DEMAND.store(0, SeqCst);
}
