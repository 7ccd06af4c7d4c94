//! One end of a stream: messages and completions go in, and descriptions of work come out.

use super::allowance::Allowance;
use super::flight::{Flight, Receipt};
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::place::{Place, Span};
use super::wire::*;

/// Small sends are merged once this many writes are unfinished.
const MERGE_AFTER: u32 = 4;
/// Merged bytes leave when there are this many.
const MERGE_UP_TO: u64 = 8192;
/// A stream is called writable only with this much room, so that a send after a poll does not block.
const WRITABLE_ROOM: u32 = 16 * 1024;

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

    fn bare(message: Message) -> Self {
        Self::new(Payload::None, Extent::default(), Some(message))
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

    pub outbound: Outbound,
    allowance: Allowance,
    writable_room: u32,
    owes_release: bool,
    ending: Option<Ending>,
    ending_sent: Option<Ending>,

    pub inbound: Inbound,
    next_peer_slot: u32,
    messages_received: u16,
    messages_at_last_grant: u16,
    /// One more than the highest iomap slot that the peer has filled.
    iomaps_seen: u32,
    peer_ending: Option<Ending>,
}

impl Machine {
    pub fn new(own: Hello, peer: Hello, outbound: Outbound, work_limit: u32) -> Self {
        Self {
            own,
            peer,
            flight: Flight::new(work_limit),
            saves_completions: false,
            takes_data: true,
            has_discarded: false,
            is_answering: false,
            writable_room: writable_room(peer.receive_bytes()).min(outbound.capacity().div_ceil(2)),
            outbound,
            allowance: Allowance::new(&peer),
            owes_release: false,
            ending: None,
            ending_sent: None,
            inbound: Inbound::new(own.first_offer, own.receive_bytes()),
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

    pub fn is_answering(&self) -> bool {
        self.is_answering
    }

    pub fn flight(&self) -> &Flight {
        &self.flight
    }

    /// How many more bytes the peer can take.
    #[inline]
    pub fn peer_room(&self) -> u64 {
        self.allowance.room(&self.outbound)
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        let enough = self.allowance.sure_room(&self.outbound).min(self.writable_room.into());
        self.outbound.room().min(self.peer_room()) >= enough
    }

    /// Where up to `wanted` bytes can go. Fill it, and tell [`Outbound::accept`].
    #[inline]
    pub fn next_place(&self, wanted: usize) -> Place {
        self.outbound.next_place(self.peer_room().min(wanted as u64))
    }

    /// The most unread bytes that a reader can count on, whatever it has consumed, from a writer
    /// that sends only while it is writable.
    pub fn sure_capacity(&self) -> usize {
        let capacity = self.inbound.capacity();
        (capacity / 2 - writable_room(capacity)) as usize
    }

    /// Asks for the offers back, which frees an earlier receive ring. A peer that cannot be asked
    /// keeps them until it has filled them, or has ended its stream.
    pub fn recall_offers(&mut self) {
        if self.peer_ending.is_some() {
            self.inbound.withdraw_offers();
        } else if self.peer.capacity.is_some() {
            self.inbound.recall();
        }
    }

    /// Queues `ending` behind the bytes already accepted.
    pub fn end(&mut self, ending: Ending) {
        if Some(ending) > self.ending {
            self.ending = Some(ending);
        }
    }

    /// Whether all that was accepted, and the ending if there is one, has been delivered.
    pub fn is_drained(&self) -> bool {
        self.flight.is_empty() && self.outbound.waiting() == 0 && self.ending == self.ending_sent
    }

    /// Takes in a message. `take_offer` copies a slot of our table out and clears it.
    #[inline]
    pub fn receive(
        &mut self,
        word: u32,
        take_offer: impl FnOnce(usize) -> Extent,
    ) -> Result<(), Violation> {
        match Message::parse(word)? {
            Message::Data(length) => self.receive_data(length)?,
            Message::ShortData(..) if self.peer.capacity.is_none() => return Err(RESERVED_TYPE),
            Message::ShortData(length, limit) => {
                self.allowance.grant_credits(limit)?;
                self.receive_data(length)?;
            }
            Message::Grant(limit, promise) => self.allowance.grant(limit, promise, take_offer)?,
            Message::Iomap(slot) if slot >= self.own.iomap_slots.into() => {
                return Err(Violation("an iomap index is beyond the table"));
            }
            Message::Iomap(slot) => self.iomaps_seen = self.iomaps_seen.max(slot + 1),
            Message::End(ending) if Some(ending) > self.peer_ending => {
                self.peer_ending = Some(ending);
                self.inbound.withdraw_offers();
            }
            Message::Recall | Message::Release if self.peer.capacity.is_none() => {}
            Message::Recall => {
                self.allowance.release();
                self.owes_release = true;
            }
            Message::Release if !self.inbound.on_release() && self.peer_ending.is_none() => {
                return Err(Violation("offers are released unasked"));
            }
            Message::Release | Message::End(_) | Message::Ignored => {}
        }
        Ok(())
    }

    #[inline]
    fn receive_data(&mut self, length: u32) -> Result<(), Violation> {
        if self.peer_ending.is_some() {
            return Err(Violation("data follows the end"));
        } else if !self.inbound.has_offered(length) {
            return Err(Violation("a length is beyond the offered buffer"));
        } else if self.takes_data {
            self.inbound.arrive(length);
            self.is_answering = true;
            self.messages_received = self.messages_received.wrapping_add(1);
        } else {
            self.has_discarded = true;
            self.end(Ending::Reset);
        }
        Ok(())
    }

    /// Work finishes in the order in which it was given out, except that a read may be late.
    pub fn finished(&mut self, receipt: Receipt) {
        self.flight.finish(receipt);
        self.outbound.deliver(receipt.ring_bytes);
    }

    /// Whether a small send would now wait to be merged with later ones.
    fn is_merging(&self) -> bool {
        self.flight.writes() >= MERGE_AFTER
            && self.outbound.waiting() < MERGE_UP_TO
            && self.ending.is_none()
    }

    #[inline]
    fn has_data(&self, flush: bool) -> bool {
        self.outbound.waiting() > 0 && (flush || !self.is_merging())
    }

    /// The peer may never acknowledge what follows its end, and a sealed ring must empty.
    fn may_save_completions(&self) -> bool {
        self.saves_completions && self.peer_ending.is_none() && !self.outbound.is_sealed()
    }

    /// Whether [`Self::next_work`] can have any. It costs much less.
    #[inline]
    pub fn may_have_work(&self, flush: bool) -> bool {
        self.has_data(flush)
            || self.inbound.may_have_message()
            || self.owes_credits()
            || self.owes_release
            || self.ending != self.ending_sent
            || (self.flight.has_unsignalled() && !self.may_save_completions())
    }

    #[inline]
    fn owes_credits(&self) -> bool {
        let spent = self.messages_received.wrapping_sub(self.messages_at_last_grant);
        spent >= self.own.credits.div_ceil(2)
    }

    /// The next work to post. With `flush`, no bytes are kept back for merging.
    #[inline]
    pub fn next_work(&mut self, flush: bool) -> Option<Work> {
        if !self.flight.has_room() || self.peer_ending > Some(Ending::Shutdown) {
            return None;
        }
        match self.control().or_else(|| self.data(flush)).or_else(|| self.end_message()) {
            Some(work) => Some(self.started(work)),
            None if self.flight.has_unsignalled() && !self.may_save_completions() => self.probe(),
            None => None,
        }
    }

    fn started(&mut self, work: Work) -> Work {
        let ring_bytes =
            if let Payload::Ring(span) = work.payload { span.length as u32 } else { 0 };
        self.outbound.post(ring_bytes);
        let is_answer = ring_bytes > 0 && std::mem::take(&mut self.is_answering);
        let spare = (is_answer && self.may_save_completions()).then(|| self.outbound.ring() / 4);
        Work { receipt: self.flight.start(ring_bytes, spare), ..work }
    }

    #[inline]
    fn control(&mut self) -> Option<Work> {
        if self.ending_sent > Some(Ending::Shutdown) {
            None
        } else if std::mem::take(&mut self.owes_release) {
            Some(Work::bare(Message::Release))
        } else if self.peer_ending.is_some() {
            None
        } else if self.inbound.take_recall() {
            Some(Work::bare(Message::Recall))
        } else {
            self.grant()
        }
    }

    /// Credits come back as messages arrive, not as they are read: we keep no queue of them.
    #[inline]
    fn grant(&mut self) -> Option<Work> {
        let (offer, takes_promises) = (self.inbound.next_offer(), self.peer.capacity.is_some());
        let is_due = offer.is_some()
            || self.owes_credits()
            || (takes_promises && self.inbound.has_new_promise());
        if !is_due {
            return None;
        }
        let limit = self.grant_credits();
        let promise = if takes_promises { self.inbound.announce_promise() } else { Promise::NONE };
        let mut work = Work::bare(Message::Grant(limit, promise));
        if let Some(offer) = offer {
            let slot = u64::from(self.next_peer_slot) * OFFER_SIZE as u64;
            work.payload = Payload::Offer(if self.swaps() { offer.swapped() } else { offer });
            work.target = self.peer.table.part(slot, OFFER_SIZE as u32);
            self.next_peer_slot = (self.next_peer_slot + 1) % self.peer.table.length;
        }
        Some(work)
    }

    /// Returns the peer's new limit.
    fn grant_credits(&mut self) -> u16 {
        self.messages_at_last_grant = self.messages_received;
        self.messages_received.wrapping_add(self.own.credits)
    }

    #[inline]
    fn data(&mut self, flush: bool) -> Option<Work> {
        if !self.has_data(flush) {
            return None;
        }
        let span = self.outbound.postable(self.allowance.next_length())?;
        let length = span.length as u32;
        let target = self.allowance.spend(length);
        // A dialogue then needs no messages for its credits.
        let message = match self.peer.capacity {
            Some(_) if length < SHORT_DATA => Message::ShortData(length, self.grant_credits()),
            _ => Message::Data(length),
        };
        Some(Work::new(Payload::Ring(span), target, Some(message)))
    }

    fn end_message(&mut self) -> Option<Work> {
        let is_due = self.ending != self.ending_sent && self.outbound.waiting() == 0;
        let ending = self.ending.filter(|_| is_due)?;
        self.ending_sent = Some(ending);
        Some(Work::bare(Message::End(ending)))
    }

    /// Work that only the peer's adapter answers: an empty write, or a read of one byte. iWARP needs
    /// the read, since there a write is complete once TCP has it.
    pub fn probe(&mut self) -> Option<Work> {
        let target = self.peer.table.part(0, self.peer.answers_reads.into());
        self.flight.has_room().then(|| match self.peer.answers_reads {
            true => {
                Work { receipt: self.flight.start_read(), ..Work::new(Payload::Read, target, None) }
            }
            false => self.started(Work::new(Payload::None, target, None)),
        })
    }

    /// A message that says only that this end is connected. It takes no credit.
    pub fn greeting(&mut self) -> Option<Work> {
        self.flight.has_room().then(|| self.started(Work::bare(Message::Ignored)))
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
        self.flight.has_room().then(|| self.started(work))
    }

    /// Takes bytes for the start of `target`, in order with the stream. The caller puts them in
    /// the ring before it posts the work.
    pub fn write_direct(&mut self, target: Extent, wanted: usize) -> Option<(Place, Work)> {
        let room = self.outbound.direct_room().min(target.length.into()).min(wanted as u64);
        if room == 0 || self.outbound.waiting() > 0 || !self.flight.has_room() {
            return None;
        }
        let place = self.outbound.next_place(room);
        self.outbound.accept(place);
        let target = target.part(0, place.span.length as u32);
        Some((place, self.started(Work::new(Payload::Ring(place.span), target, None))))
    }
}

fn writable_room(receive_bytes: u32) -> u32 {
    WRITABLE_ROOM.min(receive_bytes.div_ceil(4))
}
