//! How the program's threads reach the worker, start it and stop it.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use abi::Result;
use os::sync::Notifier;
use os::{cancel, thread};

use crate::hidden;
use crate::reason::Reason;
use crate::sys::lock::{InChild, Lock};
use crate::sys::signals::{self, Critical};
use crate::sys::{fd, wait};

const CAPACITY: usize = 1024;
const RETIRE_TIMEOUT: Duration = Duration::from_secs(1);
/// What the worker's set gives for its eventfd. No connection has this number.
pub const WAKE_TOKEN: u64 = 0;

static INBOX: Lock<Inbox> = Lock::new(Inbox::EMPTY);
static STOPPED: Notifier = Notifier::new();

/// The worker's epoll set and eventfd.
#[derive(Clone, Copy)]
pub struct Handles {
    pub set: c_int,
    pub event: c_int,
}

struct Inbox {
    worker: Option<Handles>,
    keys: [u32; CAPACITY],
    count: usize,
    is_retiring: bool,
    /// The thread stays while it has no work, since no other could be started.
    is_reserved: bool,
}

impl Inbox {
    const EMPTY: Self = Self {
        worker: None,
        keys: [0; CAPACITY],
        count: 0,
        is_retiring: false,
        is_reserved: false,
    };

    fn start(&mut self, run: fn(Handles)) -> std::result::Result<Handles, Reason> {
        let handles = Handles::open().map_err(|_| Reason::NoDescriptor)?;
        let started = thread::spawn(c"rspreload", move || run(handles));
        started.inspect_err(|_| handles.close()).map_err(|_| Reason::NoThread)?;
        Ok(*self.worker.insert(handles))
    }
}

impl Handles {
    fn open() -> Result<Self> {
        let set = hidden::adopt(wait::open_set()?);
        let event = fd::open_event().map(hidden::adopt).inspect_err(|_| hidden::close(set))?;
        let handles = Self { set, event };
        wait::control(set, libc::EPOLL_CTL_ADD, event, libc::EPOLLIN as u32, WAKE_TOKEN)
            .inspect_err(|_| handles.close())
            .map(|()| handles)
    }

    fn close(self) {
        [self.set, self.event].into_iter().for_each(hidden::close);
    }
}

pub fn push(critical: &Critical, key: u32, run: fn(Handles)) -> std::result::Result<(), Reason> {
    // Starting a thread allocates. The unwinder takes a lock of the loader's, so ours is not held.
    let may_start = INBOX.lock(critical).worker.is_some() || !signals::is_in_handler();
    let mut inbox = INBOX.lock(critical);
    if inbox.is_retiring {
        return Err(Reason::Credentials);
    }
    let handles = match inbox.worker {
        Some(handles) => handles,
        None if !may_start => return Err(Reason::NotYet),
        None => inbox.start(run)?,
    };
    let at = inbox.count;
    *inbox.keys.get_mut(at).ok_or(Reason::NotYet)? = key;
    inbox.count += 1;
    fd::set_event(handles.event);
    Ok(())
}

pub fn reserve(critical: &Critical, run: fn(Handles)) {
    let mut inbox = INBOX.lock(critical);
    inbox.is_reserved = inbox.worker.is_some() || inbox.start(run).is_ok();
}

/// Lets a reserved worker end.
pub fn dismiss(critical: &Critical) {
    let mut inbox = INBOX.lock(critical);
    inbox.is_reserved = false;
    inbox.worker.inspect(|handles| fd::set_event(handles.event));
}

pub fn pop(critical: &Critical) -> Option<u32> {
    let mut inbox = INBOX.lock(critical);
    inbox.count = inbox.count.checked_sub(1)?;
    inbox.keys.get(inbox.count).copied()
}

pub fn is_retiring(critical: &Critical) -> bool {
    INBOX.lock(critical).is_retiring
}

/// For a worker that holds nothing more. False if it has new work.
pub fn stop(critical: &Critical) -> bool {
    let mut inbox = INBOX.lock(critical);
    if inbox.count > 0 {
        return false;
    }
    inbox.is_retiring = false;
    STOPPED.notify();
    let Some(handles) = inbox.worker.filter(|_| inbox.is_reserved) else {
        inbox.worker.take().inspect(|handles| handles.close());
        return true;
    };
    drop(inbox);
    let _ = wait::poll(&mut [os::poll::readable(handles.event)], None, None);
    false
}

/// Has the worker close all that it has opened. It waits a while for that.
pub fn retire(critical: &Critical) {
    let (deadline, mut inbox) = (Instant::now() + RETIRE_TIMEOUT, INBOX.lock(critical));
    let Some(handles) = inbox.worker else { return };
    inbox.is_retiring = true;
    fd::set_event(handles.event);
    while inbox.is_retiring && Instant::now() < deadline {
        let ticket = STOPPED.listen();
        drop(inbox);
        let _ = cancel::never(|| STOPPED.wait(ticket, Some(deadline)));
        inbox = INBOX.lock(critical);
    }
}

pub fn forget_parents(child: &InChild) {
    INBOX.renew(child, |_| Inbox::EMPTY);
}
