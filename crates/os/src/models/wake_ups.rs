use std::sync::Arc;

use loom::model::Builder;
use loom::thread::spawn;

use crate::sync::{Condvar, Mutex, Notifier};
use crate::wake::WakeFlag;

/// With three threads, every order would take minutes.
fn bounded_model(model: fn()) {
    let mut builder = Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

#[derive(Default)]
struct Counter {
    count: Mutex<u32>,
    changed: Notifier,
}

impl Counter {
    fn increment(&self) {
        *self.count.lock() += 1;
        self.changed.notify();
    }

    fn wait_for(&self, wanted: u32) {
        loop {
            let count = self.count.lock();
            if *count == wanted {
                return;
            }
            let ticket = self.changed.listen();
            drop(count);
            self.changed.wait(ticket, None).unwrap();
        }
    }
}

#[test]
fn a_listener_misses_no_notification() {
    loom::model(|| {
        let counter = Arc::new(Counter::default());
        let other = counter.clone();
        spawn(move || {
            other.increment();
            other.increment();
        });
        counter.wait_for(2);
    });
}

#[test]
fn one_listener_does_not_hide_a_notification_from_another() {
    bounded_model(|| {
        let counter = Arc::new(Counter::default());
        let (first, second) = (counter.clone(), counter.clone());
        let early = spawn(move || {
            first.wait_for(1);
            first.increment();
        });
        // It listens again after the first notification, and is never satisfied by it.
        spawn(move || {
            second.increment();
            second.changed.listen();
        });
        counter.wait_for(2);
        early.join().unwrap();
    });
}

/// Some work under a lock, and a thread that sleeps on an eventfd until there is any.
#[derive(Default)]
struct Sleeper {
    has_work: Mutex<bool>,
    flag: WakeFlag,
    eventfd: (Mutex<u32>, Condvar),
}

impl Sleeper {
    fn give_work(&self) {
        let mut has_work = self.has_work.lock();
        *has_work = true;
        if self.flag.take() {
            *self.eventfd.0.lock() += 1;
            self.eventfd.1.notify_one();
        }
    }

    fn sleep(&self) {
        let mut writes = self.eventfd.0.lock();
        while *writes == 0 {
            writes = self.eventfd.1.wait(writes, None);
        }
    }
}

#[test]
fn a_poller_is_woken_once() {
    bounded_model(|| {
        let sleeper = Arc::new(Sleeper::default());
        let wakers = [sleeper.clone(), sleeper.clone()].map(|it| {
            spawn(move || {
                it.give_work();
                // Another socket's waker, which holds another lock.
                u32::from(it.flag.take())
            })
        });
        sleeper.flag.arm();
        let has_work = *sleeper.has_work.lock();
        if !has_work {
            sleeper.sleep();
        }
        sleeper.flag.disarm();
        let taken: u32 = wakers.map(|waker| waker.join().unwrap()).iter().sum();
        assert!(taken + *sleeper.eventfd.0.lock() <= 1);
    });
}

#[test]
fn a_reactor_that_never_waits_for_a_lock_is_woken() {
    loom::model(|| {
        let sleeper = Arc::new(Sleeper::default());
        let other = sleeper.clone();
        spawn(move || other.give_work());
        sleeper.flag.arm();
        if sleeper.has_work.try_lock().is_none_or(|has_work| *has_work) {
            sleeper.flag.disarm();
        }
        if sleeper.flag.is_armed() {
            sleeper.sleep();
        }
    });
}
