use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use loom::thread::spawn;

use super::Unguarded;
use crate::fork::PerProcess;
use crate::heap::Shared;
use crate::job::delegate;
use abi::Errno;

/// Its drop writes to it, and is counted.
struct Value(Unguarded, Arc<AtomicUsize>);

impl Drop for Value {
    fn drop(&mut self) {
        self.0.replace(0);
        self.1.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn shared_is_dropped_once_after_every_use() {
    loom::model(|| {
        let drops = Arc::default();
        let shared = Shared::new(Value(Unguarded::new(7), Arc::clone(&drops))).unwrap();
        let readers = [shared.clone(), shared].map(|it| spawn(move || it.clone().0.get()));
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [7, 7]);
        assert_eq!(drops.load(Ordering::Relaxed), 1);
    });
}

#[test]
fn the_only_owner_comes_after_the_others() {
    loom::model(|| {
        let shared = Shared::new(Unguarded::new(0)).unwrap();
        let other = shared.clone();
        let writer = spawn(move || other.replace(7));
        if shared.is_only_owner() {
            assert_eq!(shared.get(), 7);
        }
        writer.join().unwrap();
    });
}

#[test]
fn racing_threads_get_the_same_whole_value() {
    loom::model(|| {
        let (made, drops) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let global = Arc::new(PerProcess::<Value>::new());
        assert!(global.existing().is_none());
        let racers = [1, 2].map(|number| {
            let (global, made, drops) = (global.clone(), made.clone(), drops.clone());
            spawn(move || {
                let make = || {
                    made.fetch_add(1, Ordering::Relaxed);
                    Ok(Value(Unguarded::new(number), drops.clone()))
                };
                global.get_or_make(make).unwrap().0.get()
            })
        });
        let [first, second] = racers.map(|racer| racer.join().unwrap());
        assert_eq!(first, second);
        assert_eq!(made.load(Ordering::Relaxed), drops.load(Ordering::Relaxed) + 1);
    });
}

#[test]
fn delegate_returns_after_its_job_has_run() {
    loom::model(|| {
        let local = Unguarded::new(1);
        let result = delegate(
            || Ok(local.replace(2)),
            |job| {
                spawn(job);
                Ok(())
            },
        );
        assert_eq!((result, local.get()), (Ok(1), 2));
    });
}

#[test]
fn delegate_returns_when_its_job_is_dropped() {
    loom::model(|| {
        let discard = |job| {
            spawn(move || drop(job));
            Ok(())
        };
        assert_eq!(delegate(|| Ok(()), discard), Err(Errno::ENOMEM));
    });
}
