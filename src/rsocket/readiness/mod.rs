//! Readiness is pushed: a socket tells those who watch it when its poll events change.

mod poll;
mod select;
mod set;
mod set_wait;

pub use poll::poll;
pub use select::select;
pub use set::Set;

use std::ffi::c_int;
use std::ptr;
use std::time::{Duration, Instant};

use super::socket::{Locked, Role};
use super::wait::Waker;
use abi::Result;
use os::heap::{self, Shared};

// poll and epoll use the same bits.
pub(super) const IN: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
pub(super) const OUT: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
pub(super) const ERROR: u32 = libc::EPOLLERR as u32;
pub(super) const HANGUP: u32 = libc::EPOLLHUP as u32;
pub(super) const READ_HANGUP: u32 = libc::EPOLLRDHUP as u32;
pub(super) const INVALID: u32 = libc::POLLNVAL as u32;
/// What is reported without being asked for.
const ALWAYS: u32 = ERROR | HANGUP | INVALID;
/// As news: every waiter should look again, though it is no edge for a repoll set.
pub(super) const CHANGE: u32 = INVALID;

pub(super) enum Watcher {
    Set { set: Shared<Set>, key: u64 },
    Sleeper { waker: Shared<Waker>, interest: u32 },
}

/// A negative time-out is none.
pub fn deadline_after(timeout_ms: c_int) -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(timeout_ms.try_into().ok()?))
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl Locked<'_> {
    #[inline]
    pub(super) fn publish(&mut self) {
        // A client becomes ready without this lock. Asked in this order, it is one edge and not two.
        let events = self.events();
        let news = std::mem::take(&mut self.news)
            | match &mut self.role {
                Role::Connected(connection) => std::mem::take(&mut connection.news),
                Role::Listening(listener) if listener.take_new_client() => IN,
                _ => 0,
            };
        if news != 0 || events != self.published {
            self.tell_watchers(events, news);
        }
    }

    fn tell_watchers(&mut self, events: u32, news: u32) {
        let before = std::mem::replace(&mut self.published, events);
        // New data is an edge even if there was some already.
        let edges = events & (!before | news & IN);
        let news = news | edges;
        if news & (IN | ALWAYS) != 0 {
            self.socket.readers.notify();
        }
        if news & (OUT | ALWAYS) != 0 {
            self.socket.writers.notify();
        }
        for watcher in &self.watchers {
            match watcher {
                Watcher::Set { set, key } if edges != 0 || events != before => {
                    set.update(*key, events, edges)
                }
                Watcher::Sleeper { waker, interest } if news & (interest | ALWAYS) != 0 => {
                    waker.wake()
                }
                _ => {}
            }
        }
    }

    /// Has `waker` woken on news of `interest`. Returns what to poll beside it, which for a hot
    /// socket is its channel: call `prepare_to_attend` first.
    pub(super) fn add_waker(
        &mut self,
        waker: &Shared<Waker>,
        interest: u32,
    ) -> Result<libc::pollfd> {
        heap::push(&mut self.watchers, Watcher::Sleeper { waker: waker.clone(), interest })?;
        Ok(self.start_attending())
    }

    /// `polled` is what `add_waker` returned, after the poll.
    pub(super) fn remove_waker(&mut self, ours: &Waker, polled: &libc::pollfd) {
        let is_ours =
            |it: &Watcher| matches!(it, Watcher::Sleeper { waker, .. } if ptr::eq(&**waker, ours));
        if let Some(at) = self.watchers.iter().position(is_ours) {
            self.watchers.swap_remove(at);
        }
        self.stop_attending(polled);
    }

    /// Each repoll set that holds the socket, with its key there.
    pub(super) fn sets(&self) -> impl Iterator<Item = (&Set, u64)> {
        self.watchers.iter().filter_map(|watcher| match watcher {
            Watcher::Set { set, key } => Some((&**set, *key)),
            Watcher::Sleeper { .. } => None,
        })
    }

    pub(super) fn leave_sets(&mut self) {
        self.sets().for_each(|(set, key)| set.remove(key));
        self.watchers.retain(|watcher| matches!(watcher, Watcher::Sleeper { .. }));
    }
}
