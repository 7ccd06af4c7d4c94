//! The first messages of a connection on iWARP, where the client must send first (RFC 5044, 7.1.2).
//!
//! Not every device sees to that. Soft-iWARP tells a server that it is connected as soon as the reply
//! has left, and fails a connect that finds anything behind the reply. So our client sends a greeting,
//! and our server holds its work until a message has come.

use std::time::{Duration, Instant};

use proto::stream::wire::Hello;

/// The hold for a client that greets. Soft-iWARP's has taken the reply by then, or has given up.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The hold for upstream's client, which may never send first.
const SILENT_CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
/// The pauses between greetings double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_millis(3200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    Over,
    /// The server posts nothing.
    Holding {
        limit: Duration,
        deadline: Option<Instant>,
    },
    /// Soft-iWARP overlooks what arrives during its accept, until more does. So there the client
    /// begins with a read, and greets again until that is answered.
    Greeting {
        pause: Duration,
        deadline: Option<Instant>,
    },
}

impl Opening {
    /// Adapters have a first message of their own, so they do not wait for upstream's client.
    pub fn of_server(own: &Hello, peer: &Hello, is_software: bool) -> Self {
        match (own.greets, peer.greets) {
            (true, true) => Self::Holding { limit: GREETING_TIMEOUT, deadline: None },
            (true, false) if is_software => {
                Self::Holding { limit: SILENT_CLIENT_TIMEOUT, deadline: None }
            }
            _ => Self::Over,
        }
    }

    pub fn greeting() -> Self {
        Self::Greeting { pause: FIRST_PAUSE, deadline: None }
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over)
    }

    #[inline]
    pub fn holds_work(&self) -> bool {
        matches!(self, Self::Holding { .. })
    }

    /// When [`Self::check`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        match *self {
            Self::Over => None,
            Self::Holding { deadline, .. } | Self::Greeting { deadline, .. } => deadline,
        }
    }

    /// Returns whether to greet again. Time counts from the first call.
    pub fn check(&mut self, is_answered: bool, now: Instant) -> bool {
        let is_due = self.deadline().is_some_and(|deadline| now >= deadline);
        let greets = is_due && !is_answered && !self.holds_work();
        *self = match *self {
            _ if is_answered => Self::Over,
            Self::Holding { limit, deadline } if !is_due => {
                Self::Holding { limit, deadline: deadline.or(Some(now + limit)) }
            }
            Self::Greeting { pause, deadline } if !is_due => {
                Self::Greeting { pause, deadline: deadline.or(Some(now + pause)) }
            }
            Self::Greeting { pause, .. } if pause < LAST_PAUSE => {
                Self::Greeting { pause: 2 * pause, deadline: Some(now + 2 * pause) }
            }
            _ => Self::Over,
        };
        greets
    }
}

#[cfg(test)]
mod tests {
    use proto::stream::wire::Extent;

    use super::*;

    fn hello(greets: bool) -> Hello {
        let (table, first_offer) = (Extent::default(), Extent::default());
        let (big_endian, answers_reads) = (false, greets);
        let (credits, iomap_slots, capacity) = (1, 0, None);
        Hello {
            big_endian,
            credits,
            iomap_slots,
            answers_reads,
            greets,
            table,
            first_offer,
            capacity,
        }
    }

    /// With a peer that never answers: how long it lasts, and how often it greets again.
    fn unanswered(mut opening: Opening) -> (Duration, usize) {
        let start = Instant::now();
        let (mut now, mut greetings) = (start, 0);
        assert!(!opening.check(false, now));
        while let Some(deadline) = opening.deadline() {
            assert!(!opening.check(false, deadline - Duration::from_millis(1)));
            assert_eq!(opening.deadline(), Some(deadline));
            now = deadline;
            greetings += usize::from(opening.check(false, now));
        }
        assert!(opening.is_over());
        (now - start, greetings)
    }

    #[test]
    fn a_server_holds_its_work_only_on_iwarp_and_not_for_ever() {
        let hold = |own, peer, is_software| {
            unanswered(Opening::of_server(&hello(own), &hello(peer), is_software))
        };
        assert_eq!(hold(true, true, false), (GREETING_TIMEOUT, 0));
        assert_eq!(hold(true, false, true), (SILENT_CLIENT_TIMEOUT, 0));
        assert_eq!([hold(true, false, false), hold(false, true, true)], [(Duration::ZERO, 0); 2]);
    }

    #[test]
    fn a_client_greets_a_few_times_and_not_after_an_answer() {
        assert_eq!(unanswered(Opening::greeting()), (2 * LAST_PAUSE - FIRST_PAUSE, 6));
        let (mut opening, now) = (Opening::greeting(), Instant::now());
        assert!(!opening.check(false, now) && !opening.check(true, now + LAST_PAUSE));
        assert!(opening.is_over());
    }
}
