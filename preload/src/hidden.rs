//! The descriptors that we open in the program's table. They take the highest numbers, so that the
//! program gets those that it expects, and it cannot close them.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::cancel;
use os::sync::Notifier;

use crate::sys::fd;
use crate::sys::lock::InChild;
use crate::sys::slab::Array;

/// A higher number would only make the kernel's table large.
const CEILING: c_int = 4096;
/// Beyond the ceiling, the search for ours ends here.
const SPREAD: c_int = 1 << 20;
const STEP: c_int = 8;
/// How long a call that opens a descriptor waits for the worker to let go of the low numbers.
const OPENING_TIMEOUT: Duration = Duration::from_millis(500);

static MARKS: Array<AtomicU32> = Array::new();
static END: AtomicU32 = AtomicU32::new(0);
static IS_OPENING: AtomicBool = AtomicBool::new(false);
static OPENED: Notifier = Notifier::new();

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

#[inline]
fn mark(fd: c_int) -> Option<&'static AtomicU32> {
    MARKS.get(fd.try_into().ok()?)
}

#[inline]
pub fn has(fd: c_int) -> bool {
    mark(fd).is_some_and(|mark| mark.load(Relaxed) != 0)
}

pub fn all() -> impl Iterator<Item = c_int> {
    (0..END.load(Relaxed).cast_signed()).filter(|&fd| has(fd))
}

/// Another descriptor for what `fd` refers to.
pub fn duplicate(fd: c_int) -> Result<c_int> {
    let mut floor = c_int::try_from(os::fd::limit()).unwrap_or(c_int::MAX).min(CEILING);
    loop {
        floor = (floor - STEP).max(3);
        match fd::fcntl(fd, libc::F_DUPFD_CLOEXEC, floor) {
            Err(Errno::EMFILE) if floor > 3 => {}
            Ok(copy)
                if let Some(mark) = MARKS.get_or_map(copy as usize).filter(|_| copy < SPREAD) =>
            {
                mark.store(1, SeqCst);
                END.fetch_max(copy as u32 + 1, Relaxed);
                return Ok(copy);
            }
            Ok(copy) => {
                fd::close(copy);
                return Err(Errno::ENOMEM);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Takes a descriptor that we have just opened, and returns its new number.
pub fn adopt(fd: c_int) -> c_int {
    if has(fd) {
        return fd;
    }
    match duplicate(fd) {
        Ok(copy) => {
            fd::close(fd);
            copy
        }
        Err(_) => {
            MARKS.get_or_map(fd as usize).inspect(|mark| mark.store(1, SeqCst));
            END.fetch_max(fd as u32 + 1, Relaxed);
            fd
        }
    }
}

fn forget(fd: c_int) {
    mark(fd).inspect(|mark| mark.store(0, SeqCst));
}

pub fn close(fd: c_int) {
    forget(fd);
    fd::close(fd);
}

/// From now on, libibverbs closes some of ours on this thread.
pub fn become_worker() {
    IS_WORKER.set(true);
}

/// For a close on one of our threads.
pub fn note_close(fd: c_int) {
    if IS_WORKER.get() {
        forget(fd);
    }
}

/// Runs the worker's calls that take low numbers for a moment, such as opening a device.
pub fn opening<R>(calls: impl FnOnce() -> R) -> R {
    IS_OPENING.store(true, SeqCst);
    let result = calls();
    IS_OPENING.store(false, SeqCst);
    OPENED.notify();
    result
}

/// Due before the program opens a descriptor.
#[inline]
pub fn await_numbers() {
    if IS_OPENING.load(Relaxed) && !os::thread::is_library() {
        let deadline = Instant::now() + OPENING_TIMEOUT;
        Errno::preserving(|| {
            while let ticket = OPENED.listen()
                && IS_OPENING.load(SeqCst)
                && cancel::never(|| OPENED.wait(ticket, Some(deadline))) != Err(Errno::ETIMEDOUT)
            {
            }
        });
    }
}

/// The child's copies would keep the parent's ids and devices alive.
pub fn close_inherited(_: &InChild) {
    IS_OPENING.store(false, SeqCst);
    all().for_each(close);
}
