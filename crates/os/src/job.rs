//! Work that is handed to another thread.

use std::mem::transmute;

use super::heap::{self, Shared};
use super::sync::{Condvar, Mutex};
use abi::{Errno, Result};

pub type Job = Box<dyn FnOnce() + Send>;

/// Gives `call` to `submit` as a job, and waits until that has been run or dropped.
/// A job that is dropped unfinished gives ENOMEM.
pub fn delegate<R: Send>(
    call: impl FnOnce() -> Result<R> + Send,
    submit: impl FnOnce(Job) -> Result<()>,
) -> Result<R> {
    let mut call = Some(call);
    let mut result = None;
    let mut run = || result = call.take().map(|call| call());

    let latch = Shared::new(Latch::default())?;
    let wait = WaitOnDrop(latch.clone());
    let loan = Loan { run: &raw mut run, latch };
    let job: Box<dyn FnOnce() + Send + '_> = heap::boxed(move || loan.run())?;
    // SAFETY: the job borrows only this frame, which `wait` keeps until the loan is dropped.
    let submitted = submit(unsafe { transmute::<Box<dyn FnOnce() + Send + '_>, Job>(job) });
    drop(wait);
    submitted.and(result.unwrap_or(Err(Errno::ENOMEM)))
}

#[derive(Default)]
struct Latch {
    is_open: Mutex<bool>,
    opened: Condvar,
}

/// Waits for the latch, even during a panic.
struct WaitOnDrop(Shared<Latch>);

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        let mut is_open = self.0.is_open.lock();
        while !*is_open {
            is_open = self.0.opened.wait(is_open, None);
        }
    }
}

/// A closure in the waiting thread's frame. Dropping this opens the latch.
struct Loan<F> {
    /// A reference would have to stay valid until the job returns, which is after the drop.
    run: *mut F,
    latch: Shared<Latch>,
}

// SAFETY: it stands for a `&mut F`.
unsafe impl<F: Send> Send for Loan<F> {}

impl<F: FnMut()> Loan<F> {
    fn run(self) {
        // SAFETY: the closure's owner is waiting for the latch.
        unsafe { (*self.run)() }
    }
}

impl<F> Drop for Loan<F> {
    fn drop(&mut self) {
        *self.latch.is_open.lock() = true;
        self.latch.opened.notify_one();
    }
}
