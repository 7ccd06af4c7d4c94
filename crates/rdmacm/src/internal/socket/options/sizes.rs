//! The sizes of a socket's buffers and queues.

use proto::stream::{MAX_RING, wire};

const MIN_RING: u32 = 4096;
const MIN_QUEUE: u32 = 16;
const MAX_QUEUE: u32 = 0xFFFE;

/// What a connection's resources are made from.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub send_bytes: u32,
    pub receive_bytes: u32,
    /// For both queues, `None` lets a connection use fewer than [`Self::USUAL_QUEUE`] entries.
    pub send_queue: Option<u32>,
    pub receive_queue: Option<u32>,
    pub inline: u32,
    pub iomap_slots: u16,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            send_bytes: 1 << 17,
            receive_bytes: 1 << 17,
            send_queue: None,
            receive_queue: None,
            inline: 64,
            iomap_slots: 0,
        }
    }
}

impl Sizes {
    pub const USUAL_QUEUE: u32 = 384;

    pub fn set_send_bytes(&mut self, bytes: u32) {
        self.send_bytes = bytes.clamp(MIN_RING, MAX_RING);
    }

    pub fn set_receive_bytes(&mut self, bytes: u32) {
        self.receive_bytes = bytes.clamp(MIN_RING, MAX_RING).next_multiple_of(2);
    }

    pub fn set_send_queue(&mut self, entries: u32) {
        self.send_queue = Some(entries.clamp(MIN_QUEUE, MAX_QUEUE));
    }

    pub fn set_receive_queue(&mut self, entries: u32) {
        self.receive_queue = Some(entries.clamp(MIN_QUEUE, MAX_QUEUE));
    }

    pub fn set_inline(&mut self, bytes: u32) {
        self.inline = bytes.min(MAX_QUEUE);
    }

    pub fn set_iomap_slots(&mut self, slots: u32) {
        self.iomap_slots = wire::iomap_slots(slots);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_kept_within_what_the_protocol_can_carry() {
        let mut sizes = Sizes::default();
        for (asked, ring, queue) in [(0, MIN_RING, MIN_QUEUE), (u32::MAX, MAX_RING, MAX_QUEUE)] {
            sizes.set_send_bytes(asked);
            sizes.set_receive_bytes(asked);
            sizes.set_send_queue(asked);
            sizes.set_receive_queue(asked);
            assert_eq!((sizes.send_bytes, sizes.receive_bytes), (ring, ring));
            assert_eq!((sizes.send_queue, sizes.receive_queue), (Some(queue), Some(queue)));
        }
    }

    #[test]
    fn the_receive_ring_can_be_halved() {
        let mut sizes = Sizes::default();
        sizes.set_receive_bytes(5001);
        assert_eq!(sizes.receive_bytes, 5002);
    }
}
