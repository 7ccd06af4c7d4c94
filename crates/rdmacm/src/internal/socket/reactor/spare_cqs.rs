//! The CQs of closed connections, kept for a moment. Each saves the next one four control verbs.

use std::time::{Duration, Instant};

use os::heap;
use os::sync::Mutex;
use verbs::{CompletionQueue, Context};

use super::timers::Timers;
use super::token::Token;

const MAX_SPARES: usize = 8;
/// They hold descriptors, and on an adapter locked memory, which the program may want.
const KEPT_FOR: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct SpareCqs(Mutex<State>);

#[derive(Default)]
struct State {
    cqs: Vec<CompletionQueue>,
    /// Until [`SpareCqs::expire`].
    has_timer: bool,
}

impl SpareCqs {
    pub fn take(&self, context: &Context, entries: u32) -> Option<CompletionQueue> {
        let cqs = &mut self.0.lock().cqs;
        cqs.iter().rposition(|cq| cq.is_like(context, entries)).map(|at| cqs.remove(at))
    }

    /// It is destroyed here if there is no room. Its QP must be gone.
    pub fn keep(&self, mut cq: CompletionQueue, timers: &Timers) {
        if cq.clear() != Ok(true) {
            return;
        }
        let mut state = self.0.lock();
        if state.cqs.len() < MAX_SPARES
            && heap::push(&mut state.cqs, cq).is_ok()
            && !std::mem::replace(&mut state.has_timer, true)
        {
            timers.replace(Token::SPARES, None, Some(Instant::now() + KEPT_FOR));
        }
    }

    /// For a call that lacks what they hold.
    pub fn take_all(&self) -> Vec<CompletionQueue> {
        std::mem::take(&mut self.0.lock().cqs)
    }

    /// For the reactor, when their timer is due.
    pub fn expire(&self) -> Vec<CompletionQueue> {
        std::mem::take(&mut *self.0.lock()).cqs
    }
}
