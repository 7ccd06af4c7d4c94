//! The containers that are built from unsafe code. `make miri` runs these under Miri.

#![cfg(test)]
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io::{IoSlice, IoSliceMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{ptr, thread};

use abi::Errno;
use rdmacm_os::buffers::{ReceiveBuffers, SendBuffers};
use rdmacm_os::cancel;
use rdmacm_os::heap::{self, Shared};
use rdmacm_os::job::delegate;
use rdmacm_os::pages::Pages;
use rdmacm_os::sync::Mutex;
use rdmacm_os::table::Table;

/// Miri has none of these calls, and cancels no thread.
#[cfg(miri)]
mod cancellation {
    use std::ffi::{c_int, c_void};

    #[unsafe(no_mangle)]
    extern "C" fn _pthread_cleanup_push(
        _buffer: *mut c_void,
        _routine: unsafe extern "C" fn(*mut c_void),
        _argument: *mut c_void,
    ) {
    }

    #[unsafe(no_mangle)]
    extern "C" fn _pthread_cleanup_pop(_buffer: *mut c_void, _execute: c_int) {}
}

fn panics<R>(body: impl FnOnce() -> R) -> bool {
    catch_unwind(AssertUnwindSafe(body)).is_err()
}

#[test]
fn a_box_is_aligned_and_owns_its_value() {
    #[repr(align(256))]
    struct Aligned(Rc<u8>);

    let value = Rc::new(7);
    let boxed = heap::boxed(Aligned(value.clone())).unwrap();
    assert_eq!((*boxed.0, (&raw const *boxed).addr() % 256), (7, 0));
    drop(boxed);
    assert_eq!(Rc::strong_count(&value), 1);
}

#[test]
fn shared_drops_its_value_with_the_last_owner() {
    let value = Arc::new(7);
    let shared = Shared::new(value.clone()).unwrap();
    let other = shared.clone();
    assert!(Shared::ptr_eq(&shared, &other) && !shared.is_only_owner());
    assert_eq!(thread::spawn(move || **other).join().unwrap(), 7);
    assert!(shared.is_only_owner());
    assert_eq!(Arc::strong_count(&value), 2);
    drop(shared);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn a_table_agrees_with_the_standard_map() {
    let (mut table, mut model) = (Table::default(), HashMap::new());
    for step in 0..if cfg!(miri) { 300 } else { 20_000_u64 } {
        let key = step * step % 4099 * 16;
        assert_eq!(table.get(key), model.get(&key));
        assert_eq!(table.get_mut(key), model.get_mut(&key));
        if step % 3 == 0 {
            assert_eq!(table.remove(key), model.remove(&key));
        } else {
            assert_eq!(table.insert(key, step), Ok(model.insert(key, step)));
        }
    }
    assert_eq!(table.count(), model.len());
    assert_eq!(table.values().sum::<u64>(), model.values().sum());
}

#[test]
fn a_cursor_gathers_across_empty_buffers() {
    let slices = ["ab", "", "cde", "f"].map(|text| IoSlice::new(text.as_bytes()));
    let mut cursor = SendBuffers::from_slices(&slices).unwrap();
    let mut bytes = [0; 3];
    assert_eq!((cursor.skip(1), cursor.read(&mut bytes), &bytes), (1, 3, b"bcd"));
    assert_eq!((cursor.read(&mut bytes), &bytes, cursor.remaining()), (2, b"efd", 0));
}

#[test]
fn a_cursor_scatters_no_more_than_fits() {
    let (mut first, mut second) = ([0; 2], [0; 3]);
    let mut slices = [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)];
    let mut cursor = ReceiveBuffers::from_slices(&mut slices).unwrap();
    assert_eq!([cursor.write(b"abc"), cursor.write(b"defg"), cursor.write(b"h")], [3, 2, 0]);
    assert_eq!((&first, &second), (b"ab", b"cde"));
}

#[test]
fn a_cursor_never_follows_null() {
    let vectors = [libc::iovec { iov_base: ptr::null_mut(), iov_len: 4 }];
    // SAFETY: the buffer is null.
    let mut cursor = unsafe { ReceiveBuffers::new(&vectors) }.unwrap();
    assert_eq!(cursor.write(b"a"), 1);
    assert_eq!(cursor.check(), Err(Errno::EFAULT));
    assert_eq!(cursor.write(b"bcde"), 3);
}

#[test]
fn a_cursor_refuses_a_total_that_overflows() {
    let vectors = [libc::iovec { iov_base: ptr::null_mut(), iov_len: usize::MAX / 2 }; 2];
    // SAFETY: the buffers are null.
    assert_eq!(unsafe { SendBuffers::new(&vectors) }.err(), Some(Errno::EINVAL));
}

#[test]
fn pages_are_copied_up_to_their_end() {
    let pages = Pages::zeroed(4096).unwrap();
    pages.write(4090, b"ab");
    assert_eq!(pages.copy_in(4092, 4, &mut SendBuffers::from_slice(b"cdefgh")), 4);
    let mut bytes = [9; 8];
    assert_eq!(pages.copy_out(4089, 7, &mut ReceiveBuffers::from_slice(&mut bytes)), 7);
    assert_eq!(&bytes, b"\0abcdef\x09");
    assert_eq!(pages.load::<u32>(4091), u32::from_ne_bytes(*b"bcde"));
}

#[test]
fn pages_are_not_touched_beyond_their_end() {
    let pages = Pages::zeroed(4096).unwrap();
    for offset in [4095, usize::MAX] {
        assert_eq!(panics(|| pages.write(offset, b"ab")), cfg!(debug_assertions));
    }
    assert_eq!(pages.load::<u8>(4095), 0);
}

#[test]
fn owning_drops_once_on_a_return_and_on_a_panic() {
    let value = Rc::new(7);
    assert_eq!(cancel::owning(value.clone(), |lent| Rc::strong_count(lent)), 2);
    assert!(panics(|| cancel::owning(value.clone(), |_| panic!())));
    assert_eq!(Rc::strong_count(&value), 1);
}

#[test]
fn a_lock_outlives_a_panic_of_its_holder() {
    let lock = Mutex::new(7);
    assert!(panics(|| {
        let _held = lock.lock();
        panic!()
    }));
    assert_eq!(lock.try_lock().as_deref(), Some(&7));
    assert_eq!(lock.lock_until(Instant::now()).as_deref(), Some(&7));
}

#[test]
fn delegate_lends_its_frame_even_if_submitting_panics() {
    let (mut count, mut worker) = (0, None);
    let increment = || {
        count += 1;
        Ok(())
    };
    assert!(panics(|| delegate(increment, |job| {
        worker = Some(thread::spawn(job));
        panic!()
    })));
    assert_eq!(count, 1);
    worker.unwrap().join().unwrap();
}

#[test]
fn delegate_fails_if_its_job_panics() {
    let mut worker = None;
    let submit = |job| {
        worker = Some(thread::spawn(job));
        Ok(())
    };
    assert_eq!(delegate::<()>(|| panic!(), submit), Err(Errno::ENOMEM));
    assert!(worker.unwrap().join().is_err());
}

#[test]
fn a_slab_reuses_slots_and_not_keys() {
    let mut slab = rdmacm_os::slab::Slab::default();
    let [first, second] = ["first", "second"].map(|value| slab.insert(value).unwrap());
    for _ in 0..2 {
        slab.remove(first);
    }
    let [third, fourth] = ["third", "fourth"].map(|value| slab.insert(value).unwrap());
    assert_eq!(
        [first, second, third].map(|key| slab.get(key)),
        [None, Some(&"second"), Some(&"third")]
    );
    assert_eq!((slab.count(), slab.get_mut(fourth)), (3, Some(&mut "fourth")));
    assert_eq!(Vec::from_iter(slab.values().copied()), ["third", "second", "fourth"]);
}
