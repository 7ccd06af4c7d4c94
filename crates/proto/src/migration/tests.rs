//! The formats, the judging of digests, and the pace of the link. `model` has the rest.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::wire::{
    self, Answer, FRAME_SIZE, Frame, MAX_DATA, MAX_PIGGYBACK, Message, Parsed, Tuple,
};
use super::*;

const TAG: wire::Tag = *b"leader..follower";

fn tuple(local: &str, peer: &str) -> (Tuple, bool) {
    Tuple::new(local.parse().unwrap(), peer.parse().unwrap())
}

// The hashes are from another implementation of SipHash-2-4.
#[test]
fn the_meeting_keeps_its_format() {
    let (tuple, _) = tuple("192.0.2.2:40000", "192.0.2.1:5432");
    let hash = 0x25e0c1e5433202a8_u64.to_be_bytes();
    assert_eq!(tuple.port(), 31953);
    assert_eq!(tuple.hello(*b"a nonce."), *[*b"rspmove\x01", hash, *b"a nonce."].as_flattened());
    assert_eq!(wire::tag(*b"leader..", *b"follower"), TAG);
    assert_eq!(wire::digest(TAG, &std::array::from_fn(|index| index as u8)), 0xf270de);
}

#[test]
fn the_ends_agree_on_a_tuple_and_only_one_listens() {
    for (lower, higher) in [
        ("192.0.2.1:9", "[::ffff:192.0.2.2]:8"),
        ("[::ffff:192.0.2.1]:8", "192.0.2.1:9"),
        ("[fe80::1%2]:9", "[fe80::2%3]:8"),
    ] {
        let (expected, listens) = tuple(lower, higher);
        assert!(listens);
        assert_eq!(tuple(higher, lower), (expected, false));
    }
    assert_eq!(tuple("[::ffff:192.0.2.1]:8", "192.0.2.2:9"), tuple("192.0.2.1:8", "192.0.2.2:9"));
}

#[test]
fn a_hello_is_for_one_connection_and_one_version() {
    let (ours, _) = tuple("192.0.2.1:1", "192.0.2.2:2");
    let mut hello = ours.hello([7; 8]).to_vec();
    assert_eq!(ours.nonce_of(&hello[..hello.len() - 1]), None);
    // The connection manager pads it.
    hello.resize(56, 0);
    assert_eq!(ours.nonce_of(&hello), Some([7; 8]));
    assert_eq!(tuple("192.0.2.1:2", "192.0.2.2:1").0.nonce_of(&hello), None);
    hello[7] += 1;
    assert_eq!(ours.nonce_of(&hello), None);
}

#[test]
fn messages_keep_their_format() {
    for (message, word) in [
        (Message::Data { length: 0x1234, consumed: 0x567 }, 0x0567_1234),
        (Message::Data { length: MAX_DATA, consumed: MAX_PIGGYBACK }, 0x7fff_8000),
        (Message::Consumed(WINDOW as u32), 0x8002_0000),
        (Message::Frozen(0xfed_cba9), 0x9fed_cba9),
        (Message::Sent(None), 0xa000_0000),
        (Message::Sent(Some(0)), 0xa100_0000),
        (Message::Drained(None), 0xb000_0000),
        (Message::Drained(Some(0xab_cdef)), 0xb1ab_cdef),
        (Message::Abort, 0xc000_0000),
    ] {
        assert_eq!((message.encode(), Message::decode(word)), (word, Some(message)));
    }
    assert_eq!([0xd000_0000, 0xe000_0000, u32::MAX].map(Message::decode), [None; 3]);
}

#[test]
fn frames_keep_their_format() {
    let record = |answer| Frame::Record { consumed: 5, start: 6 << 32, answer };
    for (frame, words) in [
        (Frame::Marker { qps: [7, 8], ring: (3 << 32 | 4, 9) }, [0, 9, 7, 8, 3, 4, 0, 0]),
        (record(Answer::Now), [1, 0, 0, 0, 0, 5, 6, 0]),
        (record(Answer::WhenSafe), [2, 0, 0, 0, 0, 5, 6, 0]),
        (record(Answer::IfFresh), [3, 0, 0, 0, 0, 5, 6, 0]),
    ] {
        let mut bytes = [&TAG, words.map(u32::to_be_bytes).as_flattened()].concat();
        assert_eq!(frame.encode(TAG), *bytes);
        assert_eq!(Frame::parse(&bytes, TAG), Parsed::Frame(frame));
        bytes[19] = 4;
        assert_eq!(Frame::parse(&bytes, TAG), Parsed::Other);
    }
}

fn marker(qps: [u32; 2]) -> Frame {
    Frame::Marker { qps, ring: (0, 0) }
}

/// A machine that has heard the peer's messages, after all its steps.
fn drained(role: Role, evidence: Evidence, [sent, received]: [Option<u32>; 2]) -> Migration {
    let mut machine = Migration::new(role, TAG, marker([1, 2]));
    for message in [Message::Frozen(0), Message::Sent(sent), Message::Drained(received)] {
        machine.on_message(message, 0);
    }
    while machine.step(&Facts { written: Some(0), evidence, ..Facts::default() }).is_some() {}
    machine
}

fn show(machine: &mut Migration, frames: &[Frame]) -> Vec<Effects> {
    let head: Vec<u8> = frames.iter().flat_map(|frame| frame.encode(TAG)).collect();
    let facts = Facts { head: &head, unread: head.len() as u64, ..Facts::default() };
    Vec::from_iter(machine.step(&facts))
}

fn on_rdma() -> Migration {
    let mut machine = drained(Role::Follower, Evidence::default(), [None; 2]);
    show(&mut machine, &[marker([2, 1])]);
    assert!(machine.peer_ring().is_some());
    machine
}

#[test]
fn the_leader_writes_its_marker_only_on_proof() {
    let (sent, received) = (Some(1), Some(2));
    let ours = Evidence { digests: [sent, received], ..Evidence::default() };
    let strict = Evidence { required: [true, false], ..ours };
    let optional = Evidence { is_optional: true, ..strict };
    for (evidence, theirs, cause) in [
        (ours, [received, sent], None),
        (ours, [received, None], None),
        (ours, [None, None], Some(Cause::Unproven)),
        (ours, [received, received], Some(Cause::Impostor)),
        (ours, [sent, received], Some(Cause::Impostor)),
        (Evidence::default(), [received, sent], Some(Cause::Unproven)),
        (strict, [None, sent], None),
        (strict, [received, None], Some(Cause::Unproven)),
        (optional, [None, None], None),
        (optional, [sent, None], Some(Cause::Impostor)),
    ] {
        let machine = drained(Role::Leader, evidence, theirs);
        let phase = if cause.is_none() { Phase::Proposed } else { Phase::Tcp };
        assert_eq!((machine.phase(), machine.cause()), (phase, cause), "{evidence:?} {theirs:?}");
    }
}

#[test]
fn a_message_that_overruns_the_ring_or_acknowledges_too_much_loses_the_link() {
    let full = Message::Data { length: MAX_DATA, consumed: 0 };
    for last in [Message::Data { length: 1, consumed: 0 }, Message::Consumed(2)] {
        let mut machine = on_rdma();
        machine.send(2);
        (0..WINDOW / u64::from(MAX_DATA)).for_each(|_| machine.on_message(full, 1));
        assert_eq!(machine.cause(), None);
        machine.on_message(last, 1);
        assert_eq!(machine.cause(), Some(Cause::LinkLost));
        assert_eq!((machine.readable(), machine.acked()), (WINDOW, 0));
    }
}

#[test]
fn a_record_that_would_leave_a_gap_resets_the_connection() {
    for (consumed, start, resets) in [(1, 0, false), (0, 0, true), (3, 0, true), (1, 1, true)] {
        let mut machine = on_rdma();
        machine.send(2);
        machine.on_message(Message::Consumed(1), 2);
        let record = Frame::Record { consumed, start, answer: Answer::Now };
        assert_eq!(show(&mut machine, &[marker([2, 1]), record])[0].resets, resets);
    }
}

#[test]
fn a_fresh_record_is_answered_after_a_shutdown() {
    let record = Frame::Record { consumed: 0, start: 0, answer: Answer::WhenSafe };
    let head = &[marker([2, 1]), record].map(|frame| frame.encode(TAG)).concat();
    for is_fresh in [false, true] {
        let unread = head.len() as u64;
        let facts = Facts { has_ended: true, head, unread, is_fresh, ..Facts::default() };
        assert_eq!(on_rdma().step(&facts).unwrap().write.is_some(), is_fresh);
    }
}

/// Of the peer's receives, so many are for messages without data.
const MAX_ACKNOWLEDGEMENTS: usize = 16;

struct Pacer {
    machine: Migration,
    flow: Flow,
    /// Posted, and not yet taken by the peer.
    outbox: VecDeque<Post>,
    /// Where each unacknowledged message with data ends.
    ends: VecDeque<u64>,
    received: u64,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Send(u64),
    Read(u64),
    Take,
    Tick,
}

impl Pacer {
    fn new() -> Self {
        let (outbox, ends) = Default::default();
        Self { machine: on_rdma(), flow: Flow::default(), outbox, ends, received: 0 }
    }

    fn make(&mut self, step: Move, peer: &mut Self) {
        match step {
            Move::Send(count) => self.machine.send(count.min(self.machine.room())),
            Move::Read(count) => self.machine.consume(count.min(self.machine.readable())),
            Move::Take => peer.outbox.pop_front().into_iter().for_each(|post| self.take(post)),
            Move::Tick => {}
        }
        self.ends.retain(|&end| end > self.machine.acked());
        while let Some(post) = self.flow.next(&self.machine, matches!(step, Move::Tick)) {
            self.ends.extend((post.length > 0).then_some(self.flow.posted()));
            self.outbox.push_back(post);
        }
        assert!(self.ends.len() <= MAX_MESSAGES);
    }

    fn take(&mut self, post: Post) {
        if post.length > 0 {
            assert_eq!(post.offset as u64, self.received % WINDOW);
            assert!(post.offset as u64 + u64::from(post.length) <= WINDOW);
            self.received += u64::from(post.length);
            self.flow.count_message();
        }
        self.machine
            .on_message(Message::decode(post.message.encode()).unwrap(), self.flow.posted());
        assert_eq!(self.machine.cause(), None);
        assert_eq!(self.machine.consumed() + self.machine.readable(), self.received);
    }

    fn acknowledgements(&self) -> usize {
        self.outbox.iter().filter(|post| post.length == 0).count()
    }
}

/// Which end moves, how, and how many times.
type Schedule = Vec<(bool, Move, usize)>;

fn schedule(tick_weight: u32) -> impl Strategy<Value = Schedule> {
    let count = || prop_oneof![1..4_u64, 1..3000_u64, 1..2 * WINDOW];
    let step = prop_oneof![
        3 => count().prop_map(Move::Send),
        3 => count().prop_map(Move::Read),
        3 => Just(Move::Take),
        tick_weight => Just(Move::Tick),
    ];
    prop::collection::vec((any::<bool>(), step, prop_oneof![1..3_usize, 1..100_usize]), 0..60)
}

fn pair_after(schedule: &Schedule, check: impl Fn(&Pacer)) -> (Pacer, Pacer) {
    let (mut a, mut b) = (Pacer::new(), Pacer::new());
    for &(is_first, step, times) in schedule {
        let (end, peer) = if is_first { (&mut a, &mut b) } else { (&mut b, &mut a) };
        (0..times).for_each(|_| end.make(step, peer));
        check(end);
    }
    (a, b)
}

/// Both ends take and read all that comes, and no timer helps.
fn drain(a: &mut Pacer, b: &mut Pacer) {
    loop {
        for step in [Move::Take, Move::Read(WINDOW)] {
            a.make(step, b);
            b.make(step, a);
        }
        if a.outbox.is_empty() && b.outbox.is_empty() {
            return;
        }
    }
}

#[test]
fn a_slow_reader_does_not_use_up_the_receives_of_a_stopped_peer() {
    let (mut reader, mut stopped) = (Pacer::new(), Pacer::new());
    (0..MAX_MESSAGES).for_each(|_| stopped.make(Move::Send(WINDOW / 64), &mut reader));
    (0..MAX_MESSAGES).for_each(|_| reader.make(Move::Take, &mut stopped));
    while reader.machine.readable() > 0 {
        reader.make(Move::Read(100), &mut stopped);
        reader.make(Move::Tick, &mut stopped);
    }
    assert!(reader.acknowledgements() <= MAX_ACKNOWLEDGEMENTS, "{}", reader.acknowledgements());
    drain(&mut reader, &mut stopped);
    assert_eq!(stopped.machine.acked(), WINDOW);
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_decoded_message_survives_encoding(word: u32) {
        let message = Message::decode(word);
        prop_assert_eq!(message.and_then(|it| Message::decode(it.encode())), message);
    }

    #[test]
    fn a_frame_is_known_only_whole_and_by_its_tag(tag: wire::Tag, qps: [u32; 2], ring: (u64, u32), at in 0..FRAME_SIZE) {
        let record = Frame::Record { consumed: ring.0, start: !ring.0, answer: Answer::Now };
        for frame in [Frame::Marker { qps, ring }, record] {
            let mut bytes = [&frame.encode(tag)[..], b"more"].concat();
            prop_assert_eq!(Frame::parse(&bytes, tag), Parsed::Frame(frame));
            prop_assert_eq!(Frame::parse(&bytes[..at], tag), Parsed::Incomplete);
            bytes[at % tag.len()] ^= 1;
            prop_assert_eq!(Frame::parse(&bytes[..=at], tag), Parsed::Other);
        }
    }

    #[test]
    fn without_ticks_few_acknowledgements_are_outstanding(schedule in schedule(0)) {
        pair_after(&schedule, |end| assert!(end.acknowledgements() <= MAX_ACKNOWLEDGEMENTS / 2));
    }

    #[test]
    fn a_reader_gets_every_byte_and_leaves_the_writer_room(schedule in schedule(1)) {
        let (mut a, mut b) = pair_after(&schedule, |_| ());
        drain(&mut a, &mut b);
        prop_assert_eq!((a.machine.consumed(), b.machine.consumed()), (b.machine.sent(), a.machine.sent()));
        prop_assert!(a.machine.room() > WINDOW / 2 && a.ends.len() < MAX_MESSAGES);
        b.make(Move::Tick, &mut a);
        drain(&mut a, &mut b);
        prop_assert_eq!(a.machine.acked(), a.machine.sent());
    }
}
