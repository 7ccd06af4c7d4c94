//! Two machines on a simulated link, under random schedules.

mod end;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::wire::*;
use super::*;
use end::{ACTIONS, End, Shape, TABLE_AT};

fn growing_shape() -> impl Strategy<Value = Shape> {
    let rings = (1..10_000_u32, 1..5_u32, 1..5_000_u32, 1..6_u32);
    (rings, 6..60_u16, 1..24_u32, any::<bool>()).prop_map(
        |((send_ring, send_factor, half, receive_factor), credits, work_limit, big_endian)| Shape {
            send_ring,
            send_capacity: send_ring * send_factor,
            receive_ring: half * 2,
            receive_capacity: Some(half * 2 * receive_factor),
            credits,
            work_limit,
            big_endian,
        },
    )
}

fn shape() -> impl Strategy<Value = Shape> {
    let fixed = growing_shape().prop_map(|it| Shape { receive_capacity: None, ..it });
    prop_oneof![2 => growing_shape(), 1 => fixed]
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
        (any::<bool>(), 0..ACTIONS, prop_oneof![1..16_usize, 1..9000_usize]),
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
    fn accepted_bytes_and_the_end_arrive_without_the_peers_program(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.machine.end(Ending::Disconnect);
        // An end like upstream's does nothing unless its program does.
        if shapes.0.receive_capacity.and(shapes.1.receive_capacity).is_some() {
            a.run_with(&mut b);
        }
        a.run_alone(&mut b);
        prop_assert!(a.machine.is_drained());
        b.take_everything();
        prop_assert_eq!((b.read, b.machine.peer_ending()), (a.sent, Some(Ending::Disconnect)));
    }

    #[test]
    fn a_reader_always_makes_the_writer_writable_again(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.run_with(&mut b);
        b.take_everything();
        a.run_with(&mut b);
        prop_assert_eq!(b.read, a.sent);
        prop_assert!(a.machine.is_writable());
    }

    #[test]
    fn a_reader_that_waits_for_its_low_water_mark_is_not_starved(shapes in (shape(), shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.run_with(&mut b);
        prop_assert!(a.machine.is_writable() || b.machine.inbound.unread_count() >= b.machine.sure_capacity());
    }

    #[test]
    fn an_abandoned_ring_is_freed_and_the_stream_goes_on(shapes in (growing_shape(), growing_shape()), schedule in schedule()) {
        let (mut a, mut b) = pair_after(shapes, &schedule);
        a.run_with(&mut b);
        b.take_everything();
        if b.machine.inbound.can_replace_ring() {
            b.replace_receive_ring(0, true);
            a.run_with(&mut b);
            prop_assert_eq!(b.receive_rings.len(), 1);
        }
        a.run_with(&mut b);
        prop_assert_eq!(a.send(1), 1);
        a.run_with(&mut b);
        b.take_everything();
        prop_assert_eq!(b.read, a.sent);
    }

    #[test]
    fn no_message_leads_outside_the_rings(
        shape in shape(),
        noise in prop::collection::vec((0..8_u32, prop_oneof![0..50_u32, 0..1_u32 << 29], any::<(u64, u32)>()), 0..200),
    ) {
        let mut machine = shape.machine(shape.hello());
        for (kind, value, (address, length)) in noise {
            let _ = machine.receive(kind << 29 | value, |_| Extent { address, key: 0, length });
            let (unread, place) = (machine.inbound.unread(0).span, machine.next_place(value as usize));
            let size = if place.area == Area::Ring { shape.send_ring } else { shape.send_capacity };
            prop_assert!(machine.inbound.unread_count() <= shape.receive_ring as usize);
            prop_assert!(unread.offset + unread.length <= shape.receive_ring as usize);
            prop_assert!(place.span.offset + place.span.length <= size as usize);
            machine.outbound.accept(place);
            machine.inbound.consume(value as usize);
            while machine.outbound.stage().is_some() {}
            while let Some(work) = machine.next_work(true) {
                machine.finished(work.receipt.unwrap());
            }
        }
    }
}

const USUAL: Shape = Shape {
    send_ring: 1 << 17,
    send_capacity: 1 << 17,
    receive_ring: 1 << 17,
    receive_capacity: None,
    credits: 384,
    work_limit: 63,
    big_endian: false,
};

const SMALL: Shape =
    Shape { send_ring: 13_000, receive_ring: 24_000, receive_capacity: Some(1 << 17), ..USUAL };

#[test]
fn small_rings_take_a_whole_buffer_at_once_for_a_peer_that_does_not_read() {
    for peer in [SMALL, USUAL] {
        let (mut a, mut b) = pair_after((SMALL, peer), &[]);
        while a.send(1000) > 0 {}
        assert_eq!(a.sent, 1 << 17);
        a.run_with(&mut b);
        assert_eq!(b.machine.inbound.unread_count(), 1 << 17);
    }
}

#[test]
fn a_small_ring_takes_a_whole_buffer_from_an_end_like_upstreams_and_little_more() {
    let (mut a, mut b) = pair_after((USUAL, SMALL), &[]);
    while a.send(1000) > 0 {
        a.run_with(&mut b);
    }
    assert!((1 << 17..(1 << 17) + 12_000).contains(&a.sent));
    b.take_everything();
    assert_eq!(b.read, a.sent);
}

#[test]
fn a_dialogue_needs_no_message_for_its_credits() {
    let few = Shape { credits: 6, ..SMALL };
    let (mut a, mut b) = pair_after((few, few), &[]);
    for _ in 0..50 {
        a.send(10);
        a.run_alone(&mut b);
        assert_eq!(b.inbox.len(), 1);
        b.take_everything();
        std::mem::swap(&mut a, &mut b);
    }
    assert_eq!((a.read, b.read), (250, 250));
}

#[test]
fn only_a_recall_is_answered_with_a_release() {
    let mut machine = End::new(SMALL, SMALL).machine;
    assert!(machine.receive(Message::Release.encode(), |_| Extent::default()).is_err());
}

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
    assert_eq!((completions, a.machine.outbound.undelivered()), (2, 80));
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
    let (none, grant) = (Extent::default(), |limit| Message::Grant(limit, Promise::NONE));
    assert!(after(&[Message::Data(1 << 17), grant(384), Message::Iomap(0)], none));
    assert!(!after(&[Message::Data(1 << 17), Message::Data(1)], none));
    assert!(!after(&[grant(385)], none));
    assert!(!after(&[grant(383)], none));
    assert!(!after(&[grant(384)], Extent { address: u64::MAX, key: 0, length: 2 }));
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
        USUAL.machine(peer).probe().map(|it| (it.payload, it.target)).unwrap()
    };
    let table = |length| Extent { address: TABLE_AT, key: 1, length };
    assert_eq!([probe(false), probe(true)], [(Payload::None, table(0)), (Payload::Read, table(1))]);
}
