//! What the peer lets us send: its offers, its credits and its promise.

use super::outbound::Outbound;
use super::wire::{Extent, Hello, OFFER_SLOTS, Promise, Violation};

/// The ring's waiting bytes split at most at its end and at the end of an offer.
const CREDITS_TO_FLUSH: u16 = 3;
/// Bytes in the overflow may also meet a change of ring, and the end of the new one.
const CREDITS_TO_OVERFLOW: u16 = CREDITS_TO_FLUSH + 2;
/// A ring's worth of them leaves in quarters, one of which may be cut at the ring's end.
const CREDITS_PER_RING: u64 = 5;

pub struct Allowance {
    /// What is left of the peer's offers, oldest first.
    offers: [Extent; OFFER_SLOTS as usize],
    next_slot: u32,
    messages_sent: u16,
    message_limit: u16,
    most_credits: u16,
    /// Only a peer that makes promises states it.
    capacity: Option<u32>,
    /// The bytes that were posted as data.
    sent: u64,
    /// The peer takes the stream up to here, whatever its program does.
    promised: u64,
}

impl Allowance {
    pub fn new(peer: &Hello) -> Self {
        Self {
            offers: [peer.first_offer, Extent::default()],
            next_slot: 1,
            messages_sent: 0,
            message_limit: peer.credits,
            most_credits: peer.credits,
            capacity: peer.capacity,
            sent: 0,
            promised: peer.capacity.unwrap_or(0).into(),
        }
    }

    fn credits(&self) -> u16 {
        self.message_limit.wrapping_sub(self.messages_sent)
    }

    fn offered(&self) -> u64 {
        self.offers.iter().map(|offer| u64::from(offer.length)).sum()
    }

    /// How many more bytes the peer can take without its program.
    #[inline]
    pub fn room(&self, outbound: &Outbound) -> u64 {
        let (offered, waiting) = (self.offered(), outbound.waiting());
        if self.capacity.is_some() {
            // Such a peer also returns credits by itself.
            return self.promised.saturating_sub(self.sent).max(offered).saturating_sub(waiting);
        }
        let can_flush = self.credits() >= CREDITS_TO_FLUSH.min(self.most_credits);
        let direct = if can_flush { outbound.direct_room() } else { 0 };
        let covered = covered_by(self.credits(), outbound).saturating_sub(waiting);
        offered.saturating_sub(waiting).min(direct.max(covered))
    }

    /// The room that credits never stand in the way of, once the peer has read everything.
    #[inline]
    pub fn sure_room(&self, outbound: &Outbound) -> u64 {
        match self.capacity {
            Some(_) => u64::MAX,
            None => {
                covered_by(self.most_credits / 2, outbound).max(outbound.ring().div_ceil(2).into())
            }
        }
    }

    /// The most that the next message can carry.
    #[inline]
    pub fn next_length(&self) -> u32 {
        if self.credits() == 0 { 0 } else { self.offers[0].length }
    }

    /// Spends a credit, and returns where so many bytes are to be written.
    #[inline]
    pub fn spend(&mut self, length: u32) -> Extent {
        let [offer, later] = self.offers;
        let rest = offer.part(length.into(), offer.length - length);
        self.offers = if rest.length == 0 { [later, Extent::default()] } else { [rest, later] };
        self.messages_sent = self.messages_sent.wrapping_add(1);
        self.sent += u64::from(length);
        offer.part(0, length)
    }

    #[inline]
    pub fn grant_credits(&mut self, limit: u16) -> Result<(), Violation> {
        if !(self.credits()..=self.most_credits).contains(&limit.wrapping_sub(self.messages_sent)) {
            return Err(Violation("a grant of credits is impossible"));
        }
        self.message_limit = limit;
        Ok(())
    }

    /// `take_offer` copies a slot of our table out and clears it.
    pub fn grant(
        &mut self,
        limit: u16,
        promise: Promise,
        take_offer: impl FnOnce(usize) -> Extent,
    ) -> Result<(), Violation> {
        self.grant_credits(limit)?;
        if let Some(position) = self.capacity.and_then(|it| promise.position(self.sent, it)) {
            self.promised = self.promised.max(position);
        }
        // A slot is written again only after its offer was used up, so there is a place.
        if let Some(free) = self.offers.iter_mut().find(|offer| offer.length == 0) {
            let offer = take_offer(self.next_slot as usize);
            if offer.wraps() {
                return Err(Violation("an offered buffer is impossible"));
            }
            *free = offer;
            self.next_slot = (self.next_slot + u32::from(offer.length > 0)) % OFFER_SLOTS;
        }
        Ok(())
    }

    /// Forgets the offers. The peer still takes as much as they had room for.
    pub fn release(&mut self) {
        self.promised = self.promised.max(self.sent + self.offered());
        self.offers = Default::default();
    }
}

/// How many waiting bytes these credits are sure to carry, through the overflow.
fn covered_by(credits: u16, outbound: &Outbound) -> u64 {
    let spare = credits.saturating_sub(CREDITS_TO_OVERFLOW);
    u64::from(spare) * u64::from(outbound.ring()) / CREDITS_PER_RING
}
