//! Any handshake, then any messages and offers, between any calls of the program.
#![no_main]

use std::collections::VecDeque;

use proto::stream::wire::{Ending, Extent, HELLO_SIZE, Hello};
use proto::stream::{Area, Machine, Outbound, Payload, Place};

const RING: u32 = 4096;
const CAPACITY: u32 = 4 * RING;
const WORK_LIMIT: u32 = 8;

/// An action, its word, and the address and length of an offer.
type Step = (u8, u32, u64, u32);

fn assert_within(Place { area, span }: Place, overflow: u32) {
    let size = if area == Area::Overflow { overflow } else { RING };
    assert!(span.offset + span.length <= size as usize);
}

libfuzzer_sys::fuzz_target!(|input: ([u8; HELLO_SIZE], Vec<Step>)| {
    let Ok(peer) = Hello::parse(&input.0) else { return };
    let (first_offer, capacity) = (Extent { address: 0, key: 0, length: RING }, Some(CAPACITY));
    let own =
        Hello { big_endian: false, credits: 16, iomap_slots: 2, first_offer, capacity, ..peer };
    let mut machine = Machine::new(own, peer, Outbound::new(RING, CAPACITY), WORK_LIMIT);
    let (mut unfinished, overflow) = (VecDeque::new(), machine.inbound.overflow_size());
    for (action, word, address, length) in input.1 {
        match action % 10 {
            0 => {
                let place = machine.next_place(word as usize);
                assert_within(place, CAPACITY);
                machine.outbound.accept(place);
            }
            1 => machine.inbound.consume(word as usize),
            2 => unfinished.pop_front().map_or((), |receipt| machine.finished(receipt)),
            3 => machine.end(Ending::Shutdown),
            4 => machine.saves_completions ^= true,
            5 if machine.inbound.can_replace_ring() => machine.inbound.replace_ring(first_offer),
            6 => machine.recall_offers(),
            _ if machine.receive(word, |_| Extent { address, key: 0, length }).is_err() => return,
            _ => {}
        }
        while let Some(spill) =
            machine.inbound.needs_spill().then(|| machine.inbound.spill()).flatten()
        {
            assert_within(spill.from, overflow);
            assert!(spill.to + spill.from.span.length <= overflow as usize);
        }
        while let Some(staged) = machine.outbound.stage() {
            assert_within(staged.from, CAPACITY);
            assert!(staged.to + staged.from.span.length <= RING as usize);
        }
        while let Some(work) = machine.next_work(action > 127) {
            if let Payload::Ring(span) = work.payload {
                assert_within(Place { area: Area::Ring, span }, 0);
                assert!(span.length > 0 && span.length == work.target.length as usize);
            }
            unfinished.extend(work.receipt);
        }
        assert_within(machine.inbound.unread(word as usize), overflow);
        assert!(machine.inbound.unread_count() <= (overflow + 2 * RING) as usize);
        assert!(machine.iomaps_seen() <= 2 && unfinished.len() <= WORK_LIMIT as usize);
    }
});
