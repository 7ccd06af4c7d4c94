//! The private data of a stream's request and reply.
#![no_main]

use proto::stream::wire::Hello;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(hello) = Hello::parse(data) {
        assert!(hello.credits > 0 && hello.first_offer.length > 0 && !hello.first_offer.wraps());
        assert_eq!(Hello::parse(&hello.encode()), Ok(hello));
    }
});
