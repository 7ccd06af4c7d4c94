//! The kernel's answer about the device node.
#![no_main]

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    if let Some(node) = proto::netlink::parse_reply(reply) {
        assert!(!node.name.is_empty() && !node.name.contains(['/', '.', '\0']));
    }
});
