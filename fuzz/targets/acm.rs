//! Replies of the ibacm daemon.
#![no_main]

use proto::{acm, path};

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    let Ok(answer) = acm::parse_reply(reply) else { return };
    assert!(reply.len() <= acm::MAX_MESSAGE && size_of_val(answer.paths()) < reply.len());
    for data in answer.paths() {
        let unpacked = path::unpack(data);
        let usable = path::usable(&[*data], unpacked.sgid.raw, unpacked.dgid.raw);
        assert!(usable.is_none() || (1..=5).contains(&unpacked.mtu));
    }
});
