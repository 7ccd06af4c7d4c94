//! Waiting on an epoll set that has, or may come to have, RDMA members.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libc::epoll_event;

use crate::os::process::Signals;
use crate::os::socket::{Kernel, Rdma};
use crate::os::{events, quietly};
use crate::sets::parse_token;
use crate::sleeping::{self, SetNews, Sleep};
use crate::slots::{self, Role};
use abi::{Errno, Result};

/// The set's annex, if that has a member.
#[inline]
pub fn busy_annex(set: c_int) -> Option<c_int> {
    let Role::Set(annex) = slots::role(set) else { return None };
    (slots::slot(annex)?.users.load(Relaxed) > 0).then_some(annex)
}

/// Waits in the annex, so that a busy connection wakes this thread with no other in between.
pub fn wait(
    (set, annex): (c_int, c_int),
    ready: &mut [epoll_event],
    timeout: Option<Duration>,
    mask: Option<Signals>,
) -> Result<usize> {
    let kernel_goes_first = &slots::slot(annex).ok_or(Errno::EBADF)?.kernel_goes_first;
    let timer = Timer::start(timeout);
    let mut left = timeout;
    loop {
        let is_first = kernel_goes_first.load(Relaxed);
        let mut from_kernel = if is_first { ask_kernel(set, annex, ready)? } else { 0 };
        let (mut count, mut news) = (from_kernel, SetNews::Quiet);
        if let Some(room @ [_, ..]) = ready.get_mut(count..) {
            let timeout = if count > 0 { 0 } else { events::milliseconds(left) };
            let sleep = Sleep { mask, stand_in: Some((annex, set)), set: SetNews::Unknown };
            let result;
            (result, news) = sleeping::waiting(sleep, || events::wait(Rdma(annex), room, timeout));
            count +=
                if news == SetNews::EndedCall || count > 0 { result.unwrap_or(0) } else { result? };
        }
        let is_known = news == SetNews::Quiet || (news == SetNews::Unknown && is_first);
        if !is_known && let Some(room @ [_, ..]) = ready.get_mut(count..) {
            from_kernel = ask_kernel(set, annex, room)?;
            count += from_kernel;
        }
        // Whichever kind has filled the list goes last, so that neither starves the other.
        let is_full = count == ready.len();
        kernel_goes_first.store(if is_full { !is_first } else { from_kernel > 0 }, Relaxed);
        if count > 0 {
            return Ok(count);
        }
        left = timer.left();
        if left == Some(Duration::ZERO) {
            return Ok(0);
        }
    }
}

/// The members that are ready, other than `annex`.
fn ask_kernel(set: c_int, annex: c_int, ready: &mut [epoll_event]) -> Result<usize> {
    let mut count = 0;
    // If the annex takes the only place, it goes to the back of the kernel's queue.
    for _ in 0..if ready.len() == 1 { 2 } else { 1 } {
        if count == 0 {
            let reported = events::wait(Kernel(set), ready, 0)?;
            count = expand(set, ready, reported, Some(annex));
        }
    }
    Ok(count)
}

/// Replaces annexes among the first `count` events by what they hold, and returns the new count.
#[inline]
pub fn expand(
    set: c_int,
    ready: &mut [epoll_event],
    mut count: usize,
    dropped: Option<c_int>,
) -> usize {
    for index in (0..count).rev() {
        let Some((process, annex)) = ready.get(index).and_then(|it| parse_token(it.u64)) else {
            continue;
        };
        let is_ours = process == slots::owner() && slots::get(annex) == Role::Hidden;
        if !is_ours && !slots::get(set).is_tracked() {
            continue;
        }
        count -= 1;
        ready.swap(index, count);
        if is_ours && dropped != Some(annex) {
            let room = ready.get_mut(count..).unwrap_or_default();
            let harvest = || sleeping::on_rsocket(|| events::wait(Rdma(annex), room, 0));
            count += quietly(harvest).unwrap_or(0);
        } else if !is_ours && count == 0 {
            // The annex of another process that shares the set stays ready until that one looks.
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    count
}

/// What is left of a wait, for when it must be repeated.
pub struct Timer {
    timeout: Option<Duration>,
    began: Option<Instant>,
}

impl Timer {
    #[inline]
    pub fn start(timeout: Option<Duration>) -> Self {
        let runs = slots::in_use() && timeout.is_some_and(|timeout| !timeout.is_zero());
        Self { timeout, began: runs.then(Instant::now) }
    }

    pub fn left(&self) -> Option<Duration> {
        Some(self.timeout?.saturating_sub(self.began.map_or(Duration::ZERO, |it| it.elapsed())))
    }
}
