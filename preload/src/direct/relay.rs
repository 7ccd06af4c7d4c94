//! A relay: it copies between a leg and an rsocket, and ends each as the other has ended.

use std::time::{Duration, Instant};

use abi::{Errno, Result};
use libc::{IPPROTO_TCP, POLLIN, POLLOUT, POLLRDHUP, SOL_SOCKET, pollfd};
use os::poll::readable;
use proto::settings::RS_LINGER_MS;

use super::dispatcher::RelayPermit;
use super::label::{CLAIM_SIZE, GREETING, Label};
use super::names::{Names, relay_address};
use super::pipe::{Outcome, Pipe, Side, Stream};
use super::rsocket::{PAUSE, Rsocket};
use super::sys::Owned;
use crate::settings::milliseconds;

/// How long a relay that is not known to be needed may be idle while the process ends. Also how
/// long a side may go without reading the last bytes of a connection that it still writes to.
const LINGER: Duration = Duration::from_secs(10);
/// How long an ending process waits for another to accept a client.
const CLAIM_AT_EXIT: Duration = Duration::from_secs(1);
/// How long a client that has left without a byte waits to be accepted.
const CLAIM_AFTER_END: Duration = Duration::from_secs(60);
/// While the process ends, a relay shows this often that it is not stuck.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// Between the probes that find out whether the program has closed a leg, or only shut it down.
const PROBE_SECONDS: i32 = 15;

/// Dropping it resets both sides. They go in this order, so that no leg outlives its label.
pub struct Relay {
    leg: Owned,
    label: Label,
    remote: Rsocket,
    permit: RelayPermit,
}

/// Since when a relay has been idle, and since when the process has been ending.
struct Clock {
    active: Instant,
    /// With `RS_LINGER_MS`.
    ending: Option<(Instant, Option<Duration>)>,
}

impl Clock {
    /// Whether an ending process has waited long enough. Without a `limit`, only the setting counts.
    fn has_run_out(&self, limit: Option<Duration>) -> bool {
        self.ending.is_some_and(|(since, setting)| {
            setting.or(limit).is_some_and(|limit| self.active.max(since).elapsed() >= limit)
        })
    }
}

impl Relay {
    /// For a leg that the program has connected.
    pub fn new(leg: Owned, remote: Rsocket, names: Names, permit: RelayPermit) -> Result<Self> {
        let label = Label::publish(&leg.local_address()?, &leg.peer_address()?, names)?;
        Ok(Self { leg, label, remote, permit })
    }

    /// Hands a direct client to the program's listener, and relays it once it is claimed.
    pub fn serve(remote: Rsocket, names: Names, permit: RelayPermit) -> Result<()> {
        let (leg, listener) = (Owned::bound(&relay_address(&names.local))?, names.local.unmapped());
        leg.set_abortive(true);
        let label = Label::publish(&leg.local_address()?, &listener, names)?;
        leg.connect(&listener)?;
        let relay = Self { leg, label, remote, permit };
        let claimant = relay.await_claim()?;
        relay.run(claimant != std::process::id());
        Ok(())
    }

    /// Waits for either side, and meanwhile answers at the label. Returns the sides' events.
    fn wait(&self, sides: [pollfd; 2], clock: &mut Clock, longest: Option<Duration>) -> [i16; 2] {
        let state = self.permit.state();
        let (alarm, report) = match clock.ending {
            Some(_) => (-1, Some(REPORT_INTERVAL)),
            None => (state.exit_alarm(), None),
        };
        let mut list = [sides[0], sides[1], self.label.entry(), readable(alarm)];
        let timeout = longest.into_iter().chain(report).min();
        self.remote.poll(&mut list, timeout.map(|timeout| Instant::now() + timeout));
        if list[2].revents != 0 && self.label.answer().is_err_and(Errno::is_shortage) {
            std::thread::sleep(PAUSE);
        }
        if state.is_ending() {
            state.note_progress();
            let begin = || (Instant::now(), milliseconds(RS_LINGER_MS));
            clock.ending.get_or_insert_with(begin);
        }
        [list[0].revents, list[1].revents]
    }

    /// Returns the process that has accepted the leg.
    fn await_claim(&self) -> Result<u32> {
        let mut clock = Clock { active: Instant::now(), ending: None };
        let (mut claim, mut filled, mut has_greeted) = ([0; CLAIM_SIZE], 0, false);
        let mut left_at = None::<Instant>;
        while let Some(room @ [_, ..]) = claim.get_mut(filled..) {
            let step =
                if has_greeted { self.leg.receive(room, 0) } else { self.leg.send(&GREETING) };
            match step {
                Ok(0) => return Err(Errno::ECONNRESET),
                Ok(count) if has_greeted => filled += count,
                Ok(_) => has_greeted = true,
                Err(Errno::EAGAIN) => {
                    let is_held = self.permit.state().is_held_elsewhere();
                    let is_futile = left_at.is_some_and(|it| it.elapsed() >= CLAIM_AFTER_END);
                    if clock.has_run_out(Some(if is_held { LINGER } else { CLAIM_AT_EXIT }))
                        || (is_futile && self.remote.unread() == 0)
                    {
                        return Err(Errno::ETIMEDOUT);
                    }
                    let leg = self.leg.entry(if has_greeted { POLLIN } else { POLLOUT });
                    let remote = left_at.map_or(Rsocket::entry(POLLRDHUP), |_| readable(-1));
                    if self.wait([leg, remote], &mut clock, left_at.map(|_| LINGER))[1] != 0 {
                        left_at = Some(Instant::now());
                    }
                }
                Err(error) => return Err(error),
            }
        }
        // The program's first small send would wait for the claim to be acknowledged.
        self.leg.set_option(IPPROTO_TCP, libc::TCP_QUICKACK, &[1]);
        self.label.claimant(&claim).ok_or(Errno::EPROTO)
    }

    pub fn run(self, is_claimed_elsewhere: bool) {
        let (Ok(mut up), Ok(mut down)) = (Pipe::new(), Pipe::new()) else { return };
        self.leg.set_option(IPPROTO_TCP, libc::TCP_NODELAY, &[1]);
        self.leg.set_option(IPPROTO_TCP, libc::TCP_KEEPIDLE, &[PROBE_SECONDS]);
        self.leg.set_option(SOL_SOCKET, libc::SO_OOBINLINE, &[1]);
        self.copy(&mut up, &mut down, is_claimed_elsewhere);

        let is_whole = |pipe: &Pipe| pipe.outcome() == Some(Outcome::Whole);
        self.leg.set_abortive(!(is_whole(&up) && is_whole(&down)));
        let Self { leg, label, remote, permit } = self;
        drop((leg, label));
        // Bytes that the program never got make a reset, as they would if they were unread.
        if is_whole(&up) && !down.has_bytes() {
            remote.close_in_background();
        }
        drop((remote, permit));
    }

    fn copy(&self, up: &mut Pipe, down: &mut Pipe, is_claimed_elsewhere: bool) {
        let mut leg = Side::new(Stream::Leg(*self.leg));
        let mut remote = Side::new(Stream::Remote(&self.remote));
        let mut clock = Clock { active: Instant::now(), ending: None };
        loop {
            let was_sending = up.outcome().is_none();
            let has_moved = up.step(&mut leg, &mut remote) | down.step(&mut remote, &mut leg);
            if has_moved {
                clock.active = Instant::now();
            }
            let has_sent_all = up.outcome().is_some();
            if was_sending && has_sent_all {
                self.leg.set_option(SOL_SOCKET, libc::SO_KEEPALIVE, &[1]);
            }
            let is_whole = [up.outcome(), down.outcome()] == [Some(Outcome::Whole); 2];
            // A reset would discard what the leg has yet to deliver.
            let is_draining = remote.has_failed() && down.outcome().is_some();
            let is_drained = is_draining && (leg.has_failed() || !self.leg.has_undelivered());
            // A side that writes in vain may never read what it is still owed.
            let is_stuck =
                (up.has_bytes() && remote.has_failed()) || (down.has_bytes() && leg.has_failed());
            let is_shared = is_claimed_elsewhere || self.permit.state().is_held_elsewhere();
            let is_needed = is_shared || up.has_bytes();
            if is_whole
                || is_drained
                || (leg.has_failed() && (has_sent_all || remote.has_failed()))
                || (is_stuck && clock.active.elapsed() >= LINGER)
                || (clock.ending.is_some() && has_sent_all && !is_shared)
                || (!has_moved && clock.has_run_out((!is_needed).then_some(LINGER)))
            {
                return;
            }
            let longest = if is_draining {
                Some((clock.active.elapsed() / 4).clamp(Duration::from_millis(1), LINGER / 10))
            } else {
                is_stuck.then_some(LINGER / 10)
            };
            let sides = [leg.entry(up, down), remote.entry(down, up)];
            let [leg_events, remote_events] = self.wait(sides, &mut clock, longest);
            leg.on_polled(leg_events);
            remote.on_polled(remote_events);
        }
    }
}
