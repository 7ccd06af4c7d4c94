use std::sync::Arc;
use std::time::{Duration, Instant};

use loom::thread::spawn;

use crate::sync::Mutex;

#[test]
fn lock_until_outwaits_a_holder() {
    loom::model(|| {
        let count = Arc::new(Mutex::<u32>::default());
        let mut held = count.lock();
        let other = count.clone();
        let never = Instant::now() + Duration::from_secs(1 << 30);
        let waiter = spawn(move || other.lock_until(never).map(|count| *count));
        loom::thread::yield_now();
        *held += 1;
        drop(held);
        assert_eq!(waiter.join().unwrap(), Some(1));
    });
}

#[test]
fn lock_until_gives_up_on_its_own_thread() {
    loom::model(|| {
        let lock = Mutex::<()>::default();
        let held = lock.lock_until(Instant::now());
        assert!(held.is_some());
        assert!(lock.lock_until(Instant::now()).is_none());
    });
}
