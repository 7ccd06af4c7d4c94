//! Two machines on a simulated link, under random schedules.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::{FromBytes, IntoBytes};

use super::*;

const RING_AT: u64 = 0x10_0000;
const TABLE_AT: u64 = 0x20_0000;

#[derive(Clone, Copy, Debug)]
struct Shape {
    send_ring: u32,
    receive_ring: u32,
    credits: u16,
    work_limit: u32,
    big_endian: bool,
}

impl Shape {
    fn hello(self) -> Hello {
        let hello = Hello {
            big_endian: self.big_endian,
            credits: self.credits,
            iomap_slots: 1,
            answers_reads: false,
            greets: false,
            table: Extent { address: TABLE_AT, key: 1, length: OFFER_SLOTS },
            first_offer: Extent { address: RING_AT, key: 1, length: self.receive_ring },
        };
        Hello::parse(&hello.encode()).unwrap()
    }
}

struct End {
    machine: Machine,
    send_ring: Vec<u8>,
    receive_ring: Vec<u8>,
    table: [u8; 2 * OFFER_SIZE + IOMAP_SIZE],
    /// Posted, then written at the peer, then announced there, then finished here.
    posted: VecDeque<Work>,
    written: VecDeque<Work>,
    announced: VecDeque<Work>,
    /// Finished without a completion, so their places in the send queue are still taken.
    unreported: usize,
    work_limit: u32,
    inbox: VecDeque<u32>,
    sent: usize,
    read: usize,
}

fn byte_at(position: usize) -> u8 {
    (position % 251) as u8
}

impl End {
    fn new(own: Shape, peer: Shape) -> Self {
        Self {
            machine: Machine::new(own.hello(), peer.hello(), own.send_ring, own.work_limit),
            send_ring: vec![0; own.send_ring as usize],
            receive_ring: vec![0; own.receive_ring as usize],
            table: [0; _],
            posted: VecDeque::new(),
            written: VecDeque::new(),
            announced: VecDeque::new(),
            unreported: 0,
            work_limit: own.work_limit,
            inbox: VecDeque::new(),
            sent: 0,
            read: 0,
        }
    }

    fn post(&mut self) {
        self.posted.extend(std::iter::from_fn(|| self.machine.next_work(false)));
        let unfinished = self.posted.len() + self.written.len() + self.announced.len();
        assert!(unfinished + self.unreported <= self.work_limit as usize);
    }

    fn send(&mut self, wanted: usize) {
        let was_writable = self.machine.is_writable();
        let span = self.machine.accept(wanted);
        assert!(span.length > 0 || !was_writable);
        for byte in &mut self.send_ring[span.offset..][..span.length] {
            *byte = byte_at(self.sent);
            self.sent += 1;
        }
    }

    fn read(&mut self, wanted: usize) {
        let span = self.machine.unread(0);
        let count = span.length.min(wanted);
        for &byte in &self.receive_ring[span.offset..][..count] {
            assert_eq!(byte, byte_at(self.read));
            self.read += 1;
        }
        self.machine.consume(count);
    }

    /// On iWARP the message is a packet of its own, so other things can happen before it.
    fn write_to(&mut self, peer: &mut Self) {
        let Some(work) = self.posted.pop_front() else { return };
        let at = |base| (work.target.address - base) as usize;
        match work.payload {
            Payload::Ring(span) => peer.receive_ring[at(RING_AT)..][..span.length]
                .copy_from_slice(&self.send_ring[span.offset..][..span.length]),
            Payload::Offer(offer) => {
                let slot = &mut peer.table[at(TABLE_AT)..][..OFFER_SIZE];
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
        let data = peer.inbox.iter().filter(|&&word| word >> 29 == 0).count();
        assert!(data <= peer.machine.own.credits.into(), "the peer's receive queue would overflow");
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

    fn step(&mut self, peer: &mut Self, action: u8, size: usize) {
        match action {
            0 => self.send(size),
            1 => self.read(size),
            2 => self.write_to(peer),
            3 => self.announce_to(peer),
            4 => self.finish(),
            5 => self.take_message(),
            _ => self.machine.saves_completions = !size.is_multiple_of(4),
        }
        self.post();
    }

    /// Runs the link and this end, while the peer's process stands still.
    fn run_alone(&mut self, peer: &mut Self) {
        self.post();
        while self.posted.len() + self.written.len() + self.announced.len() > 0 {
            (2..=4).for_each(|action| self.step(peer, action, 0));
        }
    }

    fn take_everything(&mut self) {
        while !self.inbox.is_empty() || self.machine.unread_count() > 0 {
            self.take_message();
            self.read(usize::MAX);
        }
    }
}

fn shape() -> impl Strategy<Value = Shape> {
    (1..20_000_u32, 1..10_000_u32, 6..40_u16, 1..24_u32, any::<bool>()).prop_map(
        |(send_ring, half, credits, work_limit, big_endian)| Shape {
            send_ring,
            receive_ring: half * 2,
            credits,
            work_limit,
            big_endian,
        },
    )
}

fn pair_after(shapes: (Shape, Shape), schedule: &[(bool, u8, usize)]) -> (End, End) {
    let (mut a, mut b) = (End::new(shapes.0, shapes.1), End::new(shapes.1, shapes.0));
    for &(first, action, size) in schedule {
        if first { a.step(&mut b, action, size) } else { b.step(&mut a, action, size) }
    }
    (a, b)
}

fn schedule() -> impl Strategy<Value = Vec<(bool, u8, usize)>> {
    prop::collection::vec(
        (any::<bool>(), 0..7_u8, prop_oneof![1..16_usize, 1..9000_usize]),
        0..1500,
    )
}

fn seeded() -> Config {
    Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(0x5253),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn accepted_bytes_and_the_end_arrive_without_the_peers_help(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.machine.end(Ending::Disconnect);
        a.run_alone(&mut b);
        prop_assert!(a.machine.is_drained());
        b.take_everything();
        prop_assert_eq!((b.read, b.machine.peer_ending()), (a.sent, Some(Ending::Disconnect)));
    }

    #[test]
    fn a_reader_always_makes_the_writer_writable_again(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.run_alone(&mut b);
        b.take_everything();
        b.run_alone(&mut a);
        a.take_everything();
        prop_assert_eq!(b.read, a.sent);
        prop_assert!(a.machine.is_writable());
    }

    #[test]
    fn a_reader_that_waits_for_its_low_water_mark_is_not_starved(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        for _ in 0..2 {
            a.run_alone(&mut b);
            (0..b.inbox.len()).for_each(|_| b.take_message());
            b.run_alone(&mut a);
            a.take_everything();
        }
        prop_assert!(a.machine.is_writable() || b.machine.unread_count() >= b.machine.sure_capacity());
    }

    #[test]
    fn no_message_leads_outside_the_rings(
        shape in shape(),
        noise in prop::collection::vec((0..8_u32, prop_oneof![0..50_u32, 0..1_u32 << 29], any::<(u64, u32)>()), 0..200),
    ) {
        let mut machine = Machine::new(shape.hello(), shape.hello(), shape.send_ring, shape.work_limit);
        for (kind, value, (address, length)) in noise {
            let _ = machine.receive(kind << 29 | value, |_| Extent { address, key: 0, length });
            let (unread, accepted) = (machine.unread(0), machine.accept(value as usize));
            prop_assert!(machine.unread_count() <= shape.receive_ring as usize);
            prop_assert!(unread.offset + unread.length <= shape.receive_ring as usize);
            prop_assert!(accepted.offset + accepted.length <= shape.send_ring as usize);
            machine.consume(value as usize);
            while let Some(work) = machine.next_work(true) {
                machine.finished(work.receipt.unwrap());
            }
        }
    }
}

const USUAL: Shape = Shape {
    send_ring: 1 << 17,
    receive_ring: 1 << 17,
    credits: 384,
    work_limit: 63,
    big_endian: false,
};

#[test]
fn message_counts_wrap() {
    let (mut a, mut b) = pair_after((USUAL, USUAL), &[]);
    for _ in 0..140_000 {
        a.send(1);
        a.run_alone(&mut b);
        b.take_everything();
        b.run_alone(&mut a);
        a.take_everything();
    }
    assert_eq!(b.read, 140_000);
}

#[test]
fn a_lone_send_leaves_at_once_and_a_burst_is_merged() {
    let (mut a, mut b) = pair_after((USUAL, USUAL), &[(true, 0, 10)]);
    assert_eq!(a.posted.len(), 1);
    (0..99).for_each(|_| a.step(&mut b, 0, 10));
    a.run_alone(&mut b);
    let lengths = [10, 10, 10, 10, 960];
    assert_eq!(b.inbox, lengths);
}

#[test]
fn a_dialogue_has_few_completions_and_its_delivery_can_still_be_learnt() {
    let (mut a, mut b) = pair_after((USUAL, USUAL), &[]);
    a.machine.saves_completions = true;
    let mut completions = 0;
    for _ in 0..40 {
        b.send(10);
        b.run_alone(&mut a);
        a.take_everything();
        a.step(&mut b, 0, 10);
        assert_eq!(a.posted.len(), 1, "an answer leaves at once");
        completions += usize::from(a.posted[0].receipt.is_some());
        a.run_alone(&mut b);
    }
    assert_eq!((completions, a.machine.undelivered()), (2, 80));
    a.machine.saves_completions = false;
    a.run_alone(&mut b);
    assert!(a.machine.is_drained());
}

#[test]
fn impossible_values_are_violations() {
    let after = |messages: &[Message], offer: Extent| {
        let mut machine = End::new(USUAL, USUAL).machine;
        messages.iter().try_for_each(|message| machine.receive(message.encode(), |_| offer)).is_ok()
    };
    let none = Extent::default();
    assert!(after(&[Message::Data(1 << 17), Message::Grant(384), Message::Iomap(0)], none));
    assert!(!after(&[Message::Data(1 << 17), Message::Data(1)], none));
    assert!(!after(&[Message::Grant(385)], none));
    assert!(!after(&[Message::Grant(383)], none));
    assert!(!after(&[Message::Grant(384)], Extent { address: u64::MAX, key: 0, length: 2 }));
    assert!(!after(&[Message::Iomap(1)], none));
    assert!(!after(&[Message::End(Ending::Shutdown), Message::Data(1)], none));
}

#[test]
fn table_entries_are_written_in_the_readers_byte_order() {
    let mut machine = End::new(USUAL, Shape { big_endian: true, ..USUAL }).machine;
    let map = Iomap { offset: 1, extent: Extent { address: 2, key: 3, length: 4 } };
    let work = machine.announce(0, map).unwrap();
    let extent = Extent { address: 2 << 56, key: 3 << 24, length: 4 << 24 };
    assert_eq!(work.payload, Payload::Iomap(Iomap { offset: 1 << 56, extent }));
    assert_eq!(work.target.address, TABLE_AT + 32);
}

#[test]
fn data_that_is_no_longer_taken_is_answered_with_a_reset() {
    let (mut a, mut b) = pair_after((USUAL, USUAL), &[(true, 0, 10), (false, 0, 7)]);
    b.machine.end(Ending::Shutdown);
    b.machine.takes_data = false;
    a.run_alone(&mut b);
    b.take_everything();
    b.run_alone(&mut a);
    a.take_everything();
    assert!(b.machine.has_discarded());
    assert_eq!((b.read, a.read, a.machine.peer_ending()), (0, 7, Some(Ending::Reset)));
}

#[test]
fn a_probe_is_a_read_only_where_the_peer_answers_one() {
    let probe = |answers_reads| {
        let peer = Hello::parse(&Hello { answers_reads, ..USUAL.hello() }.encode()).unwrap();
        Machine::new(USUAL.hello(), peer, 4096, 4)
            .probe()
            .map(|it| (it.payload, it.target))
            .unwrap()
    };
    let table = |length| Extent { address: TABLE_AT, key: 1, length };
    assert_eq!([probe(false), probe(true)], [(Payload::None, table(0)), (Payload::Read, table(1))]);
}
