//! The tasks that wait for one socket.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use os::sync::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// As a waker, it wakes the last task that called a `poll_` method, and every waiting `async fn`.
#[derive(Default)]
pub struct Waiters {
    /// Spares a busy socket the locks below while nobody waits.
    is_awaited: AtomicBool,
    /// Kept after a wake: that comes under the socket's lock, where no task may be dropped.
    poller: Mutex<Option<Waker>>,
    futures: Notify,
}

impl Waiters {
    /// Has the next wake reach `waker`, in place of the one that was given before.
    pub fn set_poller(&self, waker: &Waker) {
        let mut poller = self.poller.lock();
        let is_known = poller.as_ref().is_some_and(|known| known.will_wake(waker));
        let replaced = if is_known { None } else { poller.replace(waker.clone()) };
        drop(poller);
        drop(replaced);
        self.is_awaited.store(true, Ordering::SeqCst);
    }

    /// Completes at the first wake after this call, even one that comes before it is polled.
    pub fn next_wake(&self) -> Notified<'_> {
        let notified = self.futures.notified();
        self.is_awaited.store(true, Ordering::SeqCst);
        notified
    }

    fn wake_all(&self) {
        if self.is_awaited.swap(false, Ordering::SeqCst) {
            if let Some(poller) = &*self.poller.lock() {
                poller.wake_by_ref();
            }
            self.futures.notify_waiters();
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.wake_all();
    }
}

/// A waker for several groups of waiters.
pub struct All<const N: usize>(pub [Arc<Waiters>; N]);

impl<const N: usize> Wake for All<N> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        for waiters in &self.0 {
            waiters.wake_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::AtomicUsize;
    use std::task::Context;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn only_the_last_poller_is_woken_and_only_once() {
        let waiters = Waiters::default();
        let counts = [Arc::<Count>::default(), Arc::default()];
        for count in &counts {
            waiters.set_poller(&count.clone().into());
        }
        waiters.wake_all();
        waiters.wake_all();
        assert_eq!(counts.map(|count| count.0.load(Ordering::Relaxed)), [0, 1]);
    }

    #[test]
    fn every_future_sees_a_wake_that_came_before_its_first_poll() {
        let groups = [Arc::<Waiters>::default(), Arc::default()];
        let earlier = [groups[0].next_wake(), groups[0].next_wake(), groups[1].next_wake()];
        Waker::from(Arc::new(All(groups.clone()))).wake();
        let mut context = Context::from_waker(Waker::noop());
        for future in earlier {
            assert!(pin!(future).poll(&mut context).is_ready());
        }
        assert!(pin!(groups[0].next_wake()).poll(&mut context).is_pending());
    }
}
