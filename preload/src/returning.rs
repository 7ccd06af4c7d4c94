//! Bringing a connection back to TCP, and waiting for that where the program's next step needs it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use os::cancel;
use os::time::now_ms;
use proto::migration::{Phase, Wish};

use crate::connection::{Connection, Flags, Locked};
use crate::reason::Reason;
use crate::sys::signals::Critical;

/// How long a close waits for the record of the peer's preload. Its program has no part in that.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(250);
/// Just after one such wait has run out, the peer of the next is probably stopped as well.
const SHORT_ANSWER_TIMEOUT: Duration = Duration::from_millis(5);
const SHORT_FOR_MS: u64 = 100;
/// An heir has no worker to wake it.
const NAP: Duration = Duration::from_millis(2);

static LAST_TIMEOUT: AtomicU64 = AtomicU64::new(0);

/// Looks at the connection until `is_done`. Returns false at the deadline. Without one, the
/// program's signals are handled meanwhile.
pub fn wait_until(
    critical: &Critical,
    connection: &Connection,
    deadline: Option<Instant>,
    mut is_done: impl FnMut(&mut Locked<'_>) -> bool,
) -> bool {
    loop {
        let mut locked = Locked::new(connection, critical);
        if let Some(mut driver) = locked.driver() {
            driver.refresh();
        }
        locked.publish();
        if is_done(&mut locked) {
            return true;
        }
        let (ticket, now) = (connection.changed().listen(), Instant::now());
        drop(locked);
        match deadline {
            Some(deadline) if now >= deadline => return false,
            Some(_) => {}
            None => critical.allow(|| {}),
        }
        let _ = cancel::never(|| connection.changed().wait(ticket, Some(now + NAP)));
    }
}

/// Makes sure that no other process has the connection on RDMA.
pub fn claim(critical: &Critical, connection: &Connection) {
    if connection.is(Flags::UNCLAIMED) {
        wait_until(critical, connection, None, |locked| locked.try_claim());
        let is_recovered = |locked: &mut Locked<'_>| {
            locked.machine().is_none_or(|it| it.wish() != Some(Wish::HandOver))
        };
        wait_until(critical, connection, None, is_recovered);
    }
}

/// Returns when anyone may use the kernel's socket. That needs the peer's preload to run.
pub fn hand_over(critical: &Critical, connection: &Connection, reason: Reason) {
    claim(critical, connection);
    wait_until(critical, connection, None, |locked| {
        locked.leave(Wish::HandOver, reason);
        locked.publish();
        !locked.is_managed()
    });
}

/// As [`hand_over`], for good.
pub fn pin(critical: &Critical, connection: &Connection, reason: Reason) {
    let is_new = connection.pin().is_none();
    connection.set_pin(reason);
    hand_over(critical, connection, reason);
    if is_new {
        Locked::new(connection, critical).refuse(reason, None);
    }
}

/// As [`pin`], for the forked relatives too.
pub fn pin_for_all(critical: &Critical, connection: &Connection, reason: Reason) {
    pin(critical, connection, reason);
    Locked::new(connection, critical).journal().inspect(|journal| journal.set_pin(reason));
}

/// When a wait for answers that begins now must end.
pub fn answer_deadline() -> Instant {
    let is_short = now_ms() < LAST_TIMEOUT.load(Ordering::Relaxed) + SHORT_FOR_MS;
    Instant::now() + if is_short { SHORT_ANSWER_TIMEOUT } else { ANSWER_TIMEOUT }
}

/// After a [`Locked::leave`], gives the peer's record time to come: at a closed socket it would cause
/// a reset. Afterwards the kernel has all that the program has sent.
pub fn await_answer(critical: &Critical, connection: &Connection, deadline: Instant) {
    let is_answered = |locked: &mut Locked<'_>| {
        let awaits = |phase| matches!(phase, Phase::Offered | Phase::Left);
        let is_dropping = locked.phase() == Some(Phase::Stripping) && locked.is_behind();
        !locked.phase().is_some_and(awaits) && !is_dropping
    };
    if !wait_until(critical, connection, Some(deadline), is_answered) {
        LAST_TIMEOUT.store(now_ms(), Ordering::Relaxed);
        if let Some(mut driver) = Locked::new(connection, critical).driver() {
            driver.give_up_offer();
        }
    }
}

/// What to tell the peer when this process lets go of the socket.
pub fn closing_wish(connection: &Connection) -> Wish {
    if connection.is(Flags::SHARED) { Wish::Stay } else { Wish::Close }
}
