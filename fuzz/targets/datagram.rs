//! Both headers of a datagram.
#![no_main]

use proto::datagram::{Header, parse_qp, parse_udp};

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    if let Some((source, payload)) = parse_qp(packet) {
        let again = [Header::for_qp(source).bytes(), payload].concat();
        assert_eq!((again.len(), parse_qp(&again)), (packet.len(), Some((source, payload))));
    }
    if let Some((introduction, payload)) = parse_udp(packet) {
        let again = [Header::for_udp([0; 4].into(), introduction).bytes(), payload].concat();
        assert_eq!(parse_udp(&again), Some((introduction, payload)));
    }
});
