//! What `make test` leaves to `make test-all`.

use std::env;

/// Parts of cases' names.
const SLOW: &[&str] = &[
    "::faults::scale::",
    "::memcheck::",
    "::packaging::debian::",
    "::sanitized::rsocket::bursts::",
    "::sanitized::rsocket::costs::",
    "::sanitized::rsocket::stalls::",
    "oldest::perftest::",
    "oldest::preload::",
    "oldest::sockets::connections::",
];

pub fn is_asked_for() -> bool {
    env::var_os("COMPAT_QUICK").is_some_and(|value| !value.is_empty())
}

pub fn leaves_out(name: &str) -> bool {
    is_asked_for() && SLOW.iter().any(|part| name.contains(part))
}
