//! The thread that owns the private descriptor table, and the state that all threads share.
//!
//! The program's threads cannot write to a descriptor in that table. So they wake this thread
//! through a futex, and it starts or wakes the others.

use std::ffi::CStr;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use abi::Result;
use os::fork::PerProcess;
use os::job::Job;
use os::log::{self, Level};
use os::poll::EventFd;
use os::sync::{Mutex, Notifier};
use os::{fd, heap, thread};
use rdmacm::internal::cm::device;

use super::names::{Reason, reason};

const MAX_SERVICES: usize = 256;
const MAX_RELAYS: usize = 4096;
/// A leg, a label, a completion channel, a waker, and a socket that stores options.
const DESCRIPTORS_PER_RELAY: usize = 5;
/// How often open devices are closed if unused. The kernel cannot remove Soft-RoCE before that.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// Set in a service's number once it has been told to stop.
const STOPPED: u32 = 1 << 31;

#[derive(Default)]
struct Queue {
    has_thread: bool,
    failure: Option<Reason>,
    jobs: Vec<(&'static CStr, Job)>,
}

#[derive(Default)]
struct Slot {
    /// Zero while the slot is free.
    number: AtomicU32,
    alarm: Mutex<Option<EventFd>>,
}

pub struct State {
    process: u32,
    queue: Mutex<Queue>,
    changed: Notifier,
    services: [Slot; MAX_SERVICES],
    relays: AtomicUsize,
    /// Readable once the process is ending.
    exit_alarm: Mutex<Option<EventFd>>,
    is_ending: AtomicBool,
    is_held_elsewhere: AtomicBool,
    has_ended: AtomicBool,
    /// Rises while the relays of an ending process are not stuck.
    progress: AtomicU32,
}

static STATE: PerProcess<State> = PerProcess::new();

impl State {
    /// A child of `vfork` sees its parent's, and gets none.
    pub fn existing() -> Option<&'static Self> {
        STATE.existing().filter(|state| state.process == std::process::id())
    }

    pub fn get() -> std::result::Result<&'static Self, Reason> {
        let make = || {
            Ok(Self {
                process: std::process::id(),
                queue: Mutex::default(),
                changed: Notifier::default(),
                services: std::array::from_fn(|_| Slot::default()),
                relays: AtomicUsize::new(0),
                exit_alarm: Mutex::default(),
                is_ending: AtomicBool::new(false),
                is_held_elsewhere: AtomicBool::new(false),
                has_ended: AtomicBool::new(false),
                progress: AtomicU32::new(0),
            })
        };
        STATE.get_or_make(make).map_err(reason)?;
        Self::existing().ok_or("the process was not made by fork")
    }

    /// Runs `job` on a new isolated thread. If there can be none, the job is dropped.
    pub fn start(
        &'static self,
        name: &'static CStr,
        job: impl FnOnce() + Send + 'static,
    ) -> std::result::Result<(), Reason> {
        let job: Job = heap::boxed(job).map_err(reason)?;
        let mut queue = self.queue.lock();
        if let Some(failure) = queue.failure.or(self.is_ending().then_some("the process is ending"))
        {
            return Err(failure);
        }
        if !queue.has_thread {
            thread::spawn(c"rspreload-start", || self.run()).map_err(reason)?;
            queue.has_thread = true;
        }
        heap::push(&mut queue.jobs, (name, job)).map_err(reason)?;
        self.changed.notify();
        Ok(())
    }

    fn run(&'static self) {
        match thread::isolate(log::enabled(Level::Warn)).and_then(|()| EventFd::new()) {
            Ok(alarm) => *self.exit_alarm.lock() = Some(alarm),
            Err(_) => {
                let failure = Some("a thread cannot have descriptors of its own here");
                *self.queue.lock() = Queue { failure, ..Queue::default() };
                return self.end();
            }
        }
        let mut next_sweep = None;
        while let ticket = self.changed.listen()
            && self.dispatch()
        {
            let due = next_sweep.unwrap_or_else(|| Instant::now() + SWEEP_INTERVAL);
            next_sweep = match Instant::now() < due {
                true => Some(due),
                false => device::close_unused().then(|| Instant::now() + SWEEP_INTERVAL),
            };
            let _ = os::cancel::never(|| self.changed.wait(ticket, next_sweep));
        }
        self.note_progress();
        rdmacm::internal::socket::end_streams();
        self.end();
    }

    /// Starts the new threads, and wakes those that must stop. False once all have, for good.
    fn dispatch(&self) -> bool {
        let jobs = std::mem::take(&mut self.queue.lock().jobs);
        for (name, job) in jobs {
            let _ = thread::spawn(name, job);
        }
        let is_ending = self.is_ending();
        for slot in self.services.iter().filter(|slot| is_ending || slot.is_stopped()) {
            slot.alarm.lock().iter().for_each(EventFd::set);
        }
        if is_ending {
            self.exit_alarm.lock().iter().for_each(EventFd::set);
        }
        !is_ending || self.has_relays() || !self.services.iter().all(Slot::is_free)
    }

    fn end(&self) {
        self.has_ended.store(true, SeqCst);
        self.changed.notify();
    }

    /// Tests `condition` whenever a service or a relay has gone. Returns whether it came true.
    pub fn wait_until(
        &self,
        deadline: Option<Instant>,
        mut condition: impl FnMut() -> bool,
    ) -> bool {
        loop {
            let ticket = self.changed.listen();
            let is_true = condition();
            if is_true || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return is_true;
            }
            let _ = os::cancel::never(|| self.changed.wait(ticket, deadline));
        }
    }

    pub fn has_relays(&self) -> bool {
        self.relays.load(SeqCst) > 0
    }

    pub fn has_stopping_service(&self) -> bool {
        self.services.iter().any(Slot::is_stopped)
    }

    pub fn begin_ending(&self, is_held_elsewhere: bool) {
        self.is_held_elsewhere.fetch_or(is_held_elsewhere, SeqCst);
        self.is_ending.store(true, SeqCst);
        if self.queue.try_lock().is_some_and(|queue| !queue.has_thread) {
            self.end();
        }
        self.changed.notify();
    }

    pub fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    pub fn is_held_elsewhere(&self) -> bool {
        self.is_held_elsewhere.load(SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// For an isolated thread to poll.
    pub fn exit_alarm(&self) -> i32 {
        self.exit_alarm.lock().as_ref().map_or(-1, EventFd::fd)
    }

    pub fn note_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
    }

    pub fn progress(&self) -> u32 {
        self.progress.load(SeqCst)
    }
}

impl Slot {
    fn is_free(&self) -> bool {
        self.number.load(SeqCst) == 0
    }

    fn is_stopped(&self) -> bool {
        self.number.load(SeqCst) & STOPPED != 0
    }
}

/// One of the process's relays.
pub struct RelayPermit(&'static State);

impl RelayPermit {
    pub fn take(state: &'static State) -> std::result::Result<Self, Reason> {
        let limit = MAX_RELAYS.min(fd::limit().saturating_sub(16) / DESCRIPTORS_PER_RELAY);
        let (others, permit) = (state.relays.fetch_add(1, SeqCst), Self(state));
        // Its device is open.
        state.changed.notify();
        (others < limit).then_some(permit).ok_or("the process has as many relays as it may")
    }

    pub fn state(&self) -> &'static State {
        self.0
    }
}

impl Drop for RelayPermit {
    fn drop(&mut self) {
        self.0.relays.fetch_sub(1, SeqCst);
        self.0.changed.notify();
    }
}

/// One of the process's services.
pub struct ServicePermit(&'static State, &'static Slot);

impl ServicePermit {
    pub fn take(state: &'static State) -> Option<(Self, NonZeroU32)> {
        // A child goes on counting, so a number of its parent's stops nothing in it.
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = NonZeroU32::MIN.saturating_add(COUNT.fetch_add(1, SeqCst) % (STOPPED - 1));
        let take = |it: &&Slot| it.number.compare_exchange(0, number.get(), SeqCst, SeqCst).is_ok();
        state.services.iter().find(take).map(|slot| (Self(state, slot), number))
    }

    pub fn state(&self) -> &'static State {
        self.0
    }

    /// For the service's thread: a descriptor that becomes readable when it must stop.
    pub fn open_alarm(&self) -> Result<i32> {
        Ok(self.1.alarm.lock().insert(EventFd::new()?).fd())
    }

    pub fn must_stop(&self) -> bool {
        self.1.is_stopped() || self.0.is_ending()
    }
}

impl Drop for ServicePermit {
    fn drop(&mut self) {
        *self.1.alarm.lock() = None;
        self.1.number.store(0, SeqCst);
        self.0.changed.notify();
    }
}

/// Takes no more direct clients for a listener. It does not wait, and is safe in a signal handler.
pub fn stop(service: NonZeroU32) {
    let Some(state) = State::existing() else { return };
    for slot in &state.services {
        let _ =
            slot.number.compare_exchange(service.get(), service.get() | STOPPED, SeqCst, SeqCst);
    }
    state.changed.notify();
}

pub fn has_relays() -> bool {
    State::existing().is_some_and(State::has_relays)
}
