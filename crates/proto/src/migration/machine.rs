//! One end's part in a move and in the return that ends it.
//!
//! The owner reports what the program and the link do, and calls [`Migration::step`] with what TCP
//! shows until that has nothing more to do.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::WINDOW;
use super::wire::{Answer, FRAME_SIZE, Frame, Message, OFFSET_MASK, Parsed, Tag};

const FRAME: u64 = FRAME_SIZE as u64;

/// The leader has connected the link, and writes the first marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Leader,
    Follower,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// The link is up, and calls on TCP are still under way.
    Linked,
    /// New bytes are held back, until each program has read all that is on TCP.
    Draining,
    /// The follower awaits the marker.
    Offered,
    /// The follower has given up, but the marker may still come.
    Guarded,
    /// The leader has written its marker, and awaits the follower's.
    Proposed,
    Rdma,
    /// Our record is written, and the peer's is to come.
    Left,
    /// The peer's record has come. What the ring has already given is dropped from TCP.
    Stripping,
    /// Only our record is missing. It waits for our next byte, or until it can do no harm.
    Owing,
    /// The connection is reset. The ring has the last bytes before the error.
    Broken,
    /// We have closed, and the peer sends no record.
    Closed,
    Tcp,
}

/// Why an end wants the connection on TCP. A later one outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Wish {
    /// This machine goes on minding the socket, or a checkpoint of it will.
    Stay,
    /// The socket is about to be used without this machine, which waits for [`Phase::Tcp`].
    HandOver,
    /// The socket's last descriptor in any process is about to be closed.
    Close,
}

/// Why the link is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Wish,
    Peer,
    LinkLost,
    TimedOut,
    /// The follower lacks a digest that is required.
    Unproven,
    /// Its digest is wrong, or a marker names another link.
    Impostor,
    /// TCP has ended without a record, or holds what it must not.
    Reset,
}

/// Where the program's bytes go, or come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Kernel,
    Ring,
    /// Nowhere before another step. A sender first calls [`Migration::leave`].
    Undecided,
}

/// Digests of the latest bytes on TCP: first of those sent, and then of those received.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub digests: [Option<u32>; 2],
    /// The directions for which a follower must have one.
    pub required: [bool; 2],
    /// Whether a follower without any will do.
    pub is_optional: bool,
}

/// What the kernel's socket shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// A FIN or an error has come. Sample it before the rest.
    pub has_ended: bool,
    /// The first unread bytes, as many as two frames have.
    pub head: &'a [u8],
    pub unread: u64,
    /// How many bytes have ever arrived. Sample it before `unread`.
    pub arrived: u64,
    /// How many were ever written, once no call is under way that could add to them.
    pub written: Option<u64>,
    pub evidence: Evidence,
    /// What is unread came so lately that a peer that closes is still waiting for the answer.
    pub is_fresh: bool,
    /// The peer has had room to send for a while, and has not. So its kernel holds nothing back.
    pub is_quiet: bool,
}

/// A frame, and then the kept bytes from `start` up to `end`. All of it must reach the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Write {
    pub frame: Option<[u8; FRAME_SIZE]>,
    pub start: u64,
    pub end: u64,
}

/// What a step asks for, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Effects {
    pub write: Option<Write>,
    /// How many unread bytes of TCP to drop.
    pub discard: u64,
    pub posts: [Option<Message>; 2],
    /// Drop all that is unread, and make sure that the socket has an error.
    pub resets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Migration {
    role: Role,
    phase: Phase,
    tag: Tag,
    /// Our marker.
    marker: Frame,
    /// From the peer's marker, which is left unread so that every sleeper on the socket wakes.
    peer_ring: Option<(u64, u32)>,
    has_unread_marker: bool,

    // Offsets count from the markers. We keep the bytes from `acked` up to `sent`.
    sent: u64,
    acked: u64,
    received: u64,
    consumed: u64,
    /// The offset of the next unread byte of TCP, after the peer's record.
    position: u64,

    peer_offset: Option<u32>,
    peer_sent_digest: Option<u32>,
    peer_received_digest: Option<Option<u32>>,
    has_peer_aborted: bool,
    has_aborted: bool,

    wish: Option<Wish>,
    cause: Option<Cause>,
    has_expired: bool,
    owes_record: bool,
    /// Our record has said that an answer may be left out.
    has_closed: bool,
}

/// What another holder of the socket needs to finish the return, if this process ends first.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Checkpoint {
    tag: Tag,
    sent: u64,
    acked: u64,
    consumed: u64,
    position: u64,
    phase: u32,
    has_unread_marker: u16,
    owes_record: u16,
}

impl Migration {
    /// `marker` is this end's.
    pub fn new(role: Role, tag: Tag, marker: Frame) -> Self {
        Self {
            role,
            phase: Phase::Linked,
            tag,
            marker,
            peer_ring: None,
            has_unread_marker: false,
            sent: 0,
            acked: 0,
            received: 0,
            consumed: 0,
            position: 0,
            peer_offset: None,
            peer_sent_digest: None,
            peer_received_digest: None,
            has_peer_aborted: false,
            has_aborted: false,
            wish: None,
            cause: None,
            has_expired: false,
            owes_record: false,
            has_closed: false,
        }
    }

    /// Save it before the program or the peer hears of what has changed.
    #[inline]
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            tag: self.tag,
            sent: self.sent,
            acked: self.acked,
            consumed: self.consumed,
            position: self.position,
            phase: self.phase as u32,
            has_unread_marker: self.has_unread_marker.into(),
            owes_record: self.owes_record.into(),
        }
    }

    /// A machine without a link or a receive ring, which hands the socket over.
    pub fn resume(saved: &Checkpoint) -> Option<Self> {
        use Phase::*;
        let phases = [
            Linked, Draining, Offered, Guarded, Proposed, Rdma, Left, Stripping, Owing, Broken, Tcp,
        ];
        let phase = phases.into_iter().find(|&phase| phase as u32 == saved.phase)?;
        saved.sent.checked_sub(saved.acked).filter(|&kept| kept <= WINDOW)?;
        let no_marker = Frame::Marker { qps: [0; 2], ring: (0, 0) };
        Some(Self {
            phase,
            has_unread_marker: saved.has_unread_marker != 0,
            sent: saved.sent,
            acked: saved.acked,
            received: saved.consumed,
            consumed: saved.consumed,
            position: saved.position.min(saved.consumed),
            has_aborted: true,
            wish: Some(Wish::HandOver),
            cause: Some(Cause::Wish),
            owes_record: saved.owes_record != 0,
            ..Self::new(Role::Follower, saved.tag, no_marker)
        })
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn tag(&self) -> Tag {
        self.tag
    }

    pub fn wish(&self) -> Option<Wish> {
        self.wish
    }

    #[inline]
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// The address and key of the peer's ring, while data may be posted to it.
    #[inline]
    pub fn peer_ring(&self) -> Option<(u64, u32)> {
        self.peer_ring.filter(|_| self.phase == Phase::Rdma)
    }

    #[inline]
    pub fn sent(&self) -> u64 {
        self.sent
    }

    #[inline]
    pub fn acked(&self) -> u64 {
        self.acked
    }

    #[inline]
    pub fn consumed(&self) -> u64 {
        self.consumed
    }

    /// Whether TCP, after the peer's record, has yet to bring bytes that are consumed already.
    pub fn is_behind(&self) -> bool {
        self.position < self.consumed
    }

    /// Whether bytes that the program has sent would be lost with the process.
    pub fn keeps_bytes(&self) -> bool {
        self.send_route() == Route::Ring
    }

    /// Whether the link is still of use. What it has put in the ring may be, even if it is not.
    pub fn needs_link(&self) -> bool {
        self.keeps_bytes() || self.phase == Phase::Linked
    }

    #[inline]
    pub fn send_route(&self) -> Route {
        match self.phase {
            Phase::Draining | Phase::Offered | Phase::Proposed | Phase::Rdma => Route::Ring,
            _ if self.owes_record => Route::Undecided,
            _ => Route::Kernel,
        }
    }

    #[inline]
    pub fn receive_route(&self) -> Route {
        match self.phase {
            Phase::Linked | Phase::Draining | Phase::Owing | Phase::Tcp => Route::Kernel,
            Phase::Offered | Phase::Guarded | Phase::Closed => Route::Undecided,
            _ => Route::Ring,
        }
    }

    /// How many more bytes the send ring takes.
    #[inline]
    pub fn room(&self) -> u64 {
        WINDOW - (self.sent - self.acked)
    }

    /// How many bytes the receive ring has for the program. An unproven peer's do not count.
    #[inline]
    pub fn readable(&self) -> u64 {
        let is_open = self.receive_route() == Route::Ring && self.peer_ring.is_some();
        if is_open { self.received - self.consumed } else { 0 }
    }

    /// The program has put so many bytes in the send ring.
    #[inline]
    pub fn send(&mut self, count: u64) {
        debug_assert!(self.keeps_bytes() && count <= self.room());
        self.sent += count;
    }

    /// The program has taken so many from the receive ring.
    #[inline]
    pub fn consume(&mut self, count: u64) {
        debug_assert!(count <= self.readable());
        self.consumed += count;
    }

    /// One that breaks the protocol loses the link. `posted` bounds what the peer can have had.
    #[inline]
    pub fn on_message(&mut self, message: Message, posted: u64) {
        let (length, consumed): (u64, u64) = match message {
            Message::Data { length, consumed } => (length.into(), consumed.into()),
            Message::Consumed(count) => (0, count.into()),
            Message::Frozen(offset) => return self.peer_offset = Some(offset),
            Message::Sent(digest) => return self.peer_sent_digest = digest,
            Message::Drained(digest) => return self.peer_received_digest = Some(digest),
            Message::Abort => return self.has_peer_aborted = true,
        };
        if self.cause == Some(Cause::LinkLost) {
            return;
        }
        let fits = self.received - self.consumed + length <= WINDOW;
        match self.phase {
            Phase::Proposed | Phase::Rdma if fits && self.acked + consumed <= posted => {
                self.received += length;
                self.acked += consumed;
            }
            Phase::Left if fits => self.received += length,
            _ => self.lose_link(),
        }
    }

    pub fn lose_link(&mut self) {
        self.cause.get_or_insert(Cause::LinkLost);
    }

    pub fn leave(&mut self, wish: Wish) {
        self.wish = self.wish.max(Some(wish));
        self.cause.get_or_insert(Cause::Wish);
    }

    /// The phase has lasted too long. The leader must give up well before an offer expires.
    pub fn expire(&mut self) {
        self.has_expired = true;
        self.cause.get_or_insert(Cause::TimedOut);
    }

    /// A [`Write`] has failed, so the stream has a gap.
    pub fn fail(&mut self) -> Effects {
        self.cause = Some(Cause::Reset);
        self.owes_record = false;
        self.enter(Phase::Broken);
        Effects { resets: true, ..Effects::default() }
    }

    /// `None` if there is nothing to do until something happens.
    pub fn step(&mut self, facts: &Facts<'_>) -> Option<Effects> {
        match self.phase {
            Phase::Linked | Phase::Draining => self.drain(facts),
            Phase::Offered | Phase::Guarded => self.await_marker(facts),
            Phase::Proposed | Phase::Rdma | Phase::Left => self.await_record(facts),
            Phase::Stripping | Phase::Owing => self.finish(facts),
            Phase::Broken if self.readable() == 0 || self.wish > Some(Wish::Stay) => {
                self.enter(Phase::Tcp);
                Some(Effects::default())
            }
            Phase::Broken | Phase::Closed | Phase::Tcp => None,
        }
    }

    /// Without what no later step reads, so that the model has fewer states to tell apart.
    #[cfg(test)]
    pub(super) fn without_history(mut self) -> Self {
        use Phase::*;
        let takes_data = matches!(self.phase, Proposed | Rdma | Left);
        if !takes_data || self.cause != Some(Cause::LinkLost) {
            self.cause = self.cause.and(Some(Cause::Wish));
        }
        if !matches!(self.phase, Linked | Draining) {
            (self.peer_offset, self.peer_sent_digest, self.peer_received_digest) =
                (None, None, None);
        }
        if !matches!(self.phase, Linked | Draining | Offered | Guarded) {
            (self.has_aborted, self.has_peer_aborted, self.has_expired) = (false, false, false);
        }
        self
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.has_expired = false;
    }

    fn drain(&mut self, facts: &Facts<'_>) -> Option<Effects> {
        if self.has_peer_aborted || facts.has_ended {
            self.cause.get_or_insert(Cause::Peer);
        }
        if self.cause.is_some() {
            return Some(self.give_up(Phase::Tcp));
        }
        if self.phase == Phase::Linked {
            let offset = facts.written? as u32 & OFFSET_MASK;
            self.enter(Phase::Draining);
            return Some(post([Some(Message::Frozen(offset)), None]));
        }
        if facts.unread > 0 || self.peer_offset != Some(facts.arrived as u32 & OFFSET_MASK) {
            return None;
        }
        if self.role == Role::Follower {
            let [sent, received] = facts.evidence.digests;
            self.enter(Phase::Offered);
            return Some(post([Some(Message::Sent(sent)), Some(Message::Drained(received))]));
        }
        self.cause = judge(&facts.evidence, [self.peer_received_digest?, self.peer_sent_digest]);
        if self.cause.is_some() {
            return Some(self.give_up(Phase::Tcp));
        }
        self.enter(Phase::Proposed);
        Some(self.write_marker())
    }

    /// Before our marker, what was held back can simply go on TCP.
    fn give_up(&mut self, phase: Phase) -> Effects {
        self.enter(phase);
        Effects { write: self.write_kept(None), ..self.abort() }
    }

    fn abort(&mut self) -> Effects {
        let is_first = !std::mem::replace(&mut self.has_aborted, true);
        post([is_first.then_some(Message::Abort), None])
    }

    fn await_marker(&mut self, facts: &Facts<'_>) -> Option<Effects> {
        let is_offered = self.phase == Phase::Offered;
        match Frame::parse(facts.head, self.tag) {
            Parsed::Frame(marker) if is_offered && self.take_marker(marker) => {
                // A leader that has left already, or is about to be left, needs only a record.
                self.enter(Phase::Rdma);
                let stays = self.cause.is_none() && facts.unread == FRAME && !facts.has_ended;
                if stays {
                    return Some(self.write_marker());
                }
                self.cause.get_or_insert(Cause::Peer);
                Some(Effects::default())
            }
            Parsed::Frame(_) => Some(self.fail()),
            // More than the leader's own nonce is no accident.
            Parsed::Incomplete if facts.head.len() > size_of::<Tag>() / 2 => {
                (facts.has_ended || self.has_expired).then(|| self.fail())
            }
            Parsed::Incomplete if !facts.has_ended && !self.has_peer_aborted => {
                if self.has_expired {
                    let next = if is_offered { Phase::Guarded } else { Phase::Tcp };
                    return Some(self.give_up(next));
                }
                // Only the leader knows whether its marker is on the way, so we ask it to stop.
                (self.cause.is_some() && !self.has_aborted).then(|| self.abort())
            }
            _ => {
                self.cause.get_or_insert(Cause::Peer);
                Some(self.give_up(Phase::Tcp))
            }
        }
    }

    fn take_marker(&mut self, frame: Frame) -> bool {
        let (Frame::Marker { qps: [theirs, ours], ring }, Frame::Marker { qps, .. }) =
            (frame, self.marker)
        else {
            return false;
        };
        if qps != [ours, theirs] {
            self.cause.get_or_insert(Cause::Impostor);
        }
        // An end that is leaving may have freed its ring. The peer will resend what was in it.
        self.peer_ring = Some(ring).filter(|_| self.cause.is_none());
        self.has_unread_marker = true;
        true
    }

    fn write_marker(&self) -> Effects {
        let frame = Some(self.marker.encode(self.tag));
        Effects { write: Some(Write { frame, start: 0, end: 0 }), ..Effects::default() }
    }

    fn await_record(&mut self, facts: &Facts<'_>) -> Option<Effects> {
        let skipped = if self.has_unread_marker { FRAME_SIZE } else { 0 };
        match Frame::parse(facts.head.get(skipped..).unwrap_or(&[]), self.tag) {
            Parsed::Frame(Frame::Record { consumed, start, answer })
                if (self.acked..=self.sent).contains(&consumed) && start <= self.consumed =>
            {
                self.cause.get_or_insert(Cause::Peer);
                self.acked = consumed;
                self.position = start;
                Some(self.take_record(answer, facts))
            }
            Parsed::Frame(marker)
                if self.phase != Phase::Rdma
                    && !self.has_unread_marker
                    && self.take_marker(marker) =>
            {
                if self.phase == Phase::Proposed {
                    self.phase = Phase::Rdma;
                }
                Some(Effects::default())
            }
            // It would turn our close into a reset.
            _ if self.phase == Phase::Left && self.has_unread_marker => {
                Some(self.discard_frames(0))
            }
            Parsed::Incomplete if !facts.has_ended => {
                let leaves = self.phase != Phase::Left && self.cause.is_some();
                leaves.then(|| self.write_first_record())
            }
            _ if self.has_closed => {
                self.enter(Phase::Closed);
                Some(Effects::default())
            }
            _ => Some(self.fail()),
        }
    }

    fn write_first_record(&mut self) -> Effects {
        let answer = match self.wish {
            Some(Wish::HandOver) => Answer::Now,
            Some(Wish::Close) => Answer::IfFresh,
            _ => Answer::WhenSafe,
        };
        self.has_closed = answer == Answer::IfFresh;
        self.enter(Phase::Left);
        Effects { write: self.write_record(answer), ..self.discard_frames(0) }
    }

    fn take_record(&mut self, answer: Answer, facts: &Facts<'_>) -> Effects {
        let is_wanted = match answer {
            Answer::Now => true,
            // A FIN so soon is a shutdown, after which the peer may yet hand the socket over.
            Answer::WhenSafe => facts.is_fresh,
            Answer::IfFresh => facts.is_fresh && !facts.has_ended,
        };
        let write = match answer {
            _ if self.phase == Phase::Left => None,
            Answer::IfFresh if !is_wanted => self.write_kept(None),
            _ if is_wanted || self.sent > self.acked => self.write_record(Answer::WhenSafe),
            _ => {
                self.owes_record = true;
                None
            }
        };
        self.enter(Phase::Stripping);
        Effects { write, ..self.discard_frames(1) }
    }

    fn discard_frames(&mut self, records: u64) -> Effects {
        let markers = u64::from(std::mem::take(&mut self.has_unread_marker));
        Effects { discard: (markers + records) * FRAME, ..Effects::default() }
    }

    fn finish(&mut self, facts: &Facts<'_>) -> Option<Effects> {
        if self.owes_record && (self.wish.is_some() || facts.is_quiet && !facts.has_ended) {
            self.owes_record = false;
            if self.phase == Phase::Owing {
                self.enter(Phase::Tcp);
            }
            return Some(Effects { write: self.write_record(Answer::WhenSafe), ..post([None; 2]) });
        }
        if self.phase == Phase::Owing {
            return None;
        }
        let discard = (self.consumed - self.position).min(facts.unread);
        if discard > 0 {
            self.position += discard;
            return Some(Effects { discard, ..Effects::default() });
        }
        // The ring serves until TCP has caught up with it, so that no readable byte goes away.
        let has_caught_up = facts.unread >= self.readable() || self.wish > Some(Wish::Stay);
        if self.position == self.consumed && has_caught_up {
            // TCP gives the rest, so a later failure must not bring the ring's copy back.
            self.received = self.consumed;
            self.enter(if self.owes_record { Phase::Owing } else { Phase::Tcp });
            return Some(Effects::default());
        }
        facts.has_ended.then(|| self.fail())
    }

    fn write_record(&mut self, answer: Answer) -> Option<Write> {
        let record = Frame::Record { consumed: self.consumed, start: self.acked, answer };
        self.write_kept(Some(record))
    }

    fn write_kept(&mut self, frame: Option<Frame>) -> Option<Write> {
        let write = Write {
            frame: frame.map(|frame| frame.encode(self.tag)),
            start: self.acked,
            end: self.sent,
        };
        if frame.is_none() {
            self.acked = self.sent;
        }
        (frame.is_some() || write.start < write.end).then_some(write)
    }
}

fn post(posts: [Option<Message>; 2]) -> Effects {
    Effects { posts, ..Effects::default() }
}

/// Why the leader must not write its marker. `theirs` are in the order of our directions.
fn judge(ours: &Evidence, theirs: [Option<u32>; 2]) -> Option<Cause> {
    let pairs = || ours.digests.into_iter().zip(theirs).filter_map(|(a, b)| a.zip(b));
    let lacks_one = ours.required.into_iter().zip(theirs).any(|(is, it)| is && it.is_none());
    if pairs().any(|(a, b)| a != b) {
        Some(Cause::Impostor)
    } else if !ours.is_optional && (lacks_one || pairs().next().is_none()) {
        Some(Cause::Unproven)
    } else {
        None
    }
}
