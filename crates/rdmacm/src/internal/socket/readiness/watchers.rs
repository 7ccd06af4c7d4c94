//! Who is told when a socket's poll events change.

use std::ptr;
use std::task::Waker;

use abi::Result;
use os::heap::Shared;
use os::sync::Notifier;

use super::epoll_set::EpollSet;
use super::events::Events;
use super::waker::ThreadWaker;

/// The futexes on which blocked calls sleep. They are outside the socket's lock.
#[derive(Default)]
pub struct WaitQueues {
    pub readers: Notifier,
    pub writers: Notifier,
}

/// How a waiter that is not on a futex is woken.
pub enum Wake {
    Thread(Shared<ThreadWaker>),
    Task(Waker),
}

#[derive(Clone, Copy, PartialEq)]
pub struct WaiterId(u64);

struct Waiter {
    id: WaiterId,
    wake: Wake,
    interest: Events,
}

/// A set, and the socket's key there.
type Membership<S> = (Shared<EpollSet<S>>, u64);

/// `S` is the socket, which an epoll set holds on to.
pub struct Watchers<S> {
    /// Most sockets are in one set at most, which then takes no allocation.
    first_set: Option<Membership<S>>,
    other_sets: Vec<Membership<S>>,
    waiters: Vec<Waiter>,
    /// The poll events that the watchers know of.
    published: Events,
    /// Events whose waiters should look again, even if the poll events are unchanged.
    pending: Events,
    next_waiter: u64,
}

impl<S> Default for Watchers<S> {
    fn default() -> Self {
        let none = Events::empty();
        let (other_sets, waiters) = (Vec::new(), Vec::new());
        Self {
            first_set: None,
            other_sets,
            waiters,
            published: none,
            pending: none,
            next_waiter: 0,
        }
    }
}

impl<S> Watchers<S> {
    /// Makes the next [`Self::publish`] wake every waiter.
    pub fn wake_all(&mut self) {
        self.pending |= Events::WAKE_ALL;
    }

    /// If not, publishing can wait until somebody is about to watch.
    #[inline]
    pub fn has_any(&self, queues: &WaitQueues) -> bool {
        self.first_set.is_some()
            || !self.waiters.is_empty()
            || queues.readers.has_listener()
            || queues.writers.has_listener()
    }

    /// `events` hold now, and the waiters for `pending` should look again in any case.
    #[inline]
    pub fn publish(&mut self, events: Events, pending: Events, queues: &WaitQueues) {
        let pending = pending | std::mem::take(&mut self.pending);
        if !pending.is_empty() || events != self.published {
            self.notify(events, pending, queues);
        }
    }

    fn notify(&mut self, events: Events, pending: Events, queues: &WaitQueues) {
        let before = std::mem::replace(&mut self.published, events);
        // New data is an edge even if there was some already.
        let edges = (events - before) | (events & pending & Events::IN);
        let woken = pending | edges;
        if woken.concern(Events::IN) {
            queues.readers.notify();
        }
        if woken.concern(Events::OUT) {
            queues.writers.notify();
        }
        if !edges.is_empty() || events != before {
            self.sets().for_each(|(set, key)| set.update(key, events, edges));
        }
        for waiter in self.waiters.iter().filter(|waiter| woken.concern(waiter.interest)) {
            match &waiter.wake {
                Wake::Thread(waker) => waker.wake(),
                Wake::Task(waker) => waker.wake_by_ref(),
            }
        }
    }

    /// Publish first, or it is woken by what it has already seen.
    pub fn add_waiter(&mut self, wake: Wake, interest: Events) -> Result<WaiterId> {
        let id = WaiterId(self.next_waiter);
        self.next_waiter += 1;
        self.waiters.try_reserve(1)?;
        self.waiters.push(Waiter { id, wake, interest });
        Ok(id)
    }

    /// Dropping a task's waker can run any code, so the caller does it after the socket's lock.
    pub fn remove_waiter(&mut self, id: WaiterId) -> Option<Wake> {
        let at = self.waiters.iter().position(|waiter| waiter.id == id)?;
        Some(self.waiters.swap_remove(at).wake)
    }

    /// Each epoll set that holds the socket, with its key there.
    #[inline]
    pub fn sets(&self) -> impl Iterator<Item = (&EpollSet<S>, u64)> {
        self.first_set.iter().chain(&self.other_sets).map(|(set, key)| (&**set, *key))
    }

    pub fn key_in(&self, set: &EpollSet<S>) -> Option<u64> {
        self.sets().find(|&(holder, _)| ptr::eq(holder, set)).map(|(_, key)| key)
    }

    /// Adds `socket`, whose watchers these are, to `set`. Publish first. Returns its key there.
    #[inline]
    pub fn join_set(
        &mut self,
        set: &Shared<EpollSet<S>>,
        socket: Shared<S>,
        interest: Events,
        data: u64,
    ) -> Result<u64> {
        self.other_sets.try_reserve(self.first_set.iter().len())?;
        let key = set.add(socket, interest, data, self.published)?;
        self.other_sets.extend(self.first_set.replace((set.clone(), key)));
        Ok(key)
    }

    /// For a set that no longer has the socket among its members.
    pub fn forget_set(&mut self, gone: &EpollSet<S>) {
        self.other_sets.retain(|(set, _)| !ptr::eq(&**set, gone));
        if self.first_set.take_if(|(set, _)| ptr::eq(&**set, gone)).is_some() {
            self.first_set = self.other_sets.pop();
        }
    }

    pub fn leave_sets(&mut self) {
        for (set, key) in self.first_set.take().into_iter().chain(self.other_sets.drain(..)) {
            set.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const IN: Events = Events::IN;
    const OUT: Events = Events::OUT;
    const NONE: Events = Events::empty();

    #[derive(Default)]
    struct Counter(AtomicUsize);

    impl std::task::Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_reader_is_woken_by_edges_and_pending_events_until_it_leaves() {
        let (mut watchers, queues) = (Watchers::<()>::default(), WaitQueues::default());
        let counter = Arc::new(Counter::default());
        let id = watchers.add_waiter(Wake::Task(counter.clone().into()), IN).unwrap();
        let woken = |watchers: &mut Watchers<()>, events, pending| {
            watchers.publish(events, pending, &queues);
            counter.0.swap(0, Ordering::Relaxed)
        };
        assert_eq!(woken(&mut watchers, OUT, OUT), 0);
        assert_eq!(woken(&mut watchers, IN, NONE), 1);
        assert_eq!(woken(&mut watchers, IN, NONE), 0);
        assert_eq!(woken(&mut watchers, NONE, NONE), 0);
        assert_eq!(woken(&mut watchers, NONE, IN), 1);
        assert_eq!(woken(&mut watchers, Events::ERROR, NONE), 1);
        watchers.wake_all();
        assert_eq!(woken(&mut watchers, NONE, NONE), 1);
        assert!(watchers.remove_waiter(id).is_some());
        assert_eq!(woken(&mut watchers, IN, IN), 0);
    }

    #[test]
    fn more_data_is_an_edge_for_a_set_but_more_room_is_not() {
        let (mut watchers, queues) = (Watchers::default(), WaitQueues::default());
        let set = Shared::new(EpollSet::open().unwrap().0).unwrap();
        watchers.join_set(&set, Shared::new(()).unwrap(), IN | OUT | Events::EDGE, 0).unwrap();
        let mut reported = |pending| {
            watchers.publish(IN | OUT, pending, &queues);
            set.collect(&mut [libc::epoll_event { events: 0, u64: 0 }], false).unwrap()
        };
        assert_eq!(reported(NONE), 1);
        assert_eq!(reported(OUT), 0);
        assert_eq!(reported(Events::WAKE_ALL), 0);
        assert_eq!(reported(IN), 1);
    }
}
