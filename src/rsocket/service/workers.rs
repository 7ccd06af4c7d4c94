//! The threads that do what can be slow: control verbs, ibacm and destroying ids.
//!
//! One is always there. The reactor starts more while work waits, and they leave when idle.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Service, channel};
use crate::cm::device;
use crate::rsocket::socket::Socket;
use abi::Result;
use os::heap::Shared;
use os::sync::{Condvar, Guard, Mutex};
use os::thread::{self, Job};

/// How many workers a lane has while its tasks keep finishing. More would only take the CPU.
const USUAL_WIDTH: usize = 2;
/// When none has begun or finished for this long, they are all blocked, and the width doubles.
const STALL: Duration = Duration::from_millis(100);
const MAX_WIDTH: usize = 128;
const IDLE_LIFE: Duration = Duration::from_secs(1);

/// Each has workers of its own, so that a burst in one does not hold up the others.
#[derive(Clone, Copy)]
pub enum Lane {
    /// Finishing handshakes, and looking after connections.
    Events,
    /// Freeing.
    Release,
    /// Finding routes and making queues.
    Setup,
}

/// A socket's place among the workers, of whom only one at a time has it. The queue is linked
/// through here, so that joining it takes no memory. It is locked only under the workers' lock.
#[derive(Default)]
pub struct Turn(Mutex<(Status, Option<Shared<Socket>>)>);

#[derive(Clone, Copy, Default)]
enum Status {
    #[default]
    Idle,
    Queued,
    /// With the lane of its next turn, if it has been asked for.
    Running(Option<Lane>),
}

enum Task {
    Socket(Shared<Socket>),
    Job(Job),
}

#[derive(Default)]
struct Queue {
    first: Option<Shared<Socket>>,
    last: Option<Shared<Socket>>,
    jobs: VecDeque<Job>,
    /// Sockets and jobs together.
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

    fn push(&mut self, socket: Shared<Socket>) {
        socket.turn.0.lock().0 = Status::Queued;
        match self.last.replace(socket.clone()) {
            Some(last) => last.turn.0.lock().1 = Some(socket),
            None => self.first = Some(socket),
        }
        self.waiting += 1;
    }

    fn pop_socket(&mut self) -> Option<Shared<Socket>> {
        let socket = self.first.take()?;
        self.first = std::mem::replace(&mut *socket.turn.0.lock(), (Status::Running(None), None)).1;
        if self.first.is_none() {
            self.last = None;
        }
        Some(socket)
    }

    fn start(&mut self) -> Option<Task> {
        if self.runnable() == 0 {
            return None;
        }
        let task = self.jobs.pop_front().map(Task::Job);
        let task = task.or_else(|| self.pop_socket().map(Task::Socket))?;
        self.waiting -= 1;
        self.running += 1;
        self.last_progress = Some(Instant::now());
        Some(task)
    }

    fn finish(&mut self, now: Instant) {
        self.running -= 1;
        self.last_progress = Some(now);
        if self.running < USUAL_WIDTH && self.waiting == 0 {
            self.doublings = 0;
        }
    }

    fn widen_if_stalled(&mut self, now: Instant) {
        let is_stalled = self.last_progress.is_some_and(|time| now >= time + STALL);
        if is_stalled && self.waiting > 0 && self.runnable() == 0 && self.width() < MAX_WIDTH {
            self.doublings += 1;
        }
    }
}

#[derive(Default)]
struct State {
    /// By lane.
    queues: [Queue; 3],
    /// Workers of an earlier one have other credentials. They leave, and are not counted.
    generation: u32,
    /// How often the process has changed user.
    context_set: u32,
    threads: usize,
    /// Those that are starting count as idle.
    idle: usize,
}

impl State {
    fn queue(&mut self, lane: Lane) -> &mut Queue {
        let [events, release, setup] = &mut self.queues;
        match lane {
            Lane::Events => events,
            Lane::Release => release,
            Lane::Setup => setup,
        }
    }

    fn runnable(&self) -> usize {
        self.queues.iter().map(Queue::runnable).sum()
    }

    /// Whether some task would be left waiting by the idle workers.
    fn is_behind(&self) -> bool {
        let waiting: usize = self.queues.iter().map(|queue| queue.waiting).sum();
        waiting > self.runnable().min(self.idle)
    }
}

#[derive(Default)]
pub struct Workers {
    state: Mutex<State>,
    has_work: Condvar,
    /// The reactor is to call [`Self::supervise`] until this clears.
    is_behind: AtomicBool,
}

impl Workers {
    /// Starts a worker with this thread's credentials, in place of all that there are.
    pub fn replace_all(&self, service: &'static Service, is_new_user: bool) -> Result<()> {
        let mut state = self.state.lock();
        let generation = state.generation + 1;
        state.context_set += u32::from(is_new_user);
        spawn(service, generation, state.context_set)?;
        state.generation = generation;
        state.threads = 1;
        state.idle = 1;
        self.has_work.notify_all();
        Ok(())
    }

    /// Returns whether the reactor must be woken, as does the next.
    pub fn schedule(&self, socket: Shared<Socket>, lane: Lane) -> bool {
        let mut state = self.state.lock();
        let status = socket.turn.0.lock().0;
        match status {
            Status::Idle => state.queue(lane).push(socket),
            Status::Running(None) => socket.turn.0.lock().0 = Status::Running(Some(lane)),
            Status::Queued | Status::Running(Some(_)) => {}
        }
        self.announce(state)
    }

    /// Gives the job back if there is no memory for it.
    pub fn submit(&self, job: Job, lane: Lane) -> std::result::Result<bool, Job> {
        let mut state = self.state.lock();
        let queue = state.queue(lane);
        if queue.jobs.try_reserve(1).is_err() {
            return Err(job);
        }
        queue.jobs.push_back(job);
        queue.waiting += 1;
        Ok(self.announce(state))
    }

    fn announce(&self, state: Guard<'_, State>) -> bool {
        let has_taker = state.idle > 0 && state.runnable() > 0;
        let falls_behind = state.is_behind() && !self.is_behind.swap(true, Ordering::Relaxed);
        drop(state);
        if has_taker {
            self.has_work.notify_one();
        }
        falls_behind
    }

    /// For the reactor. Starts the workers that are lacking, and returns when to look again.
    pub fn supervise(&self, service: &'static Service, now: Instant) -> Option<Instant> {
        if !self.is_behind.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        state.queues.iter_mut().for_each(|queue| queue.widen_if_stalled(now));
        if state.runnable() > 0 {
            self.has_work.notify_all();
        }
        // One at a time, so that completions have their turn in between.
        let has_started = state.runnable() > state.idle
            && spawn(service, state.generation, state.context_set).is_ok();
        state.threads += usize::from(has_started);
        state.idle += usize::from(has_started);
        self.is_behind.store(state.is_behind(), Ordering::Relaxed);
        let lacks_more = has_started && state.runnable() > state.idle;
        state.is_behind().then(|| if lacks_more { now } else { now + STALL / 2 })
    }

    fn work(&self, service: &Service, generation: u32) {
        let mut state = self.state.lock();
        let mut leaves_at = Instant::now() + IDLE_LIFE;
        while state.generation == generation {
            let lanes = [Lane::Events, Lane::Release, Lane::Setup];
            let Some((lane, task)) =
                lanes.into_iter().find_map(|it| Some((it, state.queue(it).start()?)))
            else {
                let deadline = (state.threads > 1).then_some(leaves_at);
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    state.threads -= 1;
                    state.idle -= 1;
                    return;
                }
                state = self.has_work.wait(state, deadline);
                continue;
            };
            state.idle -= 1;
            if self.announce(state) {
                service.bell.set();
            }
            let socket = task.run();

            let now = Instant::now();
            leaves_at = now + IDLE_LIFE;
            state = self.state.lock();
            state.idle += usize::from(state.generation == generation);
            state.queue(lane).finish(now);
            if let Some(socket) = socket {
                let status = std::mem::take(&mut socket.turn.0.lock().0);
                if let Status::Running(Some(lane)) = status {
                    state.queue(lane).push(socket);
                }
            }
            // A socket may have gone back to a lane that is full.
            if state.is_behind() && !self.is_behind.swap(true, Ordering::Relaxed) {
                service.bell.set();
            }
        }
        self.announce(state);
    }
}

impl Task {
    fn run(self) -> Option<Shared<Socket>> {
        match self {
            Self::Socket(socket) => {
                socket.take_turn();
                Some(socket)
            }
            Self::Job(job) => {
                job();
                None
            }
        }
    }
}

fn spawn(service: &'static Service, generation: u32, context_set: u32) -> Result<()> {
    thread::spawn(c"rsocket-worker", move || {
        channel::become_worker();
        device::use_context_set(context_set);
        service.workers.work(service, generation);
    })
}
