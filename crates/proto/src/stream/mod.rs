//! The stream protocol as a machine of counters: requests and completions go in, and
//! descriptions of work come out. The bytes themselves stay in two rings that it never touches.
//!
//! A byte is accepted only when the peer has room and credit for it. So whatever was accepted
//! can be delivered without any help from the peer's program.

mod flight;
#[cfg(test)]
mod tests;
pub mod wire;

pub use flight::Receipt;

use flight::Flight;
use wire::{Ending, Extent, Hello, IOMAP_SIZE, Iomap, Message, OFFER_SIZE, OFFER_SLOTS, Violation};

/// The most that either ring can hold: a message's length has 29 bits.
pub const MAX_RING: u32 = 1 << 28;
/// Small sends are merged once this many writes are unfinished.
const MERGE_AFTER: u32 = 4;
/// Merged bytes leave when there are this many.
const MERGE_UP_TO: u64 = 8192;
/// Waiting bytes split at most at the end of the ring and at the end of an offer.
const CREDITS_TO_FLUSH: u16 = 3;
/// A stream is called writable only with this much room, so that a send after a poll does not block.
const WRITABLE_ROOM: u32 = 16 * 1024;

/// One place in a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub offset: usize,
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Payload {
    None,
    Ring(Span),
    /// In the peer's byte order.
    Offer(Extent),
    /// In the peer's byte order.
    Iomap(Iomap),
    /// The target is read, and not written.
    Read,
}

/// A write, a message, or a write and then its message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub payload: Payload,
    pub target: Extent,
    pub message: Option<Message>,
    /// For [`Machine::finished`]. Without one, the work is to have no completion.
    pub receipt: Option<Receipt>,
}

impl Work {
    fn new(payload: Payload, target: Extent, message: Option<Message>) -> Self {
        Self { payload, target, message, receipt: None }
    }

    fn bare(message: Option<Message>) -> Self {
        Self::new(Payload::None, Extent::default(), message)
    }
}

pub struct Machine {
    own: Hello,
    peer: Hello,
    flight: Flight,
    /// Whether an answer may go without a completion. Delivery is then learnt only later.
    pub saves_completions: bool,
    /// When false, data is discarded and answered with a reset, as TCP does after `SHUT_RDWR`.
    pub takes_data: bool,
    has_discarded: bool,
    /// Data has arrived since we last wrote some.
    is_answering: bool,

    // Positions in the send ring, counted from the start of the stream.
    send_ring: u32,
    accepted: u64,
    posted: u64,
    delivered: u64,
    /// What is left of the peer's offers, oldest first.
    offers: [Extent; OFFER_SLOTS as usize],
    next_own_slot: u32,
    messages_sent: u16,
    message_limit: u16,
    ending: Option<Ending>,
    ending_sent: Option<Ending>,

    // Positions in the receive ring, counted from the start of the stream.
    offered: u64,
    arrived: u64,
    consumed: u64,
    next_peer_slot: u32,
    messages_received: u16,
    messages_at_last_grant: u16,
    /// One more than the highest iomap slot that the peer has filled.
    iomaps_seen: u32,
    peer_ending: Option<Ending>,
}

impl Machine {
    /// Our first offer is the whole receive ring, whose size is even; later ones are its halves.
    pub fn new(own: Hello, peer: Hello, send_ring: u32, work_limit: u32) -> Self {
        Self {
            own,
            peer,
            flight: Flight::new(work_limit, send_ring / 4),
            saves_completions: false,
            takes_data: true,
            has_discarded: false,
            is_answering: false,
            send_ring,
            accepted: 0,
            posted: 0,
            delivered: 0,
            offers: [peer.first_offer, Extent::default()],
            next_own_slot: 1,
            messages_sent: 0,
            message_limit: peer.credits,
            ending: None,
            ending_sent: None,
            offered: own.first_offer.length.into(),
            arrived: 0,
            consumed: 0,
            next_peer_slot: 1,
            messages_received: 0,
            messages_at_last_grant: 0,
            iomaps_seen: 0,
            peer_ending: None,
        }
    }

    pub fn swaps(&self) -> bool {
        self.own.big_endian != self.peer.big_endian
    }

    pub fn peer_iomap_slots(&self) -> usize {
        self.peer.iomap_slots.into()
    }

    pub fn iomaps_seen(&self) -> usize {
        self.iomaps_seen as usize
    }

    pub fn peer_ending(&self) -> Option<Ending> {
        self.peer_ending
    }

    pub fn has_discarded(&self) -> bool {
        self.has_discarded
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    pub fn consumed(&self) -> u64 {
        self.consumed
    }

    pub fn works_started(&self) -> u64 {
        self.flight.started()
    }

    pub fn works_finished(&self) -> u64 {
        self.flight.finished()
    }

    fn credits(&self) -> u16 {
        self.message_limit.wrapping_sub(self.messages_sent)
    }

    /// Bytes that were accepted and wait to be posted.
    pub fn waiting(&self) -> u64 {
        self.accepted - self.posted
    }

    /// Bytes that were accepted and are not known to have arrived.
    pub fn undelivered(&self) -> u64 {
        self.accepted - self.delivered
    }

    fn ring_room(&self) -> u64 {
        u64::from(self.send_ring) - self.undelivered()
    }

    /// How many more bytes the peer can take.
    pub fn peer_room(&self) -> u64 {
        let offered: u64 = self.offers.iter().map(|offer| u64::from(offer.length)).sum();
        if self.credits() < CREDITS_TO_FLUSH.min(self.peer.credits) {
            0
        } else {
            offered - self.waiting()
        }
    }

    pub fn is_writable(&self) -> bool {
        let enough = writable_room(self.peer.first_offer.length).min(self.send_ring.div_ceil(2));
        self.ring_room().min(self.peer_room()) >= enough.into()
    }

    /// Takes up to `wanted` bytes, which the caller puts at the returned place.
    pub fn accept(&mut self, wanted: usize) -> Span {
        let room = self.ring_room().min(self.peer_room()).min(wanted as u64);
        let span = span_at(self.accepted, room, self.send_ring);
        self.accepted += span.length as u64;
        span
    }

    /// The unread bytes after the first `skipped`, as far as they lie in one piece.
    pub fn unread(&self, skipped: usize) -> Span {
        let from = (self.consumed + skipped as u64).min(self.arrived);
        span_at(from, self.arrived - from, self.own.first_offer.length)
    }

    pub fn unread_count(&self) -> usize {
        (self.arrived - self.consumed) as usize
    }

    /// The most unread bytes that a reader can count on, whatever it has consumed, from a writer
    /// that sends only while it is writable.
    pub fn sure_capacity(&self) -> usize {
        let ring = self.own.first_offer.length;
        (ring / 2 - writable_room(ring)) as usize
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed = (self.consumed + count as u64).min(self.arrived);
    }

    /// Queues `ending` behind the bytes already accepted.
    pub fn end(&mut self, ending: Ending) {
        if Some(ending) > self.ending {
            self.ending = Some(ending);
        }
    }

    /// Whether all that was accepted, and the ending if there is one, has been delivered.
    pub fn is_drained(&self) -> bool {
        self.flight.is_empty() && self.waiting() == 0 && self.ending == self.ending_sent
    }

    /// Takes in a message. `take_offer` copies a slot of our table out and clears it.
    pub fn receive(
        &mut self,
        word: u32,
        take_offer: impl FnOnce(usize) -> Extent,
    ) -> Result<(), Violation> {
        match Message::parse(word)? {
            Message::Data(_) if self.peer_ending.is_some() => {
                return Err(Violation("data follows the end"));
            }
            Message::Data(length) if u64::from(length) > self.offered - self.arrived => {
                return Err(Violation("a length is beyond the offered buffer"));
            }
            Message::Data(_) if !self.takes_data => {
                self.has_discarded = true;
                self.end(Ending::Reset);
            }
            Message::Data(length) => {
                self.arrived += u64::from(length);
                self.is_answering = true;
                self.messages_received = self.messages_received.wrapping_add(1);
            }
            Message::Grant(limit) => {
                if !(self.credits()..=self.peer.credits)
                    .contains(&limit.wrapping_sub(self.messages_sent))
                {
                    return Err(Violation("a grant of credits is impossible"));
                }
                self.message_limit = limit;
                // A slot is written again only after its offer was used up, so there is a place.
                if let Some(free) = self.offers.iter_mut().find(|offer| offer.length == 0) {
                    *free = take_offer(self.next_own_slot as usize);
                    if free.wraps() {
                        *free = Extent::default();
                        return Err(Violation("an offered buffer is impossible"));
                    }
                    self.next_own_slot =
                        (self.next_own_slot + u32::from(free.length > 0)) % OFFER_SLOTS;
                }
            }
            Message::Iomap(slot) if slot >= self.own.iomap_slots.into() => {
                return Err(Violation("an iomap index is beyond the table"));
            }
            Message::Iomap(slot) => self.iomaps_seen = self.iomaps_seen.max(slot + 1),
            Message::End(ending) if Some(ending) > self.peer_ending => {
                self.peer_ending = Some(ending)
            }
            Message::End(_) | Message::Ignored => {}
        }
        Ok(())
    }

    /// Work finishes in the order in which it was given out.
    pub fn finished(&mut self, receipt: Receipt) {
        self.flight.finish(receipt);
        self.delivered = (self.delivered + u64::from(receipt.ring_bytes)).min(self.posted);
    }

    /// Whether a small send would now wait to be merged with later ones.
    fn is_merging(&self) -> bool {
        self.flight.writes() >= MERGE_AFTER && self.waiting() < MERGE_UP_TO && self.ending.is_none()
    }

    /// The next work to post. With `flush`, no bytes are kept back for merging.
    pub fn next_work(&mut self, flush: bool) -> Option<Work> {
        if !self.can_start() || self.peer_ending > Some(Ending::Shutdown) {
            return None;
        }
        match self.grant().or_else(|| self.data(flush)).or_else(|| self.end_message()) {
            Some(work) => Some(self.started(work)),
            None if self.flight.has_unsignalled() && !self.saves_completions => self.probe(),
            None => None,
        }
    }

    pub fn can_start(&self) -> bool {
        self.flight.has_room()
    }

    fn started(&mut self, work: Work) -> Work {
        let ring_bytes =
            if let Payload::Ring(span) = work.payload { span.length as u32 } else { 0 };
        self.posted += u64::from(ring_bytes);
        let is_answer = ring_bytes > 0 && std::mem::take(&mut self.is_answering);
        Work { receipt: self.flight.start(ring_bytes, is_answer && self.saves_completions), ..work }
    }

    /// Credits come back as messages arrive, not as they are read: we keep no queue of them.
    fn grant(&mut self) -> Option<Work> {
        let (ring, half) = (self.own.first_offer, self.own.first_offer.length / 2);
        let has_free_half = self.offered - self.consumed <= half.into();
        let spent = self.messages_received.wrapping_sub(self.messages_at_last_grant);
        let is_wanted = self.peer_ending.is_none() && self.ending_sent <= Some(Ending::Shutdown);
        if !is_wanted || (!has_free_half && spent < self.own.credits.div_ceil(2)) {
            return None;
        }
        self.messages_at_last_grant = self.messages_received;
        let mut work =
            Work::bare(Some(Message::Grant(self.messages_received.wrapping_add(self.own.credits))));
        if has_free_half {
            let offer = ring.part(self.offered % u64::from(ring.length), half);
            work.payload = Payload::Offer(if self.swaps() { offer.swapped() } else { offer });
            work.target = self
                .peer
                .table
                .part(u64::from(self.next_peer_slot) * OFFER_SIZE as u64, OFFER_SIZE as u32);
            self.offered += u64::from(half);
            self.next_peer_slot = (self.next_peer_slot + 1) % self.peer.table.length;
        }
        Some(work)
    }

    fn data(&mut self, flush: bool) -> Option<Work> {
        if self.waiting() == 0 || self.credits() == 0 || (self.is_merging() && !flush) {
            return None;
        }
        let [offer, later] = self.offers;
        let span = span_at(self.posted, self.waiting().min(offer.length.into()), self.send_ring);
        let length = span.length as u32;
        let rest = offer.part(length.into(), offer.length - length);
        self.offers = if rest.length == 0 { [later, Extent::default()] } else { [rest, later] };
        self.messages_sent = self.messages_sent.wrapping_add(1);
        Some(Work::new(Payload::Ring(span), offer.part(0, length), Some(Message::Data(length))))
    }

    fn end_message(&mut self) -> Option<Work> {
        let ending =
            self.ending.filter(|_| self.waiting() == 0 && self.ending != self.ending_sent)?;
        self.ending_sent = Some(ending);
        Some(Work::bare(Some(Message::End(ending))))
    }

    /// Work that only the peer's adapter answers: an empty write, or a read of one byte. iWARP needs
    /// the read, since there a write is complete once TCP has it.
    pub fn probe(&mut self) -> Option<Work> {
        let payload = if self.peer.answers_reads { Payload::Read } else { Payload::None };
        let target = self.peer.table.part(0, self.peer.answers_reads.into());
        self.can_start().then(|| self.started(Work::new(payload, target, None)))
    }

    /// A message that says only that this end is connected. It takes no credit.
    pub fn greeting(&mut self) -> Option<Work> {
        self.can_start().then(|| self.started(Work::bare(Some(Message::Ignored))))
    }

    /// Tells the peer what its `slot` now maps.
    pub fn announce(&mut self, slot: u16, map: Iomap) -> Option<Work> {
        let swapped = Iomap { offset: map.offset.swap_bytes(), extent: map.extent.swapped() };
        let at = u64::from(self.peer.table.length) * OFFER_SIZE as u64
            + u64::from(slot) * IOMAP_SIZE as u64;
        let work = Work::new(
            Payload::Iomap(if self.swaps() { swapped } else { map }),
            self.peer.table.part(at, IOMAP_SIZE as u32),
            Some(Message::Iomap(slot.into())),
        );
        self.can_start().then(|| self.started(work))
    }

    /// Takes bytes for the start of `target`, in order with the stream. The caller puts them in
    /// the ring before it posts the work.
    pub fn write_direct(&mut self, target: Extent, wanted: usize) -> Option<(Span, Work)> {
        let room = self.ring_room().min(target.length.into()).min(wanted as u64);
        if room == 0 || self.waiting() > 0 || !self.can_start() {
            return None;
        }
        let span = span_at(self.accepted, room, self.send_ring);
        self.accepted += span.length as u64;
        let work = Work::new(Payload::Ring(span), target.part(0, span.length as u32), None);
        Some((span, self.started(work)))
    }
}

fn writable_room(receive_ring: u32) -> u32 {
    WRITABLE_ROOM.min(receive_ring.div_ceil(4))
}

/// Up to `length` bytes from a position in a stream, cut at the end of its ring.
fn span_at(position: u64, length: u64, ring: u32) -> Span {
    let offset = position % u64::from(ring);
    Span { offset: offset as usize, length: length.min(u64::from(ring) - offset) as usize }
}
