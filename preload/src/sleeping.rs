//! Calls into librdmacm that may sleep.
//!
//! `rpoll` and `repoll_wait` take no signal mask, and an annex cannot hold the set that holds it.
//! But both sleep in `ppoll`, which is ours, so the mask and the set are put in there.

use std::cell::Cell;
use std::ffi::c_int;

use libc::pollfd;

use crate::os::process::Signals;
use crate::slots::{CALLER, Caller};
use abi::{Errno, Result};
use sys::cancel;

#[derive(Clone, Copy, Default)]
pub struct Sleep {
    pub mask: Option<Signals>,
    /// An annex, and the program's set, which is polled in its place.
    pub stand_in: Option<(c_int, c_int)>,
    pub set: SetNews,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum SetNews {
    #[default]
    Unknown,
    Quiet,
    Ready,
    /// It is ready, and we ended the call with EINTR because librdmacm would have slept on.
    EndedCall,
}

thread_local! {
    static SLEEP: Cell<Option<Sleep>> = const { Cell::new(None) };
}

struct Restore(Caller);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CALLER.set(self.0);
    }
}

/// Runs a call on an rsocket, with signals and cancellation as the program left them.
#[inline]
pub fn on_rsocket<R>(call: impl FnOnce() -> R) -> R {
    cancel::owning(Restore(CALLER.replace(Caller::Rsocket)), |_| call())
}

/// Likewise, for a wait that is to sleep as `sleep` says.
#[inline]
pub fn waiting<R>(sleep: Sleep, call: impl FnOnce() -> R) -> (R, SetNews) {
    struct Outer(Option<Sleep>);

    impl Drop for Outer {
        fn drop(&mut self) {
            SLEEP.set(self.0);
        }
    }

    cancel::owning(Outer(SLEEP.replace(Some(sleep))), |_| {
        (on_rsocket(call), SLEEP.get().unwrap_or_default().set)
    })
}

/// librdmacm's `ppoll`, which `in_kernel` makes.
pub fn ppoll(
    entries: &mut [pollfd],
    in_kernel: impl FnOnce(&mut [pollfd], Option<&Signals>) -> Result<c_int>,
) -> Result<c_int> {
    let sleep = SLEEP.get().unwrap_or_default();
    let note = |set| SLEEP.set(Some(Sleep { set, ..sleep }));
    let place = sleep.stand_in.and_then(|(annex, set)| {
        Some((entries.iter().position(|entry| entry.fd == annex)?, annex, set))
    });
    let Some((index, annex, set)) = place else { return in_kernel(entries, sleep.mask.as_ref()) };
    if sleep.set == SetNews::Ready {
        note(SetNews::EndedCall);
        return Err(Errno::EINTR);
    }
    entries.get_mut(index).ok_or(Errno::EINVAL)?.fd = set;
    let result = in_kernel(entries, sleep.mask.as_ref());
    let entry = entries.get_mut(index).ok_or(Errno::EINVAL)?;
    entry.fd = annex;
    note(if entry.revents == 0 { SetNews::Quiet } else { SetNews::Ready });
    result
}
