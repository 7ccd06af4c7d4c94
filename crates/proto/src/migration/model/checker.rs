//! All that can happen to the two ends within a scenario.

use std::collections::HashSet;

use super::end::{DIGESTS, End, Program, Sample};
use super::search::{Model, Violation};
use super::tcp::Segment;
use super::world::{Act, Action, Assumption, Link, World};
use crate::migration::wire::Message;
use crate::migration::{Migration, Phase, Route, Wish};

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
        let needs_ring = machine.needs_link() || machine.readable() > 0;
        if !needs_ring && end.receive_ring.len() as u64 > machine.consumed() {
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
                // The peer's next step may now find nothing to do.
                if peer.is_stepping {
                    peer.settle(end);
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
