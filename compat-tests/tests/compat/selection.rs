//! Which cases a run leaves out: those that `make test` and CI leave to `make test-all`, and those
//! that a guest of another architecture cannot run.

use compat_tests::{ARCH, Kind};
use std::env;

const NONE: u32 = 0;

/// Parts of cases' names, each with the share that stays: one in so many. The first match decides.
type Shares = &'static [(&'static str, u32)];

/// For `make test`, which then also leaves out what CI does.
const QUICK: Shares = &[
    ("host::", 1),
    // These need a build of their own, or a server.
    ("::sanitized::", NONE),
    ("::the_sanitizer_catches::", NONE),
    ("::preload::servers::", NONE),
    // These are the slowest.
    ("::personality::", NONE),
    ("::bursts::two_thousand", NONE),
    ("::preload::soak::", NONE),
    ("_fork_safe", NONE),
    ("main::command::selftest::passes", 1),
    ("main::harness::", 1),
    ("main::rping::", 1),
    ("main::", 3),
    // The other guests.
    ("", NONE),
];

/// The programs that are packaged for it, and the suites that are built for it. rdma-core 65 is neither.
const FOREIGN: Shares = &[
    ("upstream65", NONE),
    ("verbs65", NONE),
    ("::preload::servers::", NONE),
    ("::preload::transfers::", NONE),
    ("::preload::moving::beside_another", NONE),
    ("main::command::selftest::", 1),
    ("main::perftest::", 1),
    ("main::preload::", 1),
    ("main::rping", 1),
    ("main::rsocket::", 1),
    ("main::sockets::", 1),
    ("", NONE),
];

const CI: Shares = &[
    ("::faults::scale::", NONE),
    ("::distrust::a_table_full_of_noise", NONE),
    ("::memcheck::", NONE),
    ("::packaging::debian::", NONE),
    ("::packaging::dist::", NONE),
    ("::packaging::rpm::", NONE),
    ("::sanitized::rsocket::bursts::", NONE),
    ("::sanitized::rsocket::costs::", NONE),
    ("::sanitized::rsocket::stalls::", NONE),
    ("::sanitized::", 5),
    ("::drivers::", 1),
    ("::personality::", 3),
    ("::costs::one_process_holds_a_thousand", NONE),
    ("oldest::perftest::", NONE),
    ("oldest::preload::", NONE),
    ("oldest::sockets::", 3),
    ("oldest::differential::", 2),
    ("::perftest::", 4),
    ("::cmtime::", 2),
    ("::rstream::", 2),
    ("main::preload::sockets::", 2),
    ("::preload::endings::a_reader_that_comes_very_late", NONE),
    ("::preload::moving::a_slow_trickle", NONE),
    ("::preload::shortage::of_descriptors_at_each_step", NONE),
    // Of the programs under the preload, these stay.
    ("::preload::servers::haproxy::", 1),
    ("::preload::servers::nginx::", 1),
    ("::preload::servers::redis::", 1),
    ("::preload::servers::sshd::with_a_session", 1),
    ("::preload::transfers::echo::plain", NONE),
    ("::preload::transfers::echo::preloaded_serves_plain", NONE),
    ("::preload::transfers::echo::", 1),
    ("::preload::servers::", NONE),
    ("::preload::transfers::", NONE),
    // These run a long program on each mix of libraries. Ours on both ends stays.
    ("::preloaded_serves_preloaded", 1),
    ("::replaced_serves_replaced", 1),
    ("::fio::", NONE),
    ("::libfabric::", NONE),
    ("::ucx::", NONE),
    ("::test_rdmacm_py::replaced", NONE),
];

pub fn is_quick() -> bool {
    env::var_os("COMPAT_QUICK").is_some_and(|value| !value.is_empty())
}

/// Whether a guest's last case removes its devices. On Linux 5.10 the removal can, rarely, block in
/// the kernel after every process of the tests has ended.
pub fn checks_removal(kind: Kind) -> bool {
    !(is_quick() && kind == Kind::Oldest)
}

/// The name chooses, so that each run has the same cases.
pub fn leaves_out(name: &str) -> bool {
    let is_ci = env::var_os("COMPAT_QUICK").is_some_and(|value| value == "ci");
    let sum: u32 = name.bytes().map(u32::from).sum();
    let drops = |shares: Shares| {
        let share = shares.iter().find(|(part, _)| name.contains(part));
        share.is_some_and(|&(_, one_in)| !sum.is_multiple_of(one_in))
    };
    (is_quick() && (drops(CI) || (!is_ci && drops(QUICK)))) || (ARCH.is_foreign() && drops(FOREIGN))
}
