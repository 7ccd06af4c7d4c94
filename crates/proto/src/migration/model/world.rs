//! Two ends, all that can happen to them, and what must hold.

use std::collections::HashSet;

use super::end::{DIGESTS, End, Program, Sample};
use super::search::{Model, Violation};
use super::tcp::Segment;
use crate::migration::wire::{Answer, Frame, Message};
use crate::migration::{Migration, Phase, Route, Wish};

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

/// A mistake of the owner's, which the search must find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    NoZeroLinger,
    HeirIgnoresCheckpoint,
    NoTimers,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// How many the leader may send, and the follower.
    pub bytes: [u8; 2],
    pub acts: &'static [Act],
    /// For both ends together.
    pub most_acts: u8,
    /// Anything can happen between a step and its effects, or within a frame.
    pub is_fine_grained: bool,
    pub may_break: &'static [Assumption],
    pub link: Link,
    pub fault: Option<Fault>,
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
    ends: [End; 2],
    acts: u8,
    /// One bit for each assumption.
    broken: u8,
    has_offer_expired: bool,
    has_guard_expired: bool,
    /// A process has died without an heir, or within a step's effects.
    has_crashed: bool,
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

    /// Whether the end's peer may write a frame that it does not expect.
    fn may_get_stray_frame(&self, index: usize) -> bool {
        index == 1 && (self.breaks(Assumption::Guard) || self.breaks(Assumption::Secret))
    }

    /// Whether TCP alone could have reset the connection too.
    fn has_earned_reset(&self) -> bool {
        let [a, b] = &self.ends;
        self.has_crashed || !a.is_open() && a.read < b.sent || !b.is_open() && b.read < a.sent
    }

    fn note_late_marker(&mut self) {
        let leader = &self.ends[0];
        let is_pending = leader.pending.is_some() && leader.phase() == Phase::Proposed;
        if self.has_offer_expired && (is_pending || leader.socket.has_marker_under_way()) {
            self.note(Assumption::Offer, true);
            self.note(Assumption::Guard, self.has_guard_expired);
        }
    }

    fn note_assumptions(&mut self, index: usize, action: Action) {
        let (end, peer) = (&self.ends[index], &self.ends[1 - index]);
        let is_peer_closed = peer.socket.is_closed && !self.has_earned_reset();
        let (assumption, is_broken) = match action {
            Action::StopWaiting => {
                let is_coming = peer.socket.outgoing.iter().any(|&it| it != Segment::Fin);
                let is_late = is_coming || peer.pending.is_some();
                (Assumption::Close, is_late || end.socket.has_frame_under_way())
            }
            Action::Step(Sample::Fresh) => (Assumption::Close, is_peer_closed),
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
    fn check_end(&self, index: usize) -> Result<(), Violation> {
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
    fn check_rest(&self, index: usize) -> Result<(), Violation> {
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

/// What some state has shown, so that a test can tell that its search got there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    Phase(Phase),
    BothLeft,
    ReadFromRing,
    NeedlessReset,
    StrayFrame,
}

pub struct Checker {
    pub scenario: Scenario,
    pub sights: HashSet<Sight>,
}

/// The facts that would make the next step differ from a plain one.
fn other_sample(end: &End) -> Option<Sample> {
    let sample = match (end.phase(), end.socket.unread.len()) {
        (Phase::Linked, _) => Sample::NoCallUnderWay,
        (Phase::Proposed | Phase::Rdma, 1..) => Sample::Fresh,
        (Phase::Stripping | Phase::Owing, _) => Sample::Quiet,
        _ => return None,
    };
    (end.next_step(sample) != end.next_step(Sample::Plain)).then_some(sample)
}

impl Checker {
    /// Lists what is sure to happen to an end unless something else does first.
    fn certain_actions(&self, end: &End, add: &mut impl FnMut(Action)) {
        if end.pending.is_some() {
            return add(Action::ApplyEffects);
        }
        let Some(machine) = end.machine else { return };
        let plain = end.next_step(Sample::Plain);
        if plain.is_some() {
            add(Action::Step(Sample::Plain));
        }
        if let Some(sample) = other_sample(end) {
            add(Action::Step(sample));
        }
        if end.is_stepping {
            return;
        }
        let has_timer = match machine.phase() {
            Phase::Linked | Phase::Draining | Phase::Proposed => true,
            Phase::Offered | Phase::Guarded => true,
            Phase::Rdma => machine.sent() > machine.acked(),
            _ => false,
        };
        if has_timer && self.scenario.fault != Some(Fault::NoTimers) {
            add(Action::Expire);
        }
        if !end.is_open() && machine.phase() != Phase::Offered && plain.is_none() {
            add(Action::StopWaiting);
        }
    }

    fn possible_actions(&self, world: &World, index: usize, add: &mut impl FnMut(Action)) {
        let (end, scenario) = (&world.ends[index], &self.scenario);
        for &act in if world.acts < scenario.most_acts { scenario.acts } else { &[] } {
            let can_call = end.program == Program::Running && !end.is_stepping;
            let is_possible = match act {
                Act::Leave => can_call && end.machine.is_some_and(|it| it.wish().is_none()),
                Act::ShutDown => can_call && !end.socket.is_shut,
                Act::HandOver | Act::CloseAfterFork => can_call && end.machine.is_some(),
                Act::Close => can_call,
                Act::Die => end.machine.is_some(),
                // A close that says it is the last has no heir.
                Act::DieWithHeir => end.machine.is_some_and(|it| it.wish() != Some(Wish::Close)),
            };
            if is_possible {
                add(Action::Act(act));
            }
        }
        if end.is_stepping {
            return;
        }
        let can_send = !end.socket.is_shut && !end.socket.has_error;
        if end.is_open() && can_send && end.sent < scenario.bytes[index] {
            add(Action::Send);
        }
        let is_stray = matches!(end.socket.unread.first(), Some(Segment::FrameStart(_)));
        if end.is_open() && end.can_read() && !(is_stray && world.may_get_stray_frame(index)) {
            add(Action::Read);
        }
        if end.may_link {
            add(Action::Link);
        }
        if let Some(machine) = end.machine.filter(|_| end.has_link) {
            self.link_actions(end, &machine, add);
        }
    }

    fn link_actions(&self, end: &End, machine: &Migration, add: &mut impl FnMut(Action)) {
        if !end.inbox.is_empty() {
            add(Action::TakeMessage);
        }
        if machine.cause().is_none() {
            add(Action::LoseLink);
        }
        // With nothing in the ring, this is just a link whose messages are never taken.
        if !machine.needs_link() && end.receive_ring.len() as u64 > machine.consumed() {
            add(Action::DropLink);
        }
        if let Link::Forged(_) = self.scenario.link {
            let mut forge = |message| add(Action::TakeForged(message));
            if matches!(machine.phase(), Phase::Linked | Phase::Draining) {
                let most = self.scenario.bytes[usize::from(!end.is_follower)];
                (0..=most).for_each(|offset| forge(Message::Frozen(offset.into())));
            }
            if machine.phase() == Phase::Draining && !end.is_follower {
                for digest in [None, Some(DIGESTS[0]), Some(DIGESTS[1])] {
                    forge(Message::Sent(digest));
                    forge(Message::Drained(digest));
                }
            }
            if end.receive_ring.is_empty() {
                forge(Message::Data { length: 1, consumed: 0 });
            }
            forge(Message::Consumed(1));
            forge(Message::Abort);
        }
    }

    fn look(&mut self, world: &World, index: usize) -> Result<(), Violation> {
        let end = &world.ends[index];
        let has_ring = end.machine.is_some_and(|it| it.peer_ring().is_some() || it.readable() > 0);
        if has_ring && self.scenario.link != Link::Honest {
            return Err("an impostor is sent bytes, or believed");
        }
        if end.is_stepping || !end.is_open() {
            return Ok(());
        }
        if end.socket.has_error && !world.has_earned_reset() {
            self.sights.insert(Sight::NeedlessReset);
        }
        if world.may_get_stray_frame(index) {
            if end.machine.is_none()
                && matches!(end.socket.unread[..], [Segment::FrameStart(_), ..])
            {
                self.sights.insert(Sight::StrayFrame);
            }
            return Ok(());
        }
        world.check_end(index)
    }

    fn act(&self, end: &mut End, peer: &mut End, act: Act) -> Result<(), Violation> {
        let fault = self.scenario.fault;
        match (act, end.pending) {
            (Act::Leave, _) => end.leave(Wish::Stay, Program::Running),
            (Act::ShutDown, _) => end.leave(Wish::Stay, Program::ShuttingDown),
            (Act::HandOver, _) => end.leave(Wish::HandOver, Program::HandingOver),
            (Act::Close, _) => {
                end.leave(Wish::Close, Program::Closing { has_zero_linger: end.readable() > 0 });
            }
            (Act::CloseAfterFork, _) => {
                end.leave(Wish::Stay, Program::Closing { has_zero_linger: false });
            }
            (Act::Die, None) => {
                end.close(end.send_route() == Route::Ring && fault != Some(Fault::NoZeroLinger));
            }
            (Act::Die, Some((_, false))) => end.close(false),
            // The reset can overtake any part of the write.
            (Act::Die, Some((_, true))) => end.apply_effects(peer).map(|()| end.close(true))?,
            (Act::DieWithHeir, Some(_)) => {
                end.apply_effects(peer)?;
                end.socket.reset();
                end.forget_machine();
                end.pass_to_heir()?;
            }
            (Act::DieWithHeir, None) => {
                if fault == Some(Fault::HeirIgnoresCheckpoint) {
                    end.forget_machine();
                }
                end.pass_to_heir()?;
            }
        }
        Ok(())
    }

    fn perform(&self, end: &mut End, peer: &mut End, action: Action) -> Result<(), Violation> {
        let is_fine_grained = self.scenario.is_fine_grained;
        match action {
            Action::Deliver => {
                let is_split = matches!(end.socket.outgoing[0], Segment::FrameStart(_));
                end.socket.deliver(&mut peer.socket);
                if is_split && !is_fine_grained {
                    end.socket.deliver(&mut peer.socket);
                }
            }
            Action::DeliverReset => end.socket.deliver_reset(&mut peer.socket),
            Action::Send => end.send(),
            Action::Read => end.read()?,
            Action::Act(act) => self.act(end, peer, act)?,
            Action::Link => {
                let own = u32::from(end.is_follower);
                end.link([1 + own, if self.scenario.link == Link::Honest { 2 - own } else { 3 }]);
            }
            Action::TakeMessage => {
                let (message, bytes) = end.inbox.remove(0);
                end.take_message(message, &bytes);
            }
            Action::TakeForged(data @ Message::Data { .. }) => end.take_message(data, &[u8::MAX]),
            Action::TakeForged(message) => end.take_message(message, &[]),
            Action::LoseLink => end.tell(Migration::lose_link),
            Action::DropLink => end.drop_link(),
            Action::Expire => end.tell(Migration::expire),
            Action::StopWaiting => {
                end.close(end.program == Program::Closing { has_zero_linger: true })
            }
            Action::Step(sample) if is_fine_grained => end.step(sample)?,
            Action::Step(sample) => end.step(sample).and_then(|()| end.apply_effects(peer))?,
            Action::ApplyEffects => end.apply_effects(peer)?,
        }
        if !matches!(action, Action::Deliver | Action::DeliverReset | Action::Act(Act::DieWithHeir))
        {
            end.settle(peer);
        }
        Ok(())
    }
}

impl Model for Checker {
    type State = World;
    /// With the index of the end that it happens to.
    type Action = (usize, Action);

    fn visit(&mut self, world: &World) -> Result<Vec<Self::Action>, Violation> {
        let (mut actions, mut is_at_rest) = (Vec::with_capacity(32), true);
        for (index, end) in world.ends.iter().enumerate() {
            self.look(world, index)?;
            // Unless it is fine-grained, nothing else happens during a loop of steps.
            if !self.scenario.is_fine_grained && world.ends[1 - index].is_stepping {
                continue;
            }
            let mut add = |action| actions.push((index, action));
            self.possible_actions(world, index, &mut add);
            let mut add_certain = |action| {
                is_at_rest = false;
                add(action);
            };
            self.certain_actions(end, &mut add_certain);
            if self.scenario.is_fine_grained || !end.is_stepping {
                if !end.socket.outgoing.is_empty() {
                    add_certain(Action::Deliver);
                }
                if end.socket.sends_reset {
                    add_certain(Action::DeliverReset);
                }
            }
            if end.machine.is_some() {
                self.sights.insert(Sight::Phase(end.phase()));
            }
            if end.phase() == Phase::Left && world.ends[1 - index].phase() == Phase::Left {
                self.sights.insert(Sight::BothLeft);
            }
            if end.phase() == Phase::Rdma && end.machine.is_some_and(|it| it.acked() > 0) {
                self.sights.insert(Sight::ReadFromRing);
            }
        }
        if is_at_rest && !world.may_get_stray_frame(1) {
            world.check_rest(0).and(world.check_rest(1))?;
        }
        Ok(actions)
    }

    fn apply(&self, world: &mut World, (index, action): Self::Action) -> Result<bool, Violation> {
        world.note_assumptions(index, action);
        if let Action::Act(act) = action {
            let is_within_effects = world.ends[index].pending.is_some();
            world.has_crashed |= act == Act::Die || is_within_effects;
            world.acts += 1;
        }
        let [leader, follower] = &mut world.ends;
        let (end, peer) = if index == 0 { (leader, follower) } else { (follower, leader) };
        self.perform(end, peer, action)?;
        world.note_late_marker();
        // A step that leaves no choice needs no state of its own.
        let end = &world.ends[index];
        if end.is_stepping && !self.scenario.is_fine_grained && other_sample(end).is_none() {
            return self.apply(world, (index, Action::Step(Sample::Plain)));
        }
        let may_break = || self.scenario.may_break.iter().fold(0, |bits, &it| bits | 1 << it as u8);
        Ok(world.broken == 0 || world.broken & !may_break() == 0)
    }
}
