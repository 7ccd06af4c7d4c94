//! The work that waits for a worker. There are no threads, locks or clocks here.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use abi::Result;
use os::job::Job;
use os::table::Table;

use super::token::Token;

/// How many workers a lane has while its tasks keep finishing. More would only take the CPU.
const USUAL_WIDTH: usize = 2;
const MAX_WIDTH: usize = 128;
/// When no task has begun or finished for this long, all are blocked, and the width doubles.
pub const STALL: Duration = Duration::from_millis(100);
/// Only a listener comes near it. A request beyond it is rejected.
const MAX_EVENTS: usize = 8192;

/// Each has workers of its own, so that a burst in one does not hold up the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Finishing handshakes, and looking after connections.
    Events,
    /// Freeing.
    Release,
    /// Finding routes and making queues.
    Setup,
}

/// The events that have come for a source since it last ran.
pub struct Inbox<E> {
    pub events: Vec<E>,
    /// There was no memory for one that the source cannot do without.
    pub has_lost_one: bool,
}

impl<E> Default for Inbox<E> {
    fn default() -> Self {
        Self { events: Vec::new(), has_lost_one: false }
    }
}

pub enum Task<E> {
    Source(Token, Inbox<E>),
    Job(Job),
}

#[derive(Clone, Copy)]
enum Status {
    Idle,
    /// With the source behind it. The queue is linked through here, so joining it takes no memory.
    Queued(Option<Token>),
    /// With the lane of its next run, if one has been asked for.
    Running(Option<Lane>),
}

struct Slot<E> {
    status: Status,
    inbox: Inbox<E>,
    /// The slot stays until a worker has disposed of its events.
    is_removed: bool,
}

#[derive(Default)]
struct Queue {
    first: Option<Token>,
    last: Option<Token>,
    jobs: VecDeque<Job>,
    /// Sources and jobs together.
    waiting: usize,
    running: usize,
    doublings: u32,
    last_progress: Option<Instant>,
}

impl Queue {
    fn width(&self) -> usize {
        USUAL_WIDTH << self.doublings
    }

    fn runnable(&self) -> usize {
        self.waiting.min(self.width().saturating_sub(self.running))
    }
}

/// Only one worker at a time has a source, so its events `E` stay in order.
pub struct WorkQueues<E> {
    slots: Table<Slot<E>>,
    queues: [Queue; 3],
}

impl<E> Default for WorkQueues<E> {
    fn default() -> Self {
        Self { slots: Table::default(), queues: Default::default() }
    }
}

impl<E> WorkQueues<E> {
    pub fn add_source(&mut self, token: Token) -> Result<()> {
        let slot = Slot { status: Status::Idle, inbox: Inbox::default(), is_removed: false };
        self.slots.insert(token.key(), slot).map(drop)
    }

    pub fn remove_source(&mut self, token: Token) {
        match self.slots.get_mut(token.key()) {
            Some(Slot { status: Status::Idle, .. }) => drop(self.slots.remove(token.key())),
            Some(slot) => slot.is_removed = true,
            None => {}
        }
    }

    fn live_slot(&mut self, token: Token) -> Option<&mut Slot<E>> {
        self.slots.get_mut(token.key()).filter(|slot| !slot.is_removed)
    }

    pub fn schedule(&mut self, token: Token, lane: Lane) {
        let Some(slot) = self.live_slot(token) else { return };
        match slot.status {
            Status::Idle => self.enqueue(token, lane),
            Status::Running(None) => slot.status = Status::Running(Some(lane)),
            Status::Queued(_) | Status::Running(Some(_)) => {}
        }
    }

    /// Schedules the source with `event`, or gives that back if it has no room or no source.
    /// The source is told of the loss unless the event `is_optional`.
    pub fn deliver(&mut self, token: Token, lane: Lane, event: E, is_optional: bool) -> Option<E> {
        self.schedule(token, lane);
        let Some(Slot { inbox, .. }) = self.live_slot(token) else { return Some(event) };
        let is_full = is_optional && inbox.events.len() >= MAX_EVENTS;
        if is_full || inbox.events.try_reserve(1).is_err() {
            inbox.has_lost_one |= !is_optional;
            return Some(event);
        }
        inbox.events.push(event);
        None
    }

    /// Gives the job back if there is no memory for it.
    pub fn submit(&mut self, job: Job, lane: Lane) -> Option<Job> {
        let queue = self.queue(lane);
        if queue.jobs.try_reserve(1).is_err() {
            return Some(job);
        }
        queue.jobs.push_back(job);
        queue.waiting += 1;
        None
    }

    /// Takes a task from the first lane that has one and is not at its width.
    pub fn start(&mut self, now: Instant) -> Option<(Lane, Task<E>)> {
        let lanes = [Lane::Events, Lane::Release, Lane::Setup];
        let lane = lanes.into_iter().find(|&lane| self.queue(lane).runnable() > 0)?;
        let job = self.queue(lane).jobs.pop_front();
        let task = job.map(Task::Job).or_else(|| self.dequeue(lane))?;
        let queue = self.queue(lane);
        queue.waiting -= 1;
        queue.running += 1;
        queue.last_progress = Some(now);
        Some((lane, task))
    }

    /// `source` is the task's, unless that was a job.
    pub fn finish(&mut self, lane: Lane, source: Option<Token>, now: Instant) {
        let queue = self.queue(lane);
        queue.running -= 1;
        queue.last_progress = Some(now);
        if queue.running < USUAL_WIDTH && queue.waiting == 0 {
            queue.doublings = 0;
        }
        let Some(token) = source else { return };
        match self.slots.get_mut(token.key()) {
            Some(&mut Slot { status: Status::Running(Some(next)), .. }) => {
                self.enqueue(token, next)
            }
            Some(Slot { is_removed: true, .. }) => drop(self.slots.remove(token.key())),
            Some(slot) => slot.status = Status::Idle,
            None => {}
        }
    }

    pub fn widen_stalled_lanes(&mut self, now: Instant) {
        for queue in &mut self.queues {
            let is_stalled = queue.last_progress.is_some_and(|time| now >= time + STALL);
            let is_full = queue.waiting > 0 && queue.runnable() == 0;
            if is_stalled && is_full && queue.width() < MAX_WIDTH {
                queue.doublings += 1;
            }
        }
    }

    pub fn waiting(&self) -> usize {
        self.queues.iter().map(|queue| queue.waiting).sum()
    }

    /// How many of the waiting tasks could start now.
    pub fn runnable(&self) -> usize {
        self.queues.iter().map(Queue::runnable).sum()
    }

    fn queue(&mut self, lane: Lane) -> &mut Queue {
        let [events, release, setup] = &mut self.queues;
        match lane {
            Lane::Events => events,
            Lane::Release => release,
            Lane::Setup => setup,
        }
    }

    fn set_status(&mut self, token: Token, status: Status) {
        let slot = self.slots.get_mut(token.key());
        debug_assert!(slot.is_some(), "only an idle source loses its slot");
        if let Some(slot) = slot {
            slot.status = status;
        }
    }

    fn enqueue(&mut self, token: Token, lane: Lane) {
        self.set_status(token, Status::Queued(None));
        let queue = self.queue(lane);
        queue.waiting += 1;
        match queue.last.replace(token) {
            Some(last) => self.set_status(last, Status::Queued(Some(token))),
            None => queue.first = Some(token),
        }
    }

    fn dequeue(&mut self, lane: Lane) -> Option<Task<E>> {
        let token = self.queue(lane).first?;
        let slot = self.slots.get_mut(token.key())?;
        let Status::Queued(next) = slot.status else { return None };
        slot.status = Status::Running(None);
        let inbox = std::mem::take(&mut slot.inbox);
        let queue = self.queue(lane);
        queue.first = next;
        if next.is_none() {
            queue.last = None;
        }
        Some(Task::Source(token, inbox))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_sources<const N: usize>() -> (WorkQueues<u32>, [Token; N]) {
        let (mut queues, tokens) = (WorkQueues::default(), [(); N].map(|()| Token::fresh()));
        for token in tokens {
            queues.add_source(token).unwrap();
        }
        (queues, tokens)
    }

    fn start(queues: &mut WorkQueues<u32>, now: Instant) -> Option<(Lane, Token, Vec<u32>)> {
        match queues.start(now)? {
            (lane, Task::Source(token, inbox)) => Some((lane, token, inbox.events)),
            (_, Task::Job(_)) => panic!("no job was submitted"),
        }
    }

    #[test]
    fn a_source_has_one_worker_and_gets_its_events_in_order() {
        let ((mut queues, [source]), now) = (with_sources(), Instant::now());
        for event in [1, 2] {
            assert_eq!(queues.deliver(source, Lane::Setup, event, false), None);
        }
        assert_eq!(start(&mut queues, now), Some((Lane::Setup, source, vec![1, 2])));
        queues.deliver(source, Lane::Events, 3, false);
        assert_eq!(start(&mut queues, now), None);
        queues.finish(Lane::Setup, Some(source), now);
        assert_eq!(start(&mut queues, now), Some((Lane::Events, source, vec![3])));
        queues.finish(Lane::Events, Some(source), now);
        assert_eq!(queues.waiting(), 0);
    }

    #[test]
    fn a_full_lane_holds_up_no_other_and_widens_when_it_stalls() {
        let ((mut queues, [a, b, c, other]), now) = (with_sources(), Instant::now());
        for source in [a, b, c] {
            queues.schedule(source, Lane::Events);
        }
        queues.schedule(other, Lane::Setup);
        let started: Vec<_> = std::iter::from_fn(|| Some(start(&mut queues, now)?.1)).collect();
        assert_eq!(started, [a, b, other]);
        queues.widen_stalled_lanes(now + STALL / 2);
        assert_eq!(queues.runnable(), 0);
        queues.widen_stalled_lanes(now + STALL);
        assert_eq!(start(&mut queues, now), Some((Lane::Events, c, vec![])));
    }

    #[test]
    fn a_removed_source_takes_no_more_events_and_a_worker_gets_its_last() {
        let ((mut queues, [busy, idle]), now) = (with_sources(), Instant::now());
        queues.deliver(busy, Lane::Events, 1, false);
        for source in [busy, idle] {
            queues.remove_source(source);
            assert_eq!(queues.deliver(source, Lane::Events, 2, false), Some(2));
        }
        assert_eq!(start(&mut queues, now), Some((Lane::Events, busy, vec![1])));
        queues.finish(Lane::Events, Some(busy), now);
        assert_eq!((queues.waiting(), queues.slots.count()), (0, 0));
    }

    #[test]
    fn only_optional_events_are_bounded() {
        let (mut queues, [source]) = with_sources();
        for _ in 0..MAX_EVENTS {
            assert_eq!(queues.deliver(source, Lane::Events, 0, true), None);
        }
        assert_eq!(queues.deliver(source, Lane::Events, 1, true), Some(1));
        assert_eq!(queues.deliver(source, Lane::Events, 2, false), None);
    }
}
