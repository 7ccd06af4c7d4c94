//! The threads that do what can be slow: control verbs, ibacm and destroying ids.
//!
//! One is always there. The reactor starts more while work waits, and they leave when idle.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use abi::Result;
use os::heap::Shared;
use os::job::Job;
use os::poll::EventFd;
use os::sync::{Condvar, Guard, Mutex};
use os::thread;

use super::channel::{self, QueuedEvent};
use super::token::Token;
use super::work_queues::{self, Lane, STALL, Task, WorkQueues};

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub type Inbox = work_queues::Inbox<QueuedEvent>;

/// What a worker calls for a source that was scheduled.
pub trait Dispatch: Sync {
    fn run(&self, token: Token, inbox: Inbox);
}

#[derive(Default)]
struct State {
    queues: WorkQueues<QueuedEvent>,
    /// Workers of an earlier one have other credentials. They leave, and are not counted.
    generation: u32,
    /// How often the process has changed user.
    context_set: u32,
    threads: usize,
    /// Those that are starting count as idle.
    idle: usize,
    /// Those that wait for work, and how many of them have been told of some.
    asleep: usize,
    waking: usize,
}

impl State {
    /// Whether some task would be left waiting by the idle workers.
    fn is_behind(&self) -> bool {
        self.queues.waiting() > self.queues.runnable().min(self.idle)
    }
}

pub struct Workers {
    state: Mutex<State>,
    has_work: Condvar,
    /// The reactor is to call [`Self::supervise`] until this clears. It changes under the lock.
    is_behind: AtomicBool,
    wake_reactor: Shared<EventFd>,
}

impl Workers {
    pub fn new(wake_reactor: Shared<EventFd>) -> Self {
        Self {
            state: Mutex::default(),
            has_work: Condvar::default(),
            is_behind: AtomicBool::new(false),
            wake_reactor,
        }
    }

    /// Starts a worker with this thread's credentials, in place of all that there are.
    pub fn replace_all(
        &'static self,
        dispatch: &'static dyn Dispatch,
        is_new_user: bool,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let generation = state.generation + 1;
        state.context_set += u32::from(is_new_user);
        self.spawn(dispatch, generation, state.context_set)?;
        state.generation = generation;
        state.threads = 1;
        state.idle = 1;
        self.has_work.notify_all();
        Ok(())
    }

    pub fn add_source(&self, token: Token) -> Result<()> {
        self.state.lock().queues.add_source(token)
    }

    pub fn remove_source(&self, token: Token) {
        self.state.lock().queues.remove_source(token);
    }

    pub fn schedule(&self, token: Token, lane: Lane) {
        let mut state = self.state.lock();
        state.queues.schedule(token, lane);
        self.announce(state);
    }

    /// Gives the event back if its source cannot have it. Only a request may be lost unnoticed.
    pub fn deliver(&self, token: Token, lane: Lane, event: QueuedEvent) -> Option<QueuedEvent> {
        let (mut state, is_optional) = (self.state.lock(), event.is_request());
        let refused = state.queues.deliver(token, lane, event, is_optional);
        self.announce(state);
        refused
    }

    /// Without memory to queue it, the job runs here.
    pub fn submit(&self, job: Job, lane: Lane) {
        let mut state = self.state.lock();
        let refused = state.queues.submit(job, lane);
        self.announce(state);
        if let Some(job) = refused {
            job();
        }
    }

    /// Wakes a worker if one can start, and the reactor if more are needed.
    fn announce(&self, mut state: Guard<'_, State>) {
        let has_taker = state.waking < state.asleep.min(state.queues.runnable());
        state.waking += usize::from(has_taker);
        let falls_behind = self.falls_behind(&state);
        drop(state);
        if has_taker {
            self.has_work.notify_one();
        }
        if falls_behind {
            self.wake_reactor.set();
        }
    }

    fn falls_behind(&self, state: &State) -> bool {
        state.is_behind() && !self.is_behind.swap(true, Ordering::Relaxed)
    }

    /// For the reactor. Starts the workers that are lacking, and returns when to look again.
    pub fn supervise(
        &'static self,
        dispatch: &'static dyn Dispatch,
        now: Instant,
    ) -> Option<Instant> {
        if !self.is_behind.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        state.queues.widen_stalled_lanes(now);
        let runnable = state.queues.runnable();
        if state.waking < state.asleep.min(runnable) {
            state.waking = state.asleep;
            self.has_work.notify_all();
        }
        // One at a time, so that completions have their turn in between.
        let has_started = runnable > state.idle
            && self.spawn(dispatch, state.generation, state.context_set).is_ok();
        state.threads += usize::from(has_started);
        state.idle += usize::from(has_started);
        self.is_behind.store(state.is_behind(), Ordering::Relaxed);
        let lacks_more = has_started && runnable > state.idle;
        state.is_behind().then(|| if lacks_more { now } else { now + STALL / 2 })
    }

    fn spawn(
        &'static self,
        dispatch: &'static dyn Dispatch,
        generation: u32,
        context_set: u32,
    ) -> Result<()> {
        thread::spawn(c"rsocket-worker", move || {
            channel::become_worker(context_set);
            self.work(dispatch, generation);
        })
    }

    fn work(&self, dispatch: &dyn Dispatch, generation: u32) {
        let mut state = self.state.lock();
        let mut now = Instant::now();
        let mut leaves_at = now + IDLE_TIMEOUT;
        while state.generation == generation {
            let Some((lane, task)) = state.queues.start(now) else {
                let deadline = (state.threads > 1).then_some(leaves_at);
                if deadline.is_some_and(|deadline| now >= deadline) {
                    state.threads -= 1;
                    state.idle -= 1;
                    return;
                }
                state.asleep += 1;
                state = self.has_work.wait(state, deadline);
                state.asleep -= 1;
                state.waking = state.waking.saturating_sub(1);
                now = Instant::now();
                continue;
            };
            state.idle -= 1;
            self.announce(state);
            let source = match task {
                Task::Source(token, inbox) => {
                    dispatch.run(token, inbox);
                    Some(token)
                }
                Task::Job(job) => {
                    job();
                    None
                }
            };

            now = Instant::now();
            leaves_at = now + IDLE_TIMEOUT;
            state = self.state.lock();
            state.idle += usize::from(state.generation == generation);
            state.queues.finish(lane, source, now);
            // The source may have gone back to a lane that is full.
            if self.falls_behind(&state) {
                self.wake_reactor.set();
            }
        }
        self.announce(state);
    }
}
