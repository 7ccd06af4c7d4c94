//! Which of a listener's requests are being answered, await their client, or await an accept.
//!
//! An answered request holds a connection's memory until its client confirms, and a slow client
//! looks like one that never will. So none is dropped while they are within the backlog.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use abi::Result;

use crate::internal::socket::reactor::Token;

/// A client that has not confirmed by then stops counting against the backlog.
const SILENT_AFTER: Duration = Duration::from_secs(1);
/// So many more than the backlog may be unconfirmed, and so many are dropped at a time.
pub const MAX_SILENT: usize = 64;
/// The other requests wait, where each costs only an id.
const MAX_ANSWERING: usize = 16;

#[derive(Default)]
pub struct Backlog {
    /// The backlog and one more, as in TCP.
    capacity: usize,
    answering: Vec<Token>,
    /// With the time at which each was answered.
    unconfirmed: VecDeque<(Token, Instant)>,
    ready: VecDeque<Token>,
    last_confirmation: Option<Instant>,
    has_new_client: bool,
}

/// What to do for a request.
#[derive(Debug, PartialEq)]
pub enum Room {
    Free,
    /// Drop the silent clients first.
    HeldBySilent,
    /// Wait for a change, or until this time.
    None(Option<Instant>),
}

impl Backlog {
    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    pub fn first_ready(&self) -> Option<Token> {
        self.ready.front().copied()
    }

    pub fn accept(&mut self) {
        self.ready.pop_front();
    }

    /// Whether a client has become ready since the last call.
    pub fn take_new_client(&mut self) -> bool {
        std::mem::take(&mut self.has_new_client)
    }

    pub fn silent(&self, now: Instant) -> usize {
        self.unconfirmed.partition_point(|&(_, since)| now >= since + SILENT_AFTER)
    }

    pub fn room(&self, now: Instant) -> Room {
        let (silent, handshakes) =
            (self.silent(now), self.answering.len() + self.unconfirmed.len());
        if self.answering.len() >= MAX_ANSWERING {
            return Room::None(None);
        }
        if self.ready.len() + handshakes - silent >= self.capacity {
            return Room::None(
                self.unconfirmed.get(silent).map(|&(_, since)| since + SILENT_AFTER),
            );
        }
        if handshakes < self.capacity + MAX_SILENT {
            return Room::Free;
        }
        // While some still confirm, the rest are more likely slow than silent.
        match self.last_confirmation.map(|time| time + SILENT_AFTER).filter(|&time| time > now) {
            Some(time) => Room::None(Some(time)),
            None => Room::HeldBySilent,
        }
    }

    /// When the oldest unconfirmed client counts as silent.
    pub fn first_silence(&self) -> Option<Instant> {
        self.unconfirmed.front().map(|&(_, since)| since + SILENT_AFTER)
    }

    pub fn take_oldest_silent(&mut self, now: Instant) -> Option<Token> {
        (self.silent(now) > 0).then(|| self.unconfirmed.pop_front())?.map(|(token, _)| token)
    }

    /// Also makes room for its later steps, which then cannot fail.
    pub fn begin(&mut self, token: Token) -> Result<()> {
        self.answering.try_reserve(1)?;
        self.unconfirmed.try_reserve(self.answering.len() + 1)?;
        self.ready.try_reserve(self.answering.len() + self.unconfirmed.len() + 1)?;
        self.answering.push(token);
        Ok(())
    }

    /// The reply is about to leave.
    pub fn answer(&mut self, token: Token, now: Instant) {
        if self.take_answering(token) {
            self.unconfirmed.push_back((token, now));
        }
    }

    /// False if it was not waiting for that.
    pub fn confirm(&mut self, token: Token, now: Instant) -> bool {
        let was_unconfirmed = self.take_unconfirmed(token);
        if was_unconfirmed {
            self.ready.push_back(token);
            self.last_confirmation = Some(now);
            self.has_new_client = true;
        }
        was_unconfirmed
    }

    /// Forgets a request, unless its client has confirmed. Says whether it did.
    pub fn withdraw(&mut self, token: Token) -> bool {
        self.take_answering(token) || self.take_unconfirmed(token)
    }

    fn take_answering(&mut self, token: Token) -> bool {
        let at = self.answering.iter().position(|&it| it == token);
        at.map(|at| self.answering.swap_remove(at)).is_some()
    }

    fn take_unconfirmed(&mut self, token: Token) -> bool {
        let at = self.unconfirmed.iter().position(|&(it, _)| it == token);
        at.and_then(|at| self.unconfirmed.remove(at)).is_some()
    }

    /// Every request, with whether its client has confirmed.
    pub fn into_requests(self) -> impl Iterator<Item = (Token, bool)> {
        let unconfirmed = self.unconfirmed.into_iter().map(|(token, _)| token);
        let handshakes = self.answering.into_iter().chain(unconfirmed).map(|token| (token, false));
        handshakes.chain(self.ready.into_iter().map(|token| (token, true)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_capacity(capacity: usize) -> Backlog {
        Backlog { capacity, ..Backlog::default() }
    }

    /// Answers requests while there is room for them.
    fn fill(backlog: &mut Backlog, now: Instant) -> Vec<Token> {
        let mut tokens = Vec::new();
        while backlog.room(now) == Room::Free {
            let token = Token::fresh();
            backlog.begin(token).unwrap();
            backlog.answer(token, now);
            tokens.push(token);
        }
        tokens
    }

    #[test]
    fn clients_within_the_backlog_may_take_any_time() {
        let (mut backlog, now) = (with_capacity(2000), Instant::now());
        let tokens = fill(&mut backlog, now);
        assert_eq!((tokens.len(), backlog.room(now)), (2000, Room::None(Some(now + SILENT_AFTER))));
        let later = now + 60 * SILENT_AFTER;
        assert_eq!(backlog.room(later), Room::Free);
        for &token in tokens.iter().rev() {
            assert!(backlog.confirm(token, later));
        }
        assert_eq!(backlog.room(later), Room::None(None));
        assert_eq!(backlog.first_ready(), tokens.last().copied());
    }

    #[test]
    fn silent_clients_are_bounded_and_give_way() {
        let (mut backlog, mut now) = (with_capacity(10), Instant::now());
        let mut tokens = Vec::new();
        while backlog.room(now) != Room::HeldBySilent {
            tokens.extend(fill(&mut backlog, now));
            now += SILENT_AFTER;
        }
        assert_eq!(tokens.len(), 10 + MAX_SILENT);
        assert_eq!(backlog.take_oldest_silent(now), Some(tokens[0]));
        assert!(!backlog.confirm(tokens[0], now));
        assert_eq!(fill(&mut backlog, now).len(), 1);
    }

    #[test]
    fn none_is_dropped_while_others_confirm() {
        let (mut backlog, mut now) = (with_capacity(100), Instant::now());
        let tokens = fill(&mut backlog, now);
        now += SILENT_AFTER;
        assert!(backlog.confirm(tokens[0], now));
        backlog.accept();
        assert_eq!(fill(&mut backlog, now).len(), MAX_SILENT + 1);
        assert_eq!(backlog.room(now), Room::None(Some(now + SILENT_AFTER)));
        assert_eq!(backlog.room(now + SILENT_AFTER), Room::HeldBySilent);
    }

    #[test]
    fn a_fresh_client_is_never_taken_for_silent() {
        let (mut backlog, now) = (with_capacity(1), Instant::now());
        assert_eq!(backlog.first_silence(), None);
        let tokens = fill(&mut backlog, now);
        assert_eq!(backlog.first_silence(), Some(now + SILENT_AFTER));
        assert_eq!(backlog.take_oldest_silent(now), None);
        assert_eq!(backlog.take_oldest_silent(now + SILENT_AFTER), Some(tokens[0]));
    }
}
