//! Any hello, then any messages and bytes on TCP, between any calls of the program.
#![no_main]

use proto::migration::wire::{Answer, FRAME_SIZE, Frame, Message, Tag, Tuple};
use proto::migration::{Evidence, Facts, Flow, Migration, Role, WINDOW, Wish};

const TAG: Tag = [1; 16];
const OWN_MARKER: Frame = Frame::Marker { qps: [0, 0], ring: (0, 0) };

/// An action, its word, and what a frame has after its tag.
type Step = (u8, u32, [u8; FRAME_SIZE - size_of::<Tag>()]);

/// `flags` are what the clocks and the socket's state say.
fn run(machine: &mut Migration, unread: &mut Vec<u8>, flags: u8) {
    let flag = |bit: u8| flags >> bit & 1 != 0;
    for _ in 0..16 + unread.len() {
        let facts = Facts {
            has_ended: flag(0) && flag(1),
            head: &unread[..unread.len().min(2 * FRAME_SIZE)],
            unread: unread.len() as u64,
            written: Some(0),
            evidence: Evidence { is_optional: true, ..Evidence::default() },
            is_fresh: flag(2),
            is_quiet: flag(3),
            ..Facts::default()
        };
        let Some(effects) = machine.step(&facts) else { return };
        if let Some(write) = effects.write {
            assert!(write.start <= write.end && write.end <= machine.sent());
            assert!(write.end - write.start <= WINDOW);
        }
        unread.drain(..if effects.resets { unread.len() } else { effects.discard as usize });
    }
    panic!("the steps never end");
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Step>, &[u8])| {
    let (is_leader, steps, hello) = input;
    let (tuple, _) = Tuple::new(([192, 0, 2, 1], 1).into(), ([192, 0, 2, 2], 2).into());
    if let Some(nonce) = tuple.nonce_of(hello) {
        assert!(hello.starts_with(&tuple.hello(nonce)));
    }
    let role = if is_leader { Role::Leader } else { Role::Follower };
    let (mut machine, mut flow) = (Migration::new(role, TAG, OWN_MARKER), Flow::default());
    let mut unread = Vec::new();
    for (action, word, bytes) in steps {
        match action % 16 {
            0 if machine.keeps_bytes() => machine.send(machine.room().min(word.into())),
            1 => machine.consume(machine.readable().min(word.into())),
            2 => machine.leave([Wish::Stay, Wish::HandOver, Wish::Close][word as usize % 3]),
            3 => machine.expire(),
            4 => machine = Migration::resume(&machine.checkpoint()).unwrap_or(machine),
            5 => unread.extend(bytes.iter().take(word as usize)),
            6 => unread.extend(TAG.iter().chain(&bytes)),
            7 => unread.extend(OWN_MARKER.encode(TAG)),
            8 => {
                let [acked, resent, answer, _] = word.to_le_bytes();
                let record = Frame::Record {
                    consumed: machine.acked() + u64::from(acked),
                    start: machine.consumed().saturating_sub(resent.into()),
                    answer: [Answer::Now, Answer::WhenSafe, Answer::IfFresh][answer as usize % 3],
                };
                unread.extend(record.encode(TAG));
            }
            _ => {
                let Some(message) = Message::decode(word) else { continue };
                flow.count_message();
                machine.on_message(message, flow.posted());
            }
        }
        run(&mut machine, &mut unread, action >> 4);
        while let Some(post) = machine.peer_ring().and_then(|_| flow.next(&machine, word % 2 == 1))
        {
            assert!(post.offset as u64 + u64::from(post.length) <= WINDOW);
            assert_eq!(Message::decode(post.message.encode()), Some(post.message));
        }
        assert!(machine.readable() <= WINDOW && machine.room() <= WINDOW);
    }
});
