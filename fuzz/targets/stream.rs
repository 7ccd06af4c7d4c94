//! Any handshake, then any messages and offers, between any calls of the program.
#![no_main]

use std::collections::VecDeque;

use proto::stream::wire::{Ending, Extent, Hello};
use proto::stream::{Machine, Payload, Span};

const RING: u32 = 4096;
const WORK_LIMIT: u32 = 8;

/// An action, its word, and the address and length of an offer.
type Step = (u8, u32, u64, u32);

fn assert_within_ring(span: Span) {
    assert!(span.offset + span.length <= RING as usize);
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 40], Vec<Step>)| {
    let Ok(peer) = Hello::parse(&input.0) else { return };
    let first_offer = Extent { address: 0, key: 0, length: RING };
    let own = Hello { big_endian: false, credits: 16, iomap_slots: 2, first_offer, ..peer };
    let (mut machine, mut unfinished) =
        (Machine::new(own, peer, RING, WORK_LIMIT), VecDeque::new());
    for (action, word, address, length) in input.1 {
        match action % 8 {
            0 => assert_within_ring(machine.accept(word as usize)),
            1 => machine.consume(word as usize),
            2 => unfinished.pop_front().map_or((), |receipt| machine.finished(receipt)),
            3 => machine.end(Ending::Shutdown),
            4 => machine.saves_completions ^= true,
            _ if machine.receive(word, |_| Extent { address, key: 0, length }).is_err() => return,
            _ => {}
        }
        while let Some(work) = machine.next_work(action > 127) {
            if let Payload::Ring(span) = work.payload {
                assert_within_ring(span);
                assert!(span.length > 0 && span.length == work.target.length as usize);
            }
            unfinished.extend(work.receipt);
        }
        assert_within_ring(machine.unread(word as usize));
        assert!(machine.unread_count() <= RING as usize && machine.iomaps_seen() <= 2);
        assert!(unfinished.len() <= WORK_LIMIT as usize);
    }
});
