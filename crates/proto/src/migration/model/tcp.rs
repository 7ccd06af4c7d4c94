//! The kernel's part: a TCP socket whose segments take any time.

use crate::migration::wire::{FRAME_SIZE, Frame, Tag};

/// It starts like a program's first byte, which therefore cannot be told from a frame at once.
pub const TAG: Tag = [1; 16];
/// Where TCP may split a frame. A marker that is cut off within its first nonce is not known as one.
const SPLIT: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Segment {
    /// A program numbers its bytes from 1.
    Byte(u8),
    FrameStart(Frame),
    FrameRest(Frame),
    Fin,
}

impl Segment {
    fn length(self) -> u64 {
        match self {
            Self::Byte(_) => 1,
            Self::FrameStart(_) => SPLIT as u64,
            Self::FrameRest(_) => (FRAME_SIZE - SPLIT) as u64,
            Self::Fin => 0,
        }
    }
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Socket {
    pub written: u64,
    pub arrived: u64,
    /// In the send queue or on the wire. A reset can overtake any of it, as if it were unsent.
    pub outgoing: Vec<Segment>,
    pub unread: Vec<Segment>,
    pub sends_reset: bool,
    pub is_shut: bool,
    pub is_closed: bool,
    pub has_fin: bool,
    pub has_error: bool,
}

impl Socket {
    pub fn write(&mut self, segment: Segment) {
        self.written += segment.length();
        self.outgoing.push(segment);
    }

    pub fn peek(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for segment in &self.unread {
            match segment {
                Segment::Byte(byte) => bytes.push(*byte),
                Segment::FrameStart(frame) => bytes.extend(&frame.encode(TAG)[..SPLIT]),
                Segment::FrameRest(frame) => bytes.extend(&frame.encode(TAG)[SPLIT..]),
                Segment::Fin => {}
            }
        }
        bytes
    }

    pub fn discard(&mut self, mut count: u64) -> Result<(), &'static str> {
        while count > 0 {
            let first = self.unread.first().and_then(|first| count.checked_sub(first.length()));
            count = first.ok_or("a discard takes what has not come, or part of a frame")?;
            self.unread.remove(0);
        }
        Ok(())
    }

    pub fn shut_down(&mut self) {
        if !std::mem::replace(&mut self.is_shut, true) && !self.has_error {
            self.write(Segment::Fin);
        }
    }

    pub fn close(&mut self, has_zero_linger: bool) {
        if has_zero_linger || !self.unread.is_empty() {
            self.reset();
        }
        self.shut_down();
        (self.is_closed, self.has_fin, self.written, self.arrived) = (true, false, 0, 0);
    }

    pub fn reset(&mut self) {
        self.sends_reset |= !self.has_error;
        self.has_error = true;
        self.has_fin = false;
        self.unread.clear();
    }

    pub fn deliver(&mut self, peer: &mut Self) {
        let segment = self.outgoing.remove(0);
        match segment {
            _ if peer.has_error => {}
            Segment::Fin => peer.has_fin = !peer.is_closed,
            _ if peer.is_closed => peer.reset(),
            _ => {
                peer.arrived += segment.length();
                peer.unread.push(segment);
            }
        }
    }

    /// As on Linux, what has already arrived can still be read.
    pub fn deliver_reset(&mut self, peer: &mut Self) {
        self.sends_reset = false;
        peer.has_error = true;
        self.outgoing.clear();
        peer.outgoing.clear();
    }

    pub fn has_frame_under_way(&self) -> bool {
        self.outgoing.iter().any(|it| matches!(it, Segment::FrameRest(_)))
    }

    pub fn has_marker_under_way(&self) -> bool {
        self.outgoing.iter().any(|it| matches!(it, Segment::FrameRest(Frame::Marker { .. })))
    }
}
