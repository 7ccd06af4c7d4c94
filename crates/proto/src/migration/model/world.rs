//! Two ends, the assumptions that they have broken, and what must hold of them.

use super::end::{DIGESTS, End, Program, Sample};
use super::search::Violation;
use super::tcp::Segment;
use crate::migration::wire::{Answer, Frame, Message};
use crate::migration::{Phase, Route, Wish};

/// What a program can do besides sending and reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Leave,
    ShutDown,
    HandOver,
    Close,
    /// It cannot rule out an heir, but has none.
    CloseAfterFork,
    Die,
    DieWithHeir,
}

/// Without `Guard` or `Secret` a program can read a frame. Without another it can see a reset.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Assumption {
    /// The leader's marker arrives before the offer expires.
    Offer,
    /// It arrives before the guard expires.
    Guard,
    /// What either end has decided to write arrives before a close stops waiting, bar the closing
    /// end's own bytes. No record counts as fresh after that.
    Close,
    /// A peer that seems quiet has nothing on its way.
    Quiet,
    /// An end that has slept through a `WhenSafe` record and a close need not answer at once. It
    /// has no wish of its own, and the record acknowledges all its bytes.
    Asleep,
    /// An impostor has no right digest.
    Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Honest,
    /// An impostor is linked to each end, and passes their messages on.
    Relayed,
    /// The end with this index is linked to an impostor, and the other is plain TCP.
    Forged(usize),
}

/// A link that dies in either direction is one whose messages are never taken, and an end may
/// call it lost at any time. A stopped end is one whose actions are put off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Send,
    Read,
    Act(Act),
    Link,
    TakeMessage,
    TakeForged(Message),
    LoseLink,
    DropLink,
    Expire,
    StopWaiting,
    Step(Sample),
    ApplyEffects,
    Deliver,
    DeliverReset,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct World {
    /// The leader, and the follower.
    pub ends: [End; 2],
    pub acts: u8,
    /// One bit for each assumption.
    pub broken: u8,
    has_offer_expired: bool,
    has_guard_expired: bool,
    /// A process has died without an heir, or within a step's effects.
    pub has_crashed: bool,
}

impl World {
    pub fn new(link: Link) -> Self {
        let end = |index: usize| End {
            is_follower: index == 1,
            may_link: link != Link::Forged(1 - index),
            ..End::default()
        };
        Self { ends: [end(0), end(1)], ..Self::default() }
    }

    fn breaks(&self, assumption: Assumption) -> bool {
        self.broken & 1 << assumption as u8 != 0
    }

    fn note(&mut self, assumption: Assumption, is_broken: bool) {
        self.broken |= u8::from(is_broken) << assumption as u8;
    }

    /// Whether a frame may reach the end after it has stopped looking for one.
    pub fn may_get_stray_frame(&self, index: usize) -> bool {
        index == 1 && (self.breaks(Assumption::Guard) || self.breaks(Assumption::Secret))
    }

    /// Whether TCP alone could have reset the connection too.
    pub fn has_earned_reset(&self) -> bool {
        let [a, b] = &self.ends;
        self.has_crashed || !a.is_open() && a.read < b.sent || !b.is_open() && b.read < a.sent
    }

    pub fn note_late_marker(&mut self) {
        let leader = &self.ends[0];
        let is_pending = leader.pending.is_some() && leader.phase() == Phase::Proposed;
        if self.has_offer_expired && (is_pending || leader.socket.has_marker_under_way()) {
            self.note(Assumption::Offer, true);
            self.note(Assumption::Guard, self.has_guard_expired);
        }
    }

    pub fn note_assumptions(&mut self, index: usize, action: Action) {
        let (end, peer) = (&self.ends[index], &self.ends[1 - index]);
        let is_peer_closed = peer.socket.is_closed && !self.has_earned_reset();
        let (assumption, is_broken) = match action {
            Action::StopWaiting => {
                let is_coming = peer.socket.outgoing.iter().any(|&it| it != Segment::Fin);
                let is_late = is_coming || peer.pending.is_some();
                (Assumption::Close, is_late || end.socket.has_frame_under_way())
            }
            Action::Step(Sample::Fresh) => {
                (Assumption::Close, peer.socket.is_closed && !self.has_crashed)
            }
            Action::Step(Sample::Quiet) => (Assumption::Quiet, !peer.socket.outgoing.is_empty()),
            Action::Step(_) if is_peer_closed && end.is_open() => {
                let machine = end.machine.unwrap();
                let resends = end.socket.unread.iter().any(|it| {
                    matches!(*it, Segment::FrameRest(Frame::Record { consumed, answer, .. })
                        if answer == Answer::WhenSafe && consumed < machine.sent())
                });
                let owes = end.send_route() == Route::Undecided && machine.wish().is_some();
                (Assumption::Asleep, owes || resends && machine.keeps_bytes())
            }
            Action::TakeForged(Message::Sent(it)) => (Assumption::Secret, it == Some(DIGESTS[1])),
            Action::TakeForged(Message::Drained(it)) => {
                (Assumption::Secret, it == Some(DIGESTS[0]))
            }
            Action::Expire => {
                self.has_offer_expired |= end.phase() == Phase::Offered;
                return self.has_guard_expired |= end.phase() == Phase::Guarded;
            }
            _ => return,
        };
        self.note(assumption, is_broken);
    }

    /// `end` is between calls.
    pub fn check_end(&self, index: usize) -> Result<(), Violation> {
        let (end, peer) = (&self.ends[index], &self.ends[1 - index]);
        if end.socket.has_error && self.broken == 0 && !self.has_earned_reset() {
            Err("the connection is reset")
        } else if end.sees_clean_end() && end.read != peer.sent {
            Err("a clean end follows a gap")
        } else if end.send_route() == Route::Undecided
            && end.machine.unwrap().wish() == Some(Wish::Stay)
        {
            Err("a sender waits for the peer")
        } else {
            Ok(())
        }
    }

    /// Nothing more is sure to happen.
    pub fn check_rest(&self, index: usize) -> Result<(), Violation> {
        let (end, peer) = (&self.ends[index], &self.ends[1 - index]);
        // A peer that has slept through a record and a FIN cannot tell a shutdown from a close.
        let awaits_program = end.socket.is_shut && peer.send_route() == Route::Undecided;
        match end.program {
            Program::Gone => Ok(()),
            Program::HandingOver if awaits_program => Ok(()),
            Program::Running if end.can_read() => Ok(()),
            Program::Running if end.socket.has_error && end.receive_route() == Route::Kernel => {
                Ok(())
            }
            Program::Running if end.socket.has_error => Err("a reset is never seen"),
            Program::Running if end.read != peer.sent => Err("a byte never comes"),
            Program::Running if peer.socket.is_shut && !end.sees_clean_end() => {
                Err("the end never comes")
            }
            Program::Running => Ok(()),
            _ => Err("a call waits for ever"),
        }
    }
}
