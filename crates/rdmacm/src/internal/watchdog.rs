//! A thread that makes checks at given times. It runs only while there are some to make.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use abi::Result;
use os::fork::PerProcess;
use os::log::{self, Level};
use os::sync::{Condvar, Mutex};
use os::table::Table;
use os::{heap, host, thread};

/// How long a wait lasts before the log says what it is for.
pub const SLOW_WAIT: Duration = Duration::from_secs(10);
/// Each pass looks at every check, so those that are due within this time share one.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(1);

static WATCHDOG: PerProcess<Watchdog> = PerProcess::new();

/// Whether a thread is isolated, and its user and group. A channel takes commands only from
/// threads that have its opener's descriptors and credentials, so each of these has its own thread.
type Identity = (bool, (libc::uid_t, libc::gid_t));
type Check = Box<dyn FnMut(Instant) -> Option<Instant> + Send>;

#[derive(Default)]
struct Watchdog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    entries: Table<Entry>,
    /// Those that have a thread, each with when that next wakes.
    threads: Vec<(Identity, Instant)>,
}

struct Entry {
    key: u64,
    due: Instant,
    identity: Identity,
    /// `None` while it runs.
    check: Option<Check>,
}

/// Dropping it ends the checks, but does not wait for one that is running.
pub struct Watch(u64);

/// Runs `check` at `due`, and again at each time that it returns. No lock is held meanwhile.
pub fn watch(
    due: Instant,
    check: impl FnMut(Instant) -> Option<Instant> + Send + 'static,
) -> Result<Watch> {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    let watchdog = WATCHDOG.get_or_make(|| Ok(Watchdog::default()))?;
    let (key, check): (_, Check) = (NEXT_KEY.fetch_add(1, Ordering::Relaxed), heap::boxed(check)?);
    let identity = (thread::is_isolated(), host::credentials());
    let mut state = watchdog.state.lock();
    match state.threads.iter().find(|(its, _)| *its == identity) {
        Some(&(_, wakes_at)) if due < wakes_at => watchdog.changed.notify_all(),
        Some(_) => {}
        None => {
            state.threads.try_reserve(1)?;
            thread::spawn(c"rdmacm-watchdog", move || watchdog.run(identity))?;
            state.threads.push((identity, Instant::now()));
        }
    }
    state.entries.insert(key, Entry { key, due, identity, check: Some(check) })?;
    Ok(Watch(key))
}

/// Runs `warn` if the result still lives after [`SLOW_WAIT`]. It costs nothing while warnings are off.
#[inline]
pub fn if_slow<F: Fn() + Send + 'static>(make_warn: impl FnOnce() -> F) -> Option<Watch> {
    if !log::enabled(Level::Warn) || log::expects_failures() || thread::is_isolated() {
        return None;
    }
    let warn = make_warn();
    watch(Instant::now() + SLOW_WAIT, move |_| {
        warn();
        None
    })
    .ok()
}

impl Drop for Watch {
    fn drop(&mut self) {
        let entry = WATCHDOG.existing().and_then(|it| it.state.lock().entries.remove(self.0));
        drop(entry);
    }
}

impl Watchdog {
    fn run(&self, identity: Identity) {
        let mut was_idle = false;
        loop {
            self.run_due_checks(identity);
            let (mut state, now) = (self.state.lock(), Instant::now());
            let own = state.entries.values().filter(|it| it.identity == identity);
            let first = own.map(|it| it.due).min();
            if std::mem::replace(&mut was_idle, first.is_none()) && first.is_none() {
                return state.threads.retain(|(its, _)| *its != identity);
            }
            let wakes_at = first.unwrap_or(now + MAX_PAUSE).clamp(now + MIN_PAUSE, now + MAX_PAUSE);
            for thread in state.threads.iter_mut().filter(|(its, _)| *its == identity) {
                thread.1 = wakes_at;
            }
            drop(self.changed.wait(state, Some(wakes_at)));
        }
    }

    fn run_due_checks(&self, identity: Identity) {
        let (state, now) = (self.state.lock(), Instant::now());
        let due = state.entries.values().filter(|it| it.identity == identity && it.due <= now);
        let keys = heap::collect(due.map(|it| it.key)).unwrap_or_default();
        drop(state);
        for key in keys {
            let taken = self.state.lock().entries.get_mut(key).and_then(|it| it.check.take());
            let Some(mut check) = taken else { continue };
            let next = check(now);
            let mut state = self.state.lock();
            match state.entries.get_mut(key).zip(next) {
                Some((entry, due)) => (entry.due, entry.check) = (due, Some(check)),
                None => drop(state.entries.remove(key)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_check_repeats_until_it_is_done_and_a_dropped_one_is_freed_unrun() {
        let ((sender, calls), mut left) = (mpsc::channel(), 3);
        let unwanted = sender.clone();
        let late = watch(Instant::now() + Duration::from_secs(3600), move |_| {
            unwanted.send(9).unwrap();
            None
        });
        let _soon = watch(Instant::now(), move |now| {
            left -= 1;
            sender.send(left).unwrap();
            (left > 0).then_some(now)
        });
        drop(late);
        assert_eq!(Vec::from_iter(calls), [2, 1, 0]);
    }
}
