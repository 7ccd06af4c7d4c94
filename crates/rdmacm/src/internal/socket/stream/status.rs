//! How far a connection has ended or failed, and what the program is to be told of it.
//!
//! Only the peer's own message ends its stream cleanly. Any other end may have lost bytes, so it is
//! an error, which the program sees once all that did arrive is in.

use std::time::{Duration, Instant};

use abi::{Errno, Result};
use proto::stream::wire::Ending;

use super::reason::Reason;

/// How long a failed QP has to flush its receives. A removed device never does.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
enum Health {
    #[default]
    Working,
    /// Nothing more is posted. What has arrived can still surface, until a receive is flushed.
    Failing { cause: Errno, deadline: Option<Instant> },
    /// Nothing more can be sent or will arrive.
    Dead,
}

#[derive(Default)]
pub struct Status {
    health: Health,
    is_read_shut: bool,
    is_write_shut: bool,
    /// The program sees the connection as TCP shows one that was reset.
    is_reset: bool,
    /// The peer ended its stream before anything failed, so no error is the reader's.
    has_whole_stream: bool,
    /// Why bytes may be missing. The reader is told even if another call has taken `error`.
    gap: Option<Errno>,
    /// For the next call that can report it.
    error: Option<Errno>,
    reason: Option<Reason>,
}

impl Status {
    #[inline]
    pub fn is_working(&self) -> bool {
        matches!(self.health, Health::Working)
    }

    #[inline]
    pub fn is_dead(&self) -> bool {
        matches!(self.health, Health::Dead)
    }

    #[inline]
    pub fn is_reset(&self) -> bool {
        self.is_reset
    }

    #[inline]
    pub fn is_read_shut(&self) -> bool {
        self.is_read_shut
    }

    #[inline]
    pub fn is_write_shut(&self) -> bool {
        self.is_write_shut
    }

    #[inline]
    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn take_error(&mut self) -> Option<Errno> {
        self.error.take()
    }

    /// Why it was reset, if it was.
    pub fn reason(&self) -> Option<Reason> {
        self.reason.filter(|_| self.is_reset)
    }

    /// The cause of a failure that still waits for its flush.
    #[inline]
    pub fn failing(&self) -> Option<Errno> {
        if let Health::Failing { cause, .. } = self.health { Some(cause) } else { None }
    }

    /// When that wait ends. It counts from the first call.
    pub fn flush_deadline(&mut self, now: Instant) -> Option<Instant> {
        let Health::Failing { deadline, .. } = &mut self.health else { return None };
        Some(*deadline.get_or_insert(now + FLUSH_TIMEOUT))
    }

    /// For a reader that has found no data. Fails if the stream has ended badly.
    pub fn check_end(&mut self, peeks: bool) -> Result<()> {
        if let Some(gap) = self.gap {
            self.error = None;
            if !peeks {
                self.gap = None;
            }
            return Err(gap);
        }
        match self.error.take_if(|_| !self.has_whole_stream) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Fails if the program can send no more. A call that has `sent` bytes returns their count, and
    /// so leaves the error for the next.
    #[inline]
    pub fn check_sendable(&mut self, sent: usize) -> Result<()> {
        if self.is_reset || self.is_write_shut {
            return Err(self.error.take_if(|_| sent == 0).unwrap_or(Errno::EPIPE));
        }
        Ok(())
    }

    pub fn shut(&mut self, read: bool, write: bool) {
        self.is_read_shut |= read;
        self.is_write_shut |= write;
    }

    /// The peer has sent `ending`, after the one `before`.
    pub fn on_peer_ending(&mut self, before: Option<Ending>, ending: Ending) {
        match ending {
            Ending::Reset => {
                self.note(Reason::PeerReset);
                self.reset(if before.is_some() { Errno::EPIPE } else { Errno::ECONNRESET });
            }
            _ => self.has_whole_stream |= !self.is_reset,
        }
    }

    /// Keeps the first reason that says something.
    pub fn note(&mut self, reason: Reason) {
        if self.reason.is_none_or(Reason::is_vague) {
            self.reason = Some(reason);
        }
    }

    pub fn reset(&mut self, error: Errno) {
        // TCP has forgotten a connection whose streams have both ended.
        if !(self.is_reset || (self.is_write_shut && self.has_whole_stream)) {
            self.is_reset = true;
            self.error = Some(error);
        }
    }

    /// As a reset, but a reader gets the error even if the peer had ended its stream.
    pub fn reset_with_gap(&mut self, error: Errno) {
        self.reset(error);
        self.gap = Some(error);
    }

    /// Starts the wait for a flush. Returns whether the connection was working.
    pub fn fail(&mut self, cause: Errno) -> bool {
        let was_working = self.is_working();
        match &mut self.health {
            Health::Working => self.health = Health::Failing { cause, deadline: None },
            // A flush or a refused post says less than the completion that caused it.
            Health::Failing { cause: vague @ Errno::ECONNRESET, .. } => *vague = cause,
            _ => {}
        }
        was_working
    }

    /// All that arrived is in. What the program is told depends on what may have been lost.
    pub fn set_dead(&mut self, cause: Errno, peer_ending: Option<Ending>, has_undelivered: bool) {
        match peer_ending {
            _ if self.is_dead() || self.is_reset => {}
            None => self.reset_with_gap(cause),
            Some(Ending::Shutdown) if cause != Errno::ECONNRESET => self.reset(cause),
            Some(Ending::Shutdown) if has_undelivered => self.reset(Errno::EPIPE),
            Some(_) => {}
        }
        self.health = Health::Dead;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_hidden_until_its_flush_and_keeps_its_best_cause() {
        let (mut status, now) = (Status::default(), Instant::now());
        assert!(status.fail(Errno::ECONNRESET));
        assert!(!status.fail(Errno::ETIMEDOUT));
        assert!(!status.fail(Errno::ECONNRESET));
        assert_eq!(status.failing(), Some(Errno::ETIMEDOUT));
        assert_eq!((status.check_end(false), status.check_sendable(0)), (Ok(()), Ok(())));
        assert_eq!(status.flush_deadline(now), Some(now + FLUSH_TIMEOUT));
        assert_eq!(status.flush_deadline(now + FLUSH_TIMEOUT), Some(now + FLUSH_TIMEOUT));
    }

    #[test]
    fn the_reader_hears_of_lost_bytes_once_even_after_the_sender() {
        let mut status = Status::default();
        status.set_dead(Errno::ETIMEDOUT, None, false);
        assert_eq!(status.check_sendable(5), Err(Errno::EPIPE));
        assert_eq!(status.check_sendable(0), Err(Errno::ETIMEDOUT));
        assert_eq!(status.check_end(true), Err(Errno::ETIMEDOUT));
        assert_eq!(status.check_end(false), Err(Errno::ETIMEDOUT));
        assert_eq!(status.check_end(false), Ok(()));
    }

    #[test]
    fn after_a_whole_stream_only_the_sender_gets_an_error() {
        let mut status = Status::default();
        status.on_peer_ending(None, Ending::Shutdown);
        status.set_dead(Errno::ECONNRESET, Some(Ending::Shutdown), true);
        assert_eq!(status.check_end(false), Ok(()));
        assert_eq!(status.take_error(), Some(Errno::EPIPE));
    }

    #[test]
    fn a_connection_whose_streams_have_both_ended_is_not_reset() {
        let mut status = Status::default();
        status.shut(false, true);
        status.on_peer_ending(None, Ending::Shutdown);
        status.on_peer_ending(Some(Ending::Shutdown), Ending::Reset);
        assert_eq!((status.is_reset(), status.take_error(), status.reason()), (false, None, None));
    }

    #[test]
    fn the_first_telling_reason_is_kept() {
        let mut status = Status::default();
        for reason in [Reason::Disconnected, Reason::NoAnswer, Reason::TransferFailed] {
            status.note(reason);
        }
        status.reset(Errno::ETIMEDOUT);
        assert_eq!(status.reason(), Some(Reason::NoAnswer));
    }
}
