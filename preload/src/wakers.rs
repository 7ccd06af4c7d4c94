//! Waking a thread that sleeps in `ppoll`, by an eventfd that it borrows for that sleep.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::hidden;
use crate::sys::fd;
use crate::sys::lock::InChild;

static DESCRIPTORS: [AtomicI32; 64] = [const { AtomicI32::new(-1) }; 64];
// Each has a bit for each descriptor.
static BORROWED: AtomicU64 = AtomicU64::new(0);
static ARMED: AtomicU64 = AtomicU64::new(0);

pub struct Waker {
    bit: u64,
    fd: c_int,
}

impl Waker {
    /// `None` if all are out, or no descriptor can be had.
    #[inline]
    pub fn borrow() -> Option<Self> {
        let take_lowest = |bits: u64| Some(bits | bits.checked_add(1)?);
        let index = BORROWED.fetch_update(SeqCst, SeqCst, take_lowest).ok()?.trailing_ones();
        let mut waker = Self { bit: 1 << index, fd: -1 };
        let place = DESCRIPTORS.get(index as usize)?;
        if place.load(SeqCst) < 0 {
            place.store(hidden::adopt(fd::open_event().ok()?), SeqCst);
        }
        waker.fd = place.load(SeqCst);
        Some(waker)
    }

    #[inline]
    pub fn fd(&self) -> c_int {
        self.fd
    }

    /// Due before the condition is tested.
    #[inline]
    pub fn arm(&self) {
        ARMED.fetch_or(self.bit, SeqCst);
    }

    #[inline]
    pub fn disarm(&self, was_readable: bool) {
        ARMED.fetch_and(!self.bit, SeqCst);
        if was_readable {
            fd::clear_event(self.fd);
        }
    }
}

impl Drop for Waker {
    #[inline]
    fn drop(&mut self) {
        self.disarm(false);
        BORROWED.fetch_and(!self.bit, SeqCst);
    }
}

/// The wakers of those who wait for one thing. One that has left may be woken in vain.
#[derive(Default)]
pub struct Wakers(AtomicU64);

impl Wakers {
    #[inline]
    pub fn add(&self, waker: &Waker) {
        self.0.fetch_or(waker.bit, SeqCst);
    }

    #[inline]
    pub fn wake(&self) {
        let bits = self.0.swap(0, SeqCst);
        let mut armed = if bits == 0 { 0 } else { ARMED.fetch_and(!bits, SeqCst) & bits };
        while let Some(place) = DESCRIPTORS.get(armed.trailing_zeros() as usize) {
            fd::set_event(place.load(SeqCst));
            armed &= armed - 1;
        }
    }
}

pub fn close_unused() {
    let borrowed = BORROWED.swap(!0, SeqCst);
    for (index, place) in DESCRIPTORS.iter().enumerate() {
        if borrowed >> index & 1 == 0
            && let fd @ 0.. = place.swap(-1, SeqCst)
        {
            hidden::close(fd);
        }
    }
    BORROWED.fetch_and(borrowed, SeqCst);
}

pub fn forget_parents(_: &InChild) {
    DESCRIPTORS.iter().for_each(|place| place.store(-1, SeqCst));
    BORROWED.store(0, SeqCst);
    ARMED.store(0, SeqCst);
}
