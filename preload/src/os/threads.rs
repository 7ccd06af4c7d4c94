//! The threads that we and librdmacm start, which are not the program's.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use libc::{pthread_attr_t, pthread_t};

use super::process::{self, Signals};
use super::symbols::{ThreadBody, real};
use crate::slots::{CALLER, Caller};
use abi::{Errno, Result};
use sys::fork::PerProcess;
use sys::heap;
use sys::sync::Mutex;

/// How long a count waits for threads that have returned to leave the kernel's.
const DEPARTURE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Ours {
    running: usize,
    /// Those that have returned, and may still exist.
    leaving: Vec<libc::pid_t>,
}

/// Held while one starts, so that a count never sees half of that.
static OURS: PerProcess<Mutex<Ours>> = PerProcess::new();

/// The first use registers fork handlers, which is not safe under a lock that a fork takes.
pub fn prepare() -> Result<()> {
    OURS.lock().map(drop)
}

impl Ours {
    fn forget_departed(&mut self) {
        // SAFETY: there are no pointers, and signal 0 is not sent.
        self.leaving
            .retain(|&id| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) == 0 });
    }
}

unsafe extern "C" fn run(start: *mut c_void) -> *mut c_void {
    CALLER.set(Caller::Library);
    // SAFETY: `create` gave up this box, and its caller answers for the body.
    let (result, id) = unsafe {
        let (body, argument) = *Box::from_raw(start.cast::<(ThreadBody, *mut c_void)>());
        (body(argument), libc::gettid())
    };
    if let Ok(mut ours) = OURS.lock() {
        ours.running = ours.running.saturating_sub(1);
        ours.forget_departed();
        let _ = heap::push(&mut ours.leaving, id);
    }
    result
}

/// `pthread_create`, for a thread whose calls all pass straight through our exports.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    body: ThreadBody,
    argument: *mut c_void,
) -> c_int {
    let _blocked = Signals::all().block();
    let (Ok(mut ours), Ok(start)) = (OURS.lock(), heap::boxed((body, argument))) else {
        return libc::EAGAIN;
    };
    let start = Box::into_raw(start);
    // SAFETY: by the caller. Only a thread that starts takes the box.
    unsafe {
        let error = real::pthread_create(thread, attributes, Some(run), start.cast());
        if error == 0 {
            ours.running += 1;
        } else {
            drop(Box::from_raw(start));
        }
        error
    }
}

/// Starts a detached thread of ours, which takes no signal.
pub fn spawn(name: &CStr, body: extern "C" fn(*mut c_void) -> *mut c_void) -> Result<()> {
    let mut thread = 0;
    // SAFETY: the thread takes no argument, and is not detached until it is named.
    unsafe {
        match create(&mut thread, ptr::null(), body, ptr::null_mut()) {
            0 => libc::pthread_setname_np(thread, name.as_ptr()),
            error => return Err(Errno(error)),
        };
        libc::pthread_detach(thread);
    }
    Ok(())
}

/// How many the program has. A main thread that has left still counts.
pub fn of_program() -> Option<usize> {
    let (mut ours, began) = (OURS.lock().ok()?, Instant::now());
    ours.forget_departed();
    while !ours.leaving.is_empty() && began.elapsed() < DEPARTURE {
        std::thread::sleep(Duration::from_millis(1));
        ours.forget_departed();
    }
    process::status_figure("Threads:")?.checked_sub(ours.running)
}
