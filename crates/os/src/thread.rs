//! Threads and signals.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr;

use super::heap::{self, Shared};
use super::sync::{Condvar, Mutex};
use abi::{Errno, Result};

/// Work for another thread.
pub type Job = Box<dyn FnOnce() + Send>;

/// Starts a thread that takes none of the program's signals and is never joined.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> Result<()> {
    extern "C" fn start<F: FnOnce()>(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box, and the name is a C string.
        let body = unsafe {
            let (name, body) = *Box::from_raw(argument.cast::<(&CStr, F)>());
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            body
        };
        body();
        ptr::null_mut()
    }

    let argument = Box::into_raw(heap::boxed((name, body))?);
    // SAFETY: each value is filled before it is read, and this thread's mask is put back.
    unsafe {
        let (mut all, mut before, mut thread) = (zeroed(), zeroed(), MaybeUninit::uninit());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let code =
            libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start::<F>, argument.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        if code != 0 {
            drop(Box::from_raw(argument));
            // A socket call's EAGAIN would mean something else.
            return Err(Errno::ENOMEM);
        }
        libc::pthread_detach(thread.assume_init());
    }
    Ok(())
}

/// Gives `call` to `submit` as a job, and waits until that has been run or dropped.
pub fn delegate<R: Send>(
    call: impl FnOnce() -> Result<R> + Send,
    submit: impl FnOnce(Job) -> Result<()>,
) -> Result<R> {
    struct Done(Shared<(Mutex<bool>, Condvar)>);

    impl Drop for Done {
        fn drop(&mut self) {
            *self.0.0.lock() = true;
            self.0.1.notify_one();
        }
    }

    /// Keeps the frame until the job is gone, even if `submit` panics.
    struct Awaited(Shared<(Mutex<bool>, Condvar)>);

    impl Drop for Awaited {
        fn drop(&mut self) {
            let mut is_done = self.0.0.lock();
            while !*is_done {
                is_done = self.0.1.wait(is_done, None);
            }
        }
    }

    let (mut call, mut result) = (Some(call), None);
    let (call_place, result_place) = (&mut call, &mut result);
    let awaited = Awaited(Shared::new((Mutex::new(false), Condvar::default()))?);
    let done = Done(awaited.0.clone());
    let job: Box<dyn FnOnce() + Send + '_> = heap::boxed(move || {
        *result_place = call_place.take().map(|call| call());
        drop(done);
    })?;
    // SAFETY: the job borrows only this frame, which stays until the job is done with it.
    let submitted =
        submit(unsafe { std::mem::transmute::<Box<dyn FnOnce() + Send + '_>, Job>(job) });
    drop(awaited);
    submitted.and(result.unwrap_or(Err(Errno::ENOMEM)))
}

pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(hook) };
}

/// What `exit` does to stdio's streams as its last step. They can still be used afterwards.
pub fn flush_streams() {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    // SAFETY: there are no pointers.
    unsafe { fcloseall() };
}

/// For a destructor. `hook` runs once every other destructor has.
pub fn after_destructors(hook: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the library is never unloaded. Unlike `atexit`, this is not tied to its destructor.
    if unsafe { on_exit(hook, ptr::null_mut()) } != 0 {
        hook(0, ptr::null_mut());
    }
}

/// Whether another thread can make progress while this one spins.
pub fn has_other_cpus() -> bool {
    // SAFETY: the size is the set's.
    unsafe {
        let mut cpus = zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cpus) != 0
            || libc::CPU_COUNT(&cpus) > 1
    }
}

/// Hold no lock: the handler runs before this returns.
pub fn raise_sigpipe() {
    // SAFETY: there are no pointers.
    unsafe { libc::raise(libc::SIGPIPE) };
}

/// Whether every handler that can have interrupted this thread has `SA_RESTART`.
pub fn handlers_restart() -> bool {
    const FAULTS: [i32; 7] = [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGTRAP,
        libc::SIGSYS,
        libc::SIGABRT,
    ];
    // SAFETY: these calls only read the settings, into zeroed values.
    unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal)).all(|signal| {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let is_handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
            // A one-shot handler has removed itself by now.
            let may_have_run = is_handled || action.sa_flags & libc::SA_RESETHAND != 0;
            !may_have_run
                || action.sa_flags & libc::SA_RESTART != 0
                || libc::sigismember(&blocked, signal) == 1
        })
    }
}
