//! How the C programs under `compat-tests/c/` are run.

use compat_tests::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// On our library. The case must exit with 0.
    Ours,
    /// The same, and it must print what it prints on rdma-core 65, but for `c/differences.txt`.
    Differential,
    /// On `main` the case must first pass on kernel sockets, which shows that it is right.
    KernelFirst,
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

const COMPARED: Suite = Suite { mode: Mode::Differential, ..DEFAULT };
const ON_EACH_KERNEL: Suite =
    Suite { machines: &[Kind::Main, Kind::Oldest, Kind::Latest], ..COMPARED };
const ON_IWARP_TOO: Suite =
    Suite { machines: &[Kind::Main, Kind::Oldest, Kind::Latest, Kind::Iwarp], ..COMPARED };
const ON_EACH_DRIVER: Suite = Suite { machines: &[Kind::Main, Kind::Iwarp], ..COMPARED };
const SOCKETS: Suite = Suite { mode: Mode::KernelFirst, seconds: 60, ..DEFAULT };
const CORE_SOCKETS: Suite = Suite { machines: &[Kind::Main, Kind::Oldest, Kind::Iwarp], ..SOCKETS };

pub const SUITES: &[Suite] = &[
    Suite { name: "cm::fail_over", wrecks_network: true, ..DEFAULT },
    // It makes the kernel leak: see kernel-warnings.txt.
    Suite { name: "cm::notify::path_migration", wrecks_network: true, ..DEFAULT },
    Suite { name: "cm::qos", private_mounts: true, ..DEFAULT },
    Suite {
        name: "cm::qos::the_service_level_follows_a_vlans_egress_map",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite {
        name: "cm::time_limits::link_down_disconnects_and_leaves_the_asynchronous_events",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite {
        name: "cm::time_limits::link_down_for_less_than_the_limit_ends_nothing",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite {
        name: "cm::time_limits::link_down_flushes_a_synchronous_id_that_fetches_nothing",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite { name: "cm::time_limits::link_down_resets_an_rsocket", wrecks_network: true, ..DEFAULT },
    Suite { name: "cm::short_path", machines: ON_EACH_KERNEL.machines, ..DEFAULT },
    Suite { name: "differential", ..COMPARED },
    Suite { name: "differential::connections", ..ON_IWARP_TOO },
    Suite { name: "differential::datagrams", ..ON_EACH_KERNEL },
    Suite { name: "differential::devices::appear_and_vanish", wrecks_network: true, ..COMPARED },
    Suite { name: "differential::endpoints", ..ON_IWARP_TOO },
    Suite { name: "differential::endpoints::active_datagram", ..COMPARED },
    Suite { name: "differential::endpoints::passive_datagram", ..COMPARED },
    Suite { name: "differential::ibacm_routes", private_mounts: true, ..COMPARED },
    Suite { name: "differential::user_events", machines: &[Kind::Main, Kind::Latest], ..COMPARED },
    Suite { name: "differential::verbs_calls", ..ON_EACH_DRIVER },
    Suite { name: "differential::verbs_calls::roce_datagrams", ..COMPARED },
    Suite { name: "differential::verbs_calls::roce_extended_qp", ..COMPARED },
    Suite { name: "differential::verbs_calls::roce_multicast", ..COMPARED },
    Suite { name: "double", machines: &[Kind::Host], ..COMPARED },
    Suite { name: "double::explanations", machines: &[Kind::Host], ..DEFAULT },
    Suite { name: "double::old_kernels", machines: &[Kind::Host], ..DEFAULT },
    // personalities.rs runs these.
    Suite { name: "drivers", machines: &[], seconds: 60, ..DEFAULT },
    Suite { name: "double::qos", private_mounts: true, ..DEFAULT },
    Suite {
        name: "explain::connections::nothing_listens",
        machines: &[Kind::Main, Kind::Iwarp],
        ..DEFAULT
    },
    Suite { name: "explain::doctor", private_mounts: true, ..DEFAULT },
    Suite { name: "explain::host", private_mounts: true, ..DEFAULT },
    Suite { name: "explain::network", wrecks_network: true, ..DEFAULT },
    Suite { name: "faults::devices", private_mounts: true, wrecks_network: true, ..DEFAULT },
    // These are the two ends of the cases in link_faults.rs.
    Suite { name: "faults::link", machines: &[], ..DEFAULT },
    Suite { name: "faults::scale", seconds: 600, ..DEFAULT },
    Suite { name: "faults::shortage::of_locked_memory", private_mounts: true, ..DEFAULT },
    Suite { name: "faults::sockets::out_of_locked_memory", private_mounts: true, ..DEFAULT },
    Suite { name: "faults::zero_guid", wrecks_network: true, ..DEFAULT },
    Suite { name: "ibacm::faults", private_mounts: true, ..DEFAULT },
    // ibacm.rs runs these.
    Suite { name: "ibacm::unharmed", machines: &[], ..DEFAULT },
    Suite { name: "machine", private_mounts: true, wrecks_network: true, ..DEFAULT },
    Suite {
        name: "rsocket::bursts::silent_clients_give_way_when_locked_memory_runs_short",
        private_mounts: true,
        ..DEFAULT
    },
    Suite {
        name: "rsocket::bursts::two_thousand_connects_at_once_are_all_served",
        seconds: 600,
        ..DEFAULT
    },
    Suite { name: "rsocket::buffers", machines: CORE_SOCKETS.machines, ..DEFAULT },
    Suite { name: "rsocket::closing", machines: CORE_SOCKETS.machines, ..DEFAULT },
    Suite {
        name: "rsocket::datagrams::the_ports_mtu_does_not_lower_the_limit",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite { name: "rsocket::costs", seconds: 300, ..DEFAULT },
    Suite { name: "rsocket::gaps", machines: CORE_SOCKETS.machines, ..DEFAULT },
    Suite {
        name: "rsocket::gaps::a_disconnect_without_an_end_is_an_error_after_the_data",
        machines: &[Kind::Main, Kind::Oldest],
        ..DEFAULT
    },
    Suite {
        name: "rsocket::gaps::a_new_link_address_for_the_peer_ends_nothing",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite { name: "rsocket::iomaps", machines: &[Kind::Main, Kind::Iwarp], ..DEFAULT },
    Suite { name: "rsocket::iwarp", machines: &[Kind::Iwarp], ..DEFAULT },
    Suite { name: "rsocket::like_tcp", machines: &[Kind::Main, Kind::Iwarp], ..DEFAULT },
    Suite {
        name: "rsocket::limits::a_listener_follows_a_bonding_failover",
        wrecks_network: true,
        ..DEFAULT
    },
    Suite { name: "rsocket::processes", machines: &[Kind::Main, Kind::Iwarp], ..DEFAULT },
    // libibverbs can tell that a kernel copies pinned pages only from Linux 5.13 on.
    Suite {
        name: "rsocket::processes::an_old_kernels_queues_are_protected_from_fork",
        machines: &[Kind::Main, Kind::Oldest],
        ..DEFAULT
    },
    Suite {
        name: "rsocket::processes::the_log_says_when_it_is_too_late_to_protect_them",
        machines: &[Kind::Oldest],
        ..DEFAULT
    },
    Suite { name: "rsocket::stalls::not_by_ibacm", private_mounts: true, ..DEFAULT },
    Suite { name: "rsocket::waking", machines: &[Kind::Main, Kind::Oldest], ..DEFAULT },
    Suite { name: "sockets", ..SOCKETS },
    Suite { name: "sockets::connections", ..CORE_SOCKETS },
    Suite { name: "sockets::datagrams", machines: &[Kind::Main, Kind::Oldest], ..SOCKETS },
    Suite { name: "sockets::endings", ..CORE_SOCKETS },
    Suite { name: "sockets::peer_death", ..CORE_SOCKETS },
    Suite { name: "sockets::transfer", machines: &[Kind::Main, Kind::Iwarp], ..SOCKETS },
];
