//! How the C programs under `compat-tests/c/` are run.

use compat_tests::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// On our library. The case must exit with 0.
    Ours,
    /// The same, and it must print what it prints on rdma-core 65, but for `c/differences.txt`.
    Differential,
}

#[derive(Clone, Copy)]
pub struct Suite {
    /// `suite`, `suite::program` or `suite::program::case`. The longest match decides.
    pub name: &'static str,
    pub mode: Mode,
    pub machines: &'static [Kind],
    /// Each case gets a mount namespace of its own, with an empty `/run`.
    pub private_mounts: bool,
    /// Each case needs a guest, whose interfaces and RDMA devices are rebuilt after it.
    pub wrecks_network: bool,
    /// The limit for one run of one case.
    pub seconds: u64,
    pub env: &'static [(&'static str, &'static str)],
}

/// For a directory that has no row.
pub const DEFAULT: Suite = Suite {
    name: "",
    mode: Mode::Ours,
    machines: &[Kind::Main],
    private_mounts: false,
    wrecks_network: false,
    seconds: 120,
    env: &[],
};

pub const SUITES: &[Suite] = &[
    Suite { name: "differential", mode: Mode::Differential, ..DEFAULT },
    Suite { name: "double", mode: Mode::Differential, machines: &[Kind::Host], ..DEFAULT },
    Suite { name: "machine", private_mounts: true, wrecks_network: true, ..DEFAULT },
];
