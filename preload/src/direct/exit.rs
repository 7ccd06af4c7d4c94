//! Relays are threads, so their process must outlast them, through `exit`, `exec` and `daemon`.

use std::time::{Duration, Instant};

use os::log::warning;
use os::thread;

use super::dispatcher::State;
use super::rsocket::PAUSE;
use super::sys;

/// How long the threads may show no progress. An `exit` in a signal handler may have interrupted
/// the holder of a lock that they need. It is longer than the core waits for delivery.
const PATIENCE: Duration = Duration::from_secs(6);
/// How long an `exec` waits for relays and threads that are about to end.
const GRACE: Duration = Duration::from_millis(250);

/// Stops the services, and waits until each relay has ended and its rsocket has delivered. The
/// program's ends of the legs must be closed. It is safe in a signal handler.
pub fn finish(is_held_elsewhere: bool) {
    let Some(state) = State::existing() else { return };
    state.begin_ending(is_held_elsewhere);
    loop {
        let progress = state.progress();
        let deadline = Some(Instant::now() + PATIENCE);
        if state.wait_until(deadline, || state.has_ended()) || state.progress() == progress {
            return;
        }
    }
}

fn is_single_threaded() -> bool {
    let deadline = Instant::now() + GRACE;
    while !thread::program_has_one() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}

/// If there are relays, the process stays behind for them. This returns in a child, which takes
/// its place.
pub fn outlive_exec() {
    let Some(state) = State::existing() else { return };
    if state.wait_until(Some(Instant::now() + GRACE), || !state.has_relays()) {
        return;
    }
    if !is_single_threaded() {
        return warning!("exec in a process with threads resets its connections to direct peers");
    }
    match sys::fork() {
        Ok(0) => sys::die_with_parent(),
        Ok(child) => {
            sys::close_all();
            state.begin_ending(true);
            let status = sys::stand_in_for(child);
            finish(true);
            sys::end_like(status);
        }
        Err(error) => warning!("exec resets the connections to direct peers: {error}"),
    }
}

/// `daemon` ends the parent without us. So if there are relays, this returns in a child, and the
/// process stays. There `let_go` closes the legs, and says whether another process holds any.
pub fn outlive_daemon(let_go: impl FnOnce() -> bool) {
    if State::existing().is_some_and(State::has_relays) && sys::fork().is_ok_and(|child| child != 0)
    {
        let is_held_elsewhere = let_go();
        if is_single_threaded() {
            sys::close_all();
        }
        finish(is_held_elsewhere);
        sys::end_like(0);
    }
}
