//! `poll` and its relatives, over lists in which some descriptor has an RDMA side.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::Instant;

use libc::{POLLERR, POLLIN, POLLRDNORM, pollfd};

use crate::descriptors::hide;
use crate::os::process::Signals;
use crate::os::{events, quietly};
use crate::sleeping::{self, Sleep};
use crate::slots::{self, Role};
use crate::{rendezvous, sharing, state, transfer};
use abi::{Errno, Result};
use sys::{cancel, heap};

/// Wakes the threads that poll, because a descriptor in their lists may have a new role.
pub struct Beacon {
    counter: AtomicI32,
    /// How often it has fired, above the number of threads that wait for the next time.
    word: AtomicU64,
}

/// A connect has chosen its transport.
pub static CHOSEN: Beacon = Beacon::new();
pub static RELAYED: Beacon = Beacon::new();

struct Sleeper(&'static Beacon, u64);

impl Beacon {
    const fn new() -> Self {
        Self { counter: AtomicI32::new(-1), word: AtomicU64::new(0) }
    }

    pub fn fire(&self) {
        let before = self.word.update(SeqCst, SeqCst, |word| ((word >> 32) + 1) << 32);
        if before as u32 != 0 {
            events::give(self.counter.load(SeqCst), (before as u32).into());
        }
    }

    fn join(&'static self) -> Sleeper {
        Sleeper(self, self.word.fetch_add(1, SeqCst) >> 32)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let Self(beacon, round) = *self;
        let leave = |word: u64| (word >> 32 == round).then(|| word - 1);
        if beacon.word.try_update(SeqCst, SeqCst, leave).is_err() {
            // It fired, and is about to count one for us if it has not yet.
            let take =
                || cancel::with_cancel_disabled(|| events::take(beacon.counter.load(SeqCst)));
            while quietly(take) == Err(Errno::EAGAIN) {
                std::thread::yield_now();
            }
        }
    }
}

pub fn prepare() -> Result<()> {
    for beacon in [&CHOSEN, &RELAYED].into_iter().filter(|it| it.counter.load(SeqCst) < 0) {
        beacon.counter.store(hide(events::open_counter())?.keep(), SeqCst);
    }
    Ok(())
}

/// In a forked child.
pub fn forget_sleepers() {
    for beacon in [&CHOSEN, &RELAYED] {
        beacon.counter.store(-1, SeqCst);
        beacon.word.store(0, SeqCst);
    }
}

/// Whether a poll of `fd` needs [`poll`].
#[inline]
pub fn is_special(fd: c_int) -> bool {
    !matches!(
        slots::role(fd),
        Role::Plain | Role::Fresh | Role::Hidden | Role::Set(_) | Role::ListenerSet | Role::Invited
    )
}

/// One round's list for `rpoll`: an entry for each of the program's, and then our own.
#[derive(Default)]
struct Round {
    entries: Vec<pollfd>,
    /// For each gate among our entries, the index of its listener.
    gates: Vec<(usize, pollfd)>,
    sleepers: [Option<Sleeper>; 2],
}

fn readable(fd: c_int) -> pollfd {
    pollfd { fd, events: POLLIN, revents: 0 }
}

impl Round {
    /// The descriptor to poll for one of the program's.
    fn translate(&mut self, index: usize, entry: &pollfd) -> Result<c_int> {
        let fd = entry.fd;
        let wanted = entry.events & (POLLIN | POLLRDNORM);
        loop {
            match slots::role(fd) {
                Role::Direct(_) if sharing::has_news() => transfer::catch_up(),
                // Joining comes before the look at the role that counts.
                Role::Direct(_) if self.sleepers[0].is_none() => {
                    self.sleepers[0] = Some(RELAYED.join());
                }
                Role::Connecting(_) if self.sleepers[1].is_none() => {
                    self.sleepers[1] = Some(CHOSEN.join());
                }
                Role::Direct(rsocket) => return Ok(rsocket),
                Role::Connecting(_) => return Ok(-1),
                Role::Inviting if rendezvous::complete(fd) => {}
                Role::Listening(_) if wanted != 0 && state::with(|it| it.serve(fd)).is_some() => {}
                Role::Serving(gate) if wanted != 0 => {
                    let gate = pollfd { fd: gate, events: wanted, revents: 0 };
                    return heap::push(&mut self.gates, (index, gate)).map(|()| fd);
                }
                Role::Inherited => {
                    sharing::hand_over(fd);
                    return Ok(fd);
                }
                _ => {
                    crate::sets::prepare(fd);
                    return Ok(fd);
                }
            }
        }
    }

    /// Returns the number of entries that are ready.
    fn run(
        &mut self,
        asked: &mut [pollfd],
        timeout: c_int,
        mask: Option<Signals>,
    ) -> Result<usize> {
        self.entries.try_reserve(asked.len() + 2)?;
        for (index, entry) in asked.iter().enumerate() {
            let fd = self.translate(index, entry)?;
            self.entries.push(pollfd { fd, events: entry.events, revents: 0 });
        }
        self.entries.try_reserve(self.gates.len() + 2)?;
        self.entries.extend(self.gates.iter().map(|&(_, gate)| gate));
        if timeout != 0 {
            let beacons = self.sleepers.iter().flatten();
            self.entries.extend(beacons.map(|sleeper| readable(sleeper.0.counter.load(SeqCst))));
        }
        let sleep = Sleep { mask, ..Sleep::default() };
        sleeping::waiting(sleep, || events::poll(&mut self.entries, timeout)).0?;

        let mut answers = self.entries.iter().map(|entry| entry.revents);
        for (entry, revents) in asked.iter_mut().zip(&mut answers) {
            let has_failed = matches!(slots::get(entry.fd), Role::Failed(_)) && revents != 0;
            entry.revents = revents | if has_failed { POLLERR } else { 0 };
        }
        for (&(index, gate), revents) in self.gates.iter().zip(&mut answers) {
            if let Some(entry) = asked.get_mut(index) {
                entry.revents |= revents & gate.events;
            }
        }
        Ok(asked.iter().filter(|entry| entry.revents != 0).count())
    }
}

pub fn poll(
    asked: &mut [pollfd],
    deadline: Option<Instant>,
    mask: Option<Signals>,
) -> Result<usize> {
    loop {
        let timeout = events::milliseconds_until(deadline);
        let count = cancel::owning(Round::default(), |round| round.run(asked, timeout, mask))?;
        if count > 0 {
            return Ok(count);
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return mask.map_or(Ok(()), |mask| mask.deliver_others()).map(|()| 0);
        }
    }
}
