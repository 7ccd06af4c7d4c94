//! One end of a simulated link: a machine, its memory, and its work on the way to the peer.

use std::collections::{HashMap, VecDeque};

use zerocopy::{FromBytes, IntoBytes};

use crate::stream::wire::*;
use crate::stream::*;

pub const TABLE_AT: u64 = 0x20_0000;
pub const ACTIONS: u8 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub send_ring: u32,
    pub send_capacity: u32,
    pub receive_ring: u32,
    /// `None` for an end like upstream's, whose ring is its whole buffer and never changes.
    pub receive_capacity: Option<u32>,
    pub credits: u16,
    pub work_limit: u32,
    pub big_endian: bool,
}

impl Shape {
    pub fn hello(self) -> Hello {
        let hello = Hello {
            big_endian: self.big_endian,
            credits: self.credits,
            iomap_slots: 1,
            answers_reads: false,
            greets: false,
            table: Extent { address: TABLE_AT, key: 1, length: OFFER_SLOTS },
            first_offer: Extent { address: 0, key: 1, length: self.receive_ring },
            capacity: self.receive_capacity,
        };
        Hello::parse(&hello.encode()).unwrap()
    }

    pub fn machine(self, peer: Hello) -> Machine {
        // An end like upstream's does not see the peer's trailer.
        let peer = Hello { capacity: self.receive_capacity.and(peer.capacity), ..peer };
        let outbound = Outbound::new(self.send_ring, self.send_capacity);
        Machine::new(self.hello(), peer, outbound, self.work_limit)
    }
}

pub struct End {
    pub machine: Machine,
    shape: Shape,
    send_ring: Vec<u8>,
    next_send_ring: Option<u32>,
    send_overflow: Vec<u8>,
    /// By key. The present one has the highest.
    pub receive_rings: HashMap<u32, Vec<u8>>,
    receive_key: u32,
    receive_overflow: Vec<u8>,
    table: [u8; 2 * OFFER_SIZE + IOMAP_SIZE],
    /// Posted, then written at the peer, then announced there, then finished here.
    pub posted: VecDeque<Work>,
    written: VecDeque<Work>,
    announced: VecDeque<Work>,
    /// Finished without a completion, so their places in the send queue are still taken.
    unreported: usize,
    pub inbox: VecDeque<u32>,
    pub sent: usize,
    pub read: usize,
}

fn byte_at(position: usize) -> u8 {
    (position % 251) as u8
}

fn range(span: Span) -> std::ops::Range<usize> {
    span.offset..span.offset + span.length
}

impl End {
    pub fn new(own: Shape, peer: Shape) -> Self {
        let machine = own.machine(peer.hello());
        Self {
            shape: own,
            send_ring: vec![0; own.send_ring as usize],
            next_send_ring: None,
            send_overflow: vec![0; own.send_capacity as usize],
            receive_rings: [(1, vec![0; own.receive_ring as usize])].into(),
            receive_key: 1,
            receive_overflow: vec![0; machine.inbound.overflow_size() as usize],
            machine,
            table: [0; _],
            posted: VecDeque::new(),
            written: VecDeque::new(),
            announced: VecDeque::new(),
            unreported: 0,
            inbox: VecDeque::new(),
            sent: 0,
            read: 0,
        }
    }

    fn received(&self, Place { area, span }: Place) -> &[u8] {
        let memory = match area {
            Area::Ring => &self.receive_rings[&self.receive_key],
            Area::EarlierRing => &self.receive_rings[&(self.receive_key - 1)],
            Area::Overflow => &self.receive_overflow,
        };
        &memory[range(span)]
    }

    fn spill(&mut self) {
        while let Some(Transfer { from, to }) = self.machine.inbound.spill() {
            let bytes = self.received(from).to_vec();
            self.receive_overflow[to..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    fn unfinished(&self) -> usize {
        self.posted.len() + self.written.len() + self.announced.len()
    }

    fn post(&mut self) {
        if self.machine.inbound.needs_spill() {
            self.spill();
        }
        if !self.machine.inbound.has_earlier_ring() {
            self.receive_rings.retain(|&key, _| key == self.receive_key);
        }
        let outbound = &mut self.machine.outbound;
        if let Some(size) = self.next_send_ring.take_if(|size| outbound.replace_ring(*size)) {
            self.send_ring = vec![0; size as usize];
        }
        while let Some(Transfer { from, to }) = outbound.stage() {
            let bytes = &self.send_overflow[range(from.span)];
            self.send_ring[to..][..bytes.len()].copy_from_slice(bytes);
        }
        loop {
            let may_have_work = self.machine.may_have_work(false);
            let Some(work) = self.machine.next_work(false) else { break };
            assert!(may_have_work);
            self.posted.push_back(work);
        }
        assert!(self.unfinished() + self.unreported <= self.shape.work_limit as usize);
    }

    /// Returns how much of one piece was accepted.
    pub fn send(&mut self, wanted: usize) -> usize {
        let place = self.machine.next_place(wanted);
        assert!(place.span.length > 0 || !self.machine.is_writable());
        let is_ring = place.area == Area::Ring;
        let memory = if is_ring { &mut self.send_ring } else { &mut self.send_overflow };
        for byte in &mut memory[range(place.span)] {
            *byte = byte_at(self.sent);
            self.sent += 1;
        }
        self.machine.outbound.accept(place);
        place.span.length
    }

    fn read(&mut self, wanted: usize) {
        let bytes = self.received(self.machine.inbound.unread(0));
        let count = bytes.len().min(wanted);
        assert!(bytes[..count].iter().zip(self.read..).all(|(&byte, at)| byte == byte_at(at)));
        self.read += count;
        self.machine.inbound.consume(count);
    }

    /// With `abandons`, as a quiet connection does.
    pub fn replace_receive_ring(&mut self, size: u32, abandons: bool) {
        let Some(capacity) = self.shape.receive_capacity else { return };
        if self.machine.inbound.can_replace_ring() {
            // No ring is smaller than the first.
            let length = size.clamp(self.shape.receive_ring, capacity) & !1;
            self.receive_key += 1;
            self.receive_rings.insert(self.receive_key, vec![0; length as usize]);
            self.machine.inbound.replace_ring(Extent { address: 0, key: self.receive_key, length });
        }
        if abandons {
            self.machine.recall_offers();
            self.spill();
        }
    }

    /// A ring gets smaller only while nothing is in it.
    fn replace_send_ring(&mut self, size: u32) {
        let outbound = &self.machine.outbound;
        let least = if outbound.undelivered() == 0 { 1 } else { outbound.ring() * 2 };
        if self.next_send_ring.is_none() && outbound.ring() < self.shape.send_capacity || least == 1
        {
            self.next_send_ring = Some(size.max(least).min(self.shape.send_capacity));
        }
    }

    /// On iWARP the message is a packet of its own, so other things can happen before it.
    fn write_to(&mut self, peer: &mut Self) {
        let Some(work) = self.posted.pop_front() else { return };
        match work.payload {
            Payload::Ring(span) => {
                let ring = peer.receive_rings.get_mut(&work.target.key).expect("a freed ring");
                ring[work.target.address as usize..][..span.length]
                    .copy_from_slice(&self.send_ring[range(span)])
            }
            Payload::Offer(offer) => {
                let slot =
                    &mut peer.table[(work.target.address - TABLE_AT) as usize..][..OFFER_SIZE];
                assert_eq!(slot, [0; OFFER_SIZE], "an offer was overwritten before it was taken");
                // Both ends run here in one byte order, so this stands for the peer's reading.
                slot.copy_from_slice(
                    if self.machine.swaps() { offer.swapped() } else { offer }.as_bytes(),
                );
            }
            Payload::None | Payload::Read | Payload::Iomap(_) => {}
        }
        self.written.push_back(work);
    }

    fn announce_to(&mut self, peer: &mut Self) {
        let Some(work) = self.written.pop_front() else { return };
        peer.inbox.extend(work.message.map(Message::encode));
        let data = peer.inbox.iter().filter(|&&word| word >> 29 <= 1).count();
        assert!(data <= peer.shape.credits.into(), "the peer's receive queue would overflow");
        self.announced.push_back(work);
    }

    fn finish(&mut self) {
        let Some(work) = self.announced.pop_front() else { return };
        self.unreported += 1;
        if let Some(receipt) = work.receipt {
            assert_eq!(receipt.works as usize, std::mem::take(&mut self.unreported));
            self.machine.finished(receipt);
        }
    }

    fn take_message(&mut self) {
        let Some(word) = self.inbox.pop_front() else { return };
        let take_offer = |slot: usize| {
            let bytes = &mut self.table[slot * OFFER_SIZE..][..OFFER_SIZE];
            let offer = Extent::read_from_bytes(bytes).unwrap();
            bytes.fill(0);
            offer
        };
        self.machine.receive(word, take_offer).unwrap();
    }

    pub fn step(&mut self, peer: &mut Self, action: u8, size: usize) {
        match action {
            0 => _ = self.send(size),
            1 => self.read(size),
            2 => self.write_to(peer),
            3 => self.announce_to(peer),
            4 => self.finish(),
            5 | 6 => self.take_message(),
            7 => self.machine.saves_completions = !size.is_multiple_of(4),
            // These two are rare, so that a ring is used before the next.
            8 if size % 8 < 2 => self.replace_receive_ring(4 * size as u32, size % 8 == 1),
            9 if size.is_multiple_of(8) => self.replace_send_ring(size as u32),
            _ => {}
        }
        self.post();
    }

    /// Runs the link and this end, while the peer's process stands still.
    pub fn run_alone(&mut self, peer: &mut Self) {
        self.post();
        while self.unfinished() > 0 {
            (2..=4).for_each(|action| self.step(peer, action, 0));
        }
    }

    /// Runs both libraries until nothing more happens, while neither program does anything.
    pub fn run_with(&mut self, peer: &mut Self) {
        loop {
            self.run_alone(peer);
            peer.run_alone(self);
            if self.inbox.is_empty() && peer.inbox.is_empty() {
                return;
            }
            (0..self.inbox.len()).for_each(|_| self.step(peer, 5, 0));
            (0..peer.inbox.len()).for_each(|_| peer.step(self, 5, 0));
        }
    }

    pub fn take_everything(&mut self) {
        while !self.inbox.is_empty() || self.machine.inbound.unread_count() > 0 {
            self.take_message();
            self.read(usize::MAX);
        }
    }
}
