//! The sockets in an epoll set, and which of them are to be reported.

use std::collections::VecDeque;
use std::os::fd::RawFd;

use abi::Result;
use os::slab::Slab;

use super::events::Events;

struct Member<T> {
    socket: T,
    interest: Events,
    data: u64,
    events: Events,
    /// There was an edge since it was last reported.
    has_edge: bool,
    /// It is one-shot, and has been reported.
    is_disabled: bool,
    is_queued: bool,
    enrolment: Enrolment,
}

/// Whether the set's sleepers listen to a member's completion channel.
#[derive(Clone, Copy, PartialEq)]
pub enum Enrolment {
    /// Not before a thread next sleeps in the set, which spares an addition three system calls.
    Deferred,
    /// As soon as it has one.
    Wanted,
    Done(RawFd),
}

impl<T> Member<T> {
    fn report(&self) -> Events {
        let lacks_edge = self.interest.contains(Events::EDGE) && !self.has_edge;
        self.events.reported_to(self.interest).when(!self.is_disabled && !lacks_edge)
    }
}

pub struct Members<T> {
    by_key: Slab<Member<T>>,
    /// Those whose enrolment is deferred, among keys that are gone.
    new: Vec<u64>,
    /// The ready members in the order of their turns, among keys that are no longer ready.
    queue: VecDeque<u64>,
    ready: usize,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { by_key: Slab::default(), new: Vec::new(), queue: VecDeque::new(), ready: 0 }
    }
}

impl<T> Members<T> {
    pub fn has_ready(&self) -> bool {
        self.ready > 0
    }

    pub fn socket(&self, key: u64) -> Option<&T> {
        self.by_key.get(key).map(|member| &member.socket)
    }

    pub fn sockets(&self) -> impl Iterator<Item = &T> {
        self.by_key.values().map(|member| &member.socket)
    }

    pub fn enrolment_mut(&mut self, key: u64) -> Option<&mut Enrolment> {
        self.by_key.get_mut(key).map(|member| &mut member.enrolment)
    }

    /// A member whose enrolment was deferred, and is now wanted.
    #[inline]
    pub fn take_new(&mut self) -> Option<&T> {
        let key =
            std::iter::from_fn(|| self.new.pop()).find(|&key| self.by_key.get(key).is_some())?;
        let member = self.by_key.get_mut(key)?;
        member.enrolment = Enrolment::Wanted;
        Some(&member.socket)
    }

    pub fn interest(&self, key: u64) -> Option<Events> {
        self.by_key.get(key).map(|member| member.interest)
    }

    /// Returns the member's key. `events` are those that hold now.
    #[inline]
    pub fn add(&mut self, socket: T, interest: Events, data: u64, events: Events) -> Result<u64> {
        let count = self.by_key.count();
        if self.queue.len() > 2 * count {
            self.queue.retain(|&key| self.by_key.get(key).is_some());
        }
        if self.new.len() > 2 * count {
            self.new.retain(|&key| self.by_key.get(key).is_some());
        }
        self.new.try_reserve(1)?;
        // Room for every member to be queued, so that becoming ready cannot fail.
        self.queue.try_reserve(count + 1)?;
        let mut member = Member {
            socket,
            interest,
            data,
            events,
            has_edge: true,
            is_disabled: false,
            is_queued: false,
            enrolment: Enrolment::Deferred,
        };
        let is_ready = !member.report().is_empty();
        member.is_queued = is_ready;
        let key = self.by_key.insert(member)?;
        self.new.push(key);
        if is_ready {
            self.ready += 1;
            self.queue.push_back(key);
        }
        Ok(key)
    }

    /// As in the kernel, the member is reported afresh.
    pub fn modify(&mut self, key: u64, interest: Events, data: u64) {
        self.change(key, |member| {
            member.interest = interest;
            member.data = data;
            member.has_edge = true;
            member.is_disabled = false;
        });
    }

    pub fn update(&mut self, key: u64, events: Events, edges: Events) {
        self.change(key, |member| {
            member.events = events;
            member.has_edge |= edges.concern(member.interest);
        });
    }

    pub fn remove(&mut self, key: u64) {
        self.change(key, |member| member.is_disabled = true);
        self.by_key.remove(key);
    }

    /// Fills `events` from the ready members, each of which then goes to the back.
    pub fn collect(&mut self, events: &mut [libc::epoll_event]) -> usize {
        let mut filled = 0;
        for _ in 0..self.queue.len() {
            let Some(event) = events.get_mut(filled) else { break };
            let Some(key) = self.queue.pop_front() else { break };
            self.change(key, |member| {
                member.is_queued = false;
                if !member.report().is_empty() {
                    *event = libc::epoll_event { events: member.report().bits(), u64: member.data };
                    filled += 1;
                    member.has_edge = false;
                    member.is_disabled = member.interest.contains(Events::ONE_SHOT);
                }
            });
        }
        filled
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut Member<T>)) {
        let Some(member) = self.by_key.get_mut(key) else { return };
        let was_ready = !member.report().is_empty();
        change(member);
        let is_ready = !member.report().is_empty();
        self.ready = self.ready + usize::from(is_ready) - usize::from(was_ready);
        if is_ready && !std::mem::replace(&mut member.is_queued, true) {
            self.queue.push_back(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN: Events = Events::IN;
    const NONE: Events = Events::empty();

    /// The data of the members that one wait with this much room reports.
    fn wait(members: &mut Members<()>, room: usize) -> Vec<u64> {
        let mut events = vec![libc::epoll_event { events: 0, u64: 0 }; room];
        let filled = members.collect(&mut events);
        events[..filled].iter().map(|event| event.u64).collect()
    }

    #[test]
    fn level_triggered_members_take_turns() {
        let mut members = Members::default();
        for data in 0..3 {
            members.add((), IN, data, IN).unwrap();
        }
        assert_eq!(wait(&mut members, 2), [0, 1]);
        assert_eq!(wait(&mut members, 2), [2, 0]);
        assert_eq!(wait(&mut members, 8), [1, 2, 0]);
    }

    #[test]
    fn an_edge_is_reported_once_and_only_if_it_is_of_interest() {
        let mut members = Members::default();
        let key = members.add((), IN | Events::EDGE, 7, IN).unwrap();
        assert_eq!(wait(&mut members, 8), [7]);
        members.update(key, IN | Events::OUT, Events::OUT);
        assert!(!members.has_ready());
        members.update(key, IN, IN);
        assert_eq!(wait(&mut members, 8), [7]);
        assert_eq!(wait(&mut members, 8), []);
    }

    #[test]
    fn a_one_shot_member_is_silent_until_it_is_modified() {
        let mut members = Members::default();
        let key = members.add((), IN | Events::ONE_SHOT, 1, IN).unwrap();
        assert_eq!(wait(&mut members, 8), [1]);
        members.update(key, IN | Events::HANGUP, Events::HANGUP);
        assert_eq!(wait(&mut members, 8), []);
        members.modify(key, IN, 2);
        assert_eq!(wait(&mut members, 8), [2]);
    }

    #[test]
    fn errors_need_no_interest() {
        let mut members = Members::default();
        members.add((), NONE, 1, IN).unwrap();
        members.add((), NONE, 2, Events::ERROR).unwrap();
        assert_eq!(wait(&mut members, 8), [2]);
    }

    #[test]
    fn removed_members_are_not_reported_and_do_not_pile_up() {
        let mut members = Members::default();
        for _ in 0..1000 {
            let key = members.add((), IN, 1, IN).unwrap();
            members.remove(key);
        }
        assert!(!members.has_ready());
        assert_eq!((members.queue.len(), members.new.len()), (1, 1));
        assert_eq!(wait(&mut members, 8), []);
    }
}
