//! Counting an id's acknowledgements against the events that the kernel has reported.

use abi::Result;
use os::heap;

#[derive(Clone, Copy, Default)]
struct Count {
    acknowledged: u32,
    /// Once the kernel's side is gone, how many events it had reported.
    reported: Option<u32>,
}

impl Count {
    /// The counters wrap.
    fn has_reached(&self, target: u32) -> bool {
        self.acknowledged.wrapping_sub(target).cast_signed() >= 0
    }

    fn is_settled(&self) -> bool {
        self.reported.is_some_and(|reported| self.has_reached(reported))
    }
}

/// The kernel counts a multicast group's events for the id as well as for the group.
#[derive(Default)]
pub struct Acks {
    id: Count,
    groups: Vec<(u64, Count)>,
}

impl Acks {
    /// `uid` is the one that the event carried.
    pub fn acknowledge(&mut self, uid: u64) {
        let group = self.groups.iter_mut().find(|(group, _)| *group == uid);
        for count in group.map(|(_, count)| count).into_iter().chain([&mut self.id]) {
            count.acknowledged = count.acknowledged.wrapping_add(1);
        }
    }

    /// For an event that the kernel did not count, and whose acknowledgement is to come.
    pub fn expect_uncounted(&mut self) {
        self.id.acknowledged = self.id.acknowledged.wrapping_sub(1);
    }

    pub fn has_reached(&self, reported: u32) -> bool {
        self.id.has_reached(reported)
    }

    pub fn close(&mut self, reported: u32) {
        self.id.reported = Some(reported);
    }

    /// The id is destroyed, and every event of it is acknowledged.
    pub fn is_settled(&self) -> bool {
        self.id.is_settled()
    }

    pub fn add_group(&mut self, uid: u64) -> Result<()> {
        heap::push(&mut self.groups, (uid, Count::default()))
    }

    pub fn close_group(&mut self, uid: u64, reported: u32) {
        if let Some((_, count)) = self.groups.iter_mut().find(|(group, _)| *group == uid) {
            count.reported = Some(reported);
        }
    }

    pub fn has_group(&self, uid: u64) -> bool {
        self.groups.iter().any(|(group, _)| *group == uid)
    }

    /// Forgets a group of which no event can come any more, and returns its uid.
    pub fn take_settled_group(&mut self) -> Option<u64> {
        let is_over = |(_, count): &(u64, Count)| count.is_settled() || self.id.is_settled();
        let at = self.groups.iter().position(is_over)?;
        Some(self.groups.swap_remove(at).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uncounted_event_is_waited_for_too() {
        let mut acks = Acks::default();
        acks.expect_uncounted();
        acks.close(1);
        acks.acknowledge(4);
        assert!(!acks.is_settled());
        acks.acknowledge(4);
        assert!(acks.is_settled());
    }

    #[test]
    fn the_count_survives_wrapping() {
        let mut acks = Acks::default();
        acks.id.acknowledged = u32::MAX;
        acks.close(0);
        assert!(!acks.is_settled() && acks.has_reached(u32::MAX - 5));
        acks.acknowledge(4);
        assert!(acks.is_settled());
    }

    #[test]
    fn a_group_goes_after_its_own_events_or_with_the_id() {
        let mut acks = Acks::default();
        acks.add_group(1).and(acks.add_group(3)).unwrap();
        acks.close_group(1, 1);
        acks.acknowledge(3);
        assert_eq!(acks.take_settled_group(), None);
        acks.acknowledge(1);
        assert_eq!((acks.take_settled_group(), acks.take_settled_group()), (Some(1), None));
        acks.close(2);
        assert_eq!(acks.take_settled_group(), Some(3));
    }
}
