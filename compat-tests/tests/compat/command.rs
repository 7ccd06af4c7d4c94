//! The `rdmacm` command. Each of the doctor's verdicts is caused for real; those on ibacm, in
//! `c/explain/doctor.c`.

use crate::runner::Case;
use anyhow::{Context, Result};
use compat_tests::{Command, Kind, Machine, build, paths, upstream65};
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(120);

/// A name, a script for `guest/command.sh`, and what its output must have, in order.
type Row = (&'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const RUN: &[Row] = &[
    ("help", r#""$RDMACM" --help && "$RDMACM" run --help && doctor --help"#,
        &["run", "doctor", "--sockets", "--log <LEVEL>", "Examples", "HOST[:PORT]", "status 0"]),
    ("version", r#""$RDMACM" --version; "$RDMACM" run --log debug -- rdma_client -s 127.0.0.1 2>&1 | grep '^rdmacm.[0-9]' >log
        head -1 log; grep -c librdmacm-rs log"#,
        &[concat!("rdmacm ", env!("CARGO_PKG_VERSION"), "\nrdmacm["), concat!("(librdmacm-rs ", env!("CARGO_PKG_VERSION"), ")\n1\n")]),
    ("from_a_build_tree", r#"for name in librdmacm.so.1 librdmacm.so "$(realpath /lib/*/librdmacm.so.1)"; do
        loads sh -c 'exec python3 -c "$0"' "$(opener "$name")" | grep -c '^/usr/lib/[^ ]*libibverbs[^ ]* [^ ]*/release/librdmacm.so$\|^[^ ]*/release/librdmacm.so /usr/lib/[^ ]*libibverbs[^ ]*$'
        done; "$RDMACM" run sh -c 'exit 42'"#,
        &["1\n1\n1\nstatus 42"]),
    ("loads_nothing_unasked", r#"echo "<$(loads cat /proc/self/maps)>"; "$RDMACM" run python3 -c "$(opener /missing/librdmacm.so.1)""#,
        &["<>", "/missing/librdmacm.so.1: cannot open", "status 1"]),
    ("keeps_the_libibverbs_of_an_rpath", r#"install_copy "$PWD/p"; own_stack -Wl,-rpath,'/missing:$ORIGIN/../verbs',--disable-new-dtags
        loads ./program; LD_LIBRARY_PATH=other loads ./program"#,
        &["./p/lib/librdmacm.so ./verbs/libibverbs.so.1\n./p/lib/librdmacm.so ./verbs/libibverbs.so.1\n"]),
    ("keeps_the_libibverbs_of_a_runpath", r#"install_copy "$PWD/p"; own_stack -Wl,-rpath,"$PWD/verbs",--enable-new-dtags
        loads ./program; LD_LIBRARY_PATH=other loads ./program"#,
        &["./p/lib/librdmacm.so ./verbs/libibverbs.so.1\n./other/libibverbs.so.1 ./p/lib/librdmacm.so\n"]),
    ("keeps_the_systems_libibverbs", r#"install_copy "$PWD/p"; own_stack; cp verbs/* cm; loads ./program"#,
        &["./p/lib/librdmacm.so /usr/lib/"]),
    ("leaves_room_for_jemalloc", r#"LD_PRELOAD=libjemalloc.so.2 "$RDMACM" run --sockets grep -om1 jemalloc /proc/self/maps"#,
        &["jemalloc\nstatus 0"]),
    ("leaves_room_for_any_static_tls", r##"cc -shared -fPIC -ftls-model=initial-exec -xc - -o big.so <<<'__thread char big[1 << 20]; char *get(void) { return big; }'
        printf '#!/bin/sh -e\necho "$0 $# $1 $(cat /proc/$$/comm)"' >script; chmod +x script
        for program in ./script 'echo direct'; do "$RDMACM" run env LD_PRELOAD=./big.so $program 'a b'; done
        cc -shared -xc - -o other.so <<<'unsigned la_version(unsigned version) { return version; }'
        "$RDMACM" run sh -c 'LD_AUDIT=$LD_AUDIT:./other.so LD_PRELOAD=./big.so /bin/echo beside another'
        "$RDMACM" run printenv GLIBC_TUNABLES"##,
        &["./script 1 a b script\ndirect a b\nbeside another\nstatus 1"]),
    ("nested", r#""$RDMACM" run "$RDMACM" run printenv LD_AUDIT | grep -o _audit | wc -l"#, &["1\n"]),
    ("with_sockets", r#""$RDMACM" run --sockets grep -o 'release/librspreload.so' /proc/self/maps"#,
        &["librspreload.so", "status 0"]),
    ("installed", r#"install_copy "$PWD/p"; cp /lib/*/libm.so.6 p/lib/librspreload.so
        LD_PRELOAD=libdl.so.2 "$RDMACM" run --sockets --log INFO printenv LD_AUDIT LD_PRELOAD RDMACM_LOG"#,
        &["/p/lib/librdmacm_audit.so\nlibdl.so.2:/", "/p/lib/librspreload.so\nINFO\n", "status 0"]),
    ("passes_arguments_as_they_are", r#""$RDMACM" run printf '<%s>' --log 'a b' '$HOME' -- ''"#,
        &["<--log><a b><$HOME><--><>status 0"]),
    ("without_the_library", r#"cp "$RDMACM" . && ./rdmacm run true"#,
        &["librdmacm.so\"; build or install", "status 125"]),
    ("without_the_preload", r#"install_copy "$PWD/p"; "$RDMACM" run --sockets true"#,
        &["librspreload.so\"; build or install", "status 125"]),
    ("with_rdma_core_in_our_place", r#"install_copy "$PWD/p"; cp /lib/*/librdmacm.so.1 p/lib/librdmacm.so; "$RDMACM" run true"#,
        &["is not librdmacm-rs", "status 125"]),
    ("from_a_path_with_a_space", r#"install_copy "$PWD/a b"; "$RDMACM" run true"#,
        &["no space or colon", "status 125"]),
    ("a_program_that_cannot_start", r#""$RDMACM" run ./missing; echo $?; "$RDMACM" run /"#,
        &["cannot run \"./missing\"", "127\n", "status 126"]),
    ("config_gives_each_setting", r#"RDMACM_LOG=info RDMACM_TOS=abc "$RDMACM" config; echo $?; "$RDMACM" config --json"#,
        &["RDMACM_LOG ", "info ", "environment", "What to log", "abc (malformed)", "RS_RDMA ", "auto ", "default", "mem_default",
            "rdmacm: RDMACM_TOS=abc: in", "1\n", r#""name":"RS_PEERS","source":"default""#, "status 0"]),
    ("a_wrong_level", r#""$RDMACM" run --log loud true"#, &["off, warn, info, debug", "status 2"]),
];

/// `STACK` is rdma-core 65 from conda-forge, whose files find each other by their RPATH.
#[rustfmt::skip]
const OWN_STACK: &[Row] = &[
    ("its_provider_loads", r#"loads python3 -c "$(opener "$STACK/lib/libmlx5.so.1")" | grep -c "^$STACK/lib/libibverbs[^ ]*$""#, &["1\n"]),
    ("its_librdmacm_is_replaced_by_path", r#"install_copy "$PWD/p"
        loads python3 -c "$(opener "$STACK"/lib/lib{rdmacm,mlx5}.so.1)" | sed "s|$STACK|stack|""#,
        &["./p/lib/librdmacm.so stack/lib/libibverbs.so.1.", "status 0"]),
    ("its_rping_runs", r#"install_copy "$PWD/p"; export LD_PRELOAD=$WITHDRAWN_EVENT
        "$RDMACM" run "$STACK/bin/rping" -s -a "$COMPAT_SERVER_ADDR" -C 3 -V &
        await 'rdma resource show cm_id | grep -q LISTEN'; loads cat "/proc/$!/maps" | sed "s|$STACK|stack|"
        "$RDMACM" run --log info "$STACK/bin/rping" -c -a "$COMPAT_SERVER_ADDR" -C 3 -V -v && wait $!"#,
        &["./p/lib/librdmacm.so stack/lib/libibverbs.so.1.", "(librdmacm-rs", "rdma-ping-2", "status 0"]),
];

pub const ALL_PASS: &str = "connections    ok\nprivate data   ok\nrejects        ok\ndatagrams      ok\n\
    multicast      ok\nrsockets       ok\npreload        ok\n```\n";

#[rustfmt::skip]
const SELFTEST: &[Row] = &[
    ("passes", "selftest 192.0.2.1", &[concat!("librdmacm-rs   ", env!("CARGO_PKG_VERSION")), "kernel         6.12", "rdma-core 44",
        "adapter        vendor", "driver         rdma_rxe", "firmware ", "RoCE", "MTU 4096", ALL_PASS, "private\nstatus 0"]),
    ("passes_over_ipv6", "selftest 2001:db8::1", &["IPv6", "datagrams      ok\nmulticast      skip", "preload        ok", "private\nstatus 0"]),
    ("passes_as_a_user_whatever_the_hosts_file_says", r#"admit_nobody; configure rdmacm.conf 'RS_RDMA=off\nRS_PEERS=:1'; ulimit -l 8192
        setpriv --reuid 65534 --regid 65534 --clear-groups /run/built/rdmacm selftest --timeout 40 192.0.2.1"#, &["8192 KiB", ALL_PASS, "status 0"]),
    ("without_a_device", "selftest 198.51.100.1; selftest 127.0.0.1",
        &["rdmacm: 198.51.100.1: ", "connections    FAIL: not run", "private\nrdmacm: 127.0.0.1: give the adapter's", "private\nstatus 1"]),
    ("without_locked_memory", r#"admit_nobody; ulimit -l 0
        setpriv --reuid 65534 --regid 65534 --clear-groups /run/built/rdmacm selftest --timeout 2 192.0.2.1 >report; echo "exit $?"; cat report"#,
        &["ulimit -l", "exit 1", "connections    FAIL: ", "rsockets       FAIL: ", "preload        FAIL: ", "no end in 2s"]),
];

#[rustfmt::skip]
const SELFTEST_ON_IWARP: Row = ("passes", "hold_tcp_ports; selftest 192.0.2.1", &["driver         siw", "iWARP", "connections    ok\nprivate data   ok\nrejects        ok\n\
    datagrams      skip", "multicast      skip", "rsockets       ok\npreload        skip", "private\nstatus 0"]);

/// These leave the network as it was.
#[rustfmt::skip]
const DOCTOR: &[Row] = &[
    ("run_gives_a_program_our_library", r#""$RDMACM" run --log warn -- rdma_client -s 192.0.2.1"#,
        &["nothing listens on that address and RDMA port"]),
    ("run_carries_sockets_over_rdma", r#"export RS_RDMA=eager RS_CONNECT_TIMEOUT_MS=60000
        relay() { "$RDMACM" run --sockets --log info socat -t 60 "$@"; }
        relay TCP4-LISTEN:7471,reuseaddr PIPE 2>/dev/null & await 'ss -Hltn | grep -q :7471'
        relay - TCP4:192.0.2.1:7471 <<<"there and back""#,
        &["connection to 192.0.2.1:7471 uses RDMA", "there and back", "status 0"]),
    ("healthy", "doctor", &[
        "ok    installed      programs load /usr/lib/", "rdma-core's", "ok    locked memory  unlimited",
        "ok    module", "ok    device node", "ok    permissions", "ok    devices        rxe0\n",
        "ok    ports          rxe0/1 (Ethernet) is ACTIVE", "ok    addresses      192.0.2.1 (eth0) is on rxe0/1",
        "2001:db8::1 (eth0)", "ok    mtu            rxe0/1 sends 4096 bytes in a packet, and eth0 has an MTU of 9000",
        "ok    gid            192.0.2.1 has GID index 1, with RoCE v2", "ok    tos            rxe0/1 has the default type of service 0",
        " counters       rxe0/1 has counted", "ok    ibacm          not running", "status 0"]),
    ("as_json", "doctor --json 192.0.2.2:7", &[r#"[{"check":"installed","#, r#"{"check":"connection","#, "\"verdict\":\"fail\"}]\nstatus 1"]),
    ("a_bad_setting", "RDMACM_TOS=abc RDMACM_LOGS=1 doctor",
        &["FAIL  settings       RDMACM_TOS=abc: in", "warn  settings       the environment has RDMACM_LOGS", "status 1"]),
    ("the_hosts_file", r#"configure rdmacm.conf '\xef\xbb\xbf# ours\r\n rdmacm_log = Warn # more\r\n\r\nloud\r\nRS_RDMA=off\r\n'
        configure rsocket/mem_default '\xef\xbb\xbf# bytes\r\n256k\r\n'; RS_RDMA=eager "$RDMACM" config; doctor | grep settings
        "$RDMACM" run rdma_client -s 192.0.2.1; echo quiet; "$RDMACM" run --log off rdma_client -s 192.0.2.1 2>&1 | grep -c 'rdmacm\['"#,
        &["Warn ", "/etc/rdma/rdmacm.conf:2", "eager ", "environment", "262144 ", "/etc/rdma/rsocket/mem_default", "line 4: \"loud\"",
            "FAIL  settings       /etc/rdma/rdmacm.conf, line 4", "warn: /etc/rdma/rdmacm.conf, line 4: \"loud\": it is not NAME=value",
            "nothing listens", "quiet\n0\n"]),
    ("the_hosts_file_reaches_the_preload", r#"configure rdmacm.conf 'RS_RDMA=off\nRDMACM_LOG=info'
        "$RDMACM" run --sockets socat /dev/null TCP4-LISTEN:7471,bind=192.0.2.1,reuseaddr,accept-timeout=0.1"#,
        &["RS_RDMA is off"]),
    ("a_setuid_program_takes_only_roots_file", r#"configure rdmacm.conf RDMACM_LOG=warn; RDMACM_LOG=off setuid_client
        chmod g+w /etc/rdma/rdmacm.conf; echo "then $(RDMACM_LOG=warn setuid_client | grep -c 'rdmacm\[')"; doctor"#,
        &["nothing listens", "then 0", "warn  settings       setuid and setcap programs ignore"]),
    ("in_a_network_namespace", r#"unshare -n sh -c 'ip link add plain up type dummy; ip address add 203.0.113.1/24 dev plain
        "$RDMACM" doctor 203.0.113.9' >out; cat out; grep -c Soft-RoCE out"#,
        &["FAIL  addresses", "leave this network namespace", "FAIL  peer address", "leave this network namespace", "\n0\n"]),
    ("another_doctor", r#"serve_doctors; doctor 192.0.2.1:7471 && doctor --json 192.0.2.1:7471; await 'grep -q sent listener.txt'; cat listener.txt"#,
        &["ok    path mtu       4096 bytes", "ok    latency", "unchanged, in packets of 4096 bytes", "ok    bandwidth",
            "\"round_trip_us\":", "\"bytes_per_second\":", "ok    listen", "ok    client         192.0.2.1:"]),
    ("ours_is_installed", r#"mount --bind "$LIBRARY" /lib/*/librdmacm.so.1; doctor"#,
        &["which is librdmacm-rs\n", "status 0"]),
    ("none_is_installed", "mount --bind /dev/null /lib/*/librdmacm.so.1; doctor",
        &["warn  installed      programs find no librdmacm.so.1", "status 0"]),
    ("no_library", r#"cp "$RDMACM" . && ./rdmacm doctor"#, &["FAIL  library", "build or install", "status 1"]),
    ("no_module", r#"loader=$(cat /proc/sys/kernel/modprobe); echo >/proc/sys/kernel/modprobe
        rmmod rdma_ucm; doctor; echo "exit $?"; echo "$loader" >/proc/sys/kernel/modprobe; modprobe rdma_ucm"#,
        &["FAIL  module         rdma_ucm is not loaded; run \"modprobe rdma_ucm\"", "exit 1"]),
    ("no_node", "own_nodes; rm /dev/infiniband/rdma_cm; doctor",
        &["ok    module", "FAIL  device node", "pass /dev/infiniband", "status 1"]),
    ("no_nodes_at_all", "mount -t tmpfs none /dev/infiniband; doctor",
        &["FAIL  device node", "FAIL  devices", "its node is missing", "status 1"]),
    ("no_provider", "mount -t tmpfs none /etc/libibverbs.d; doctor",
        &["FAIL  devices", "install its provider", "status 1"]),
    ("no_permission", "admit_nobody; chmod 600 /dev/infiniband/*; doctor_as_nobody",
        &["FAIL  permissions", "0666", "FAIL  devices        cannot open rxe0", "0666", "status 1"]),
    ("locked_memory", r#"admit_nobody; ulimit -l 65536; doctor_as_nobody
        ulimit -l 8192; doctor_as_nobody; echo "exit $?"; ulimit -l 64; doctor; doctor_as_nobody"#,
        &["ok    locked memory  64 MiB", "warn  locked memory  only 8192 KiB", "exit 0", "CAP_IPC_LOCK",
            "FAIL  locked memory  only 64 KiB", "ulimit -l", "status 1"]),
    ("a_host", "doctor 192.0.2.2 && doctor 2001:db8::2",
        &["ok    peer address   192.0.2.2 is reached through rxe0/1\nok    peer route     resolved\nok    installed",
            "2001:db8::2 is reached", "status 0"]),
    ("a_server", "serve; doctor 192.0.2.1:7471", &["ok    connection     192.0.2.1:7471 accepted", "status 0"]),
    ("a_server_that_does_not_answer", "serve; kill -STOP $!; doctor --timeout 1 192.0.2.1:7471",
        &["FAIL  connection     no answer in 1s", "status 1"]),
    ("no_server", "doctor '[2001:db8::1]:7471'", &["FAIL  connection", "nothing listens", "status 1"]),
    ("loopback", "doctor 127.0.0.1:7471", &["FAIL  peer", "loopback (127.0.0.1) has no RDMA device", "192.0.2.1", "status 1"]),
    ("no_route", "doctor 198.51.100.1", &["FAIL  peer address", "Network is unreachable", "status 1"]),
    ("an_unknown_name", r#"echo 'hosts: files' >ns; mount --bind ns /etc/nsswitch.conf; doctor "$(printf 'a\033[2Jb')""#,
        &["FAIL  peer name      a\\u{1b}[2Jb: ", "check the name", "status 1"]),
];

#[rustfmt::skip]
const DOCTOR_ON_A_WRECK: &[Row] = &[
    ("no_device", "rdma link delete rxe0; doctor", &["FAIL  devices        there is no RDMA device", "Soft-RoCE", "status 1"]),
    ("one_device_of_two", r#"add_spare up; admit_nobody; chmod 0 /dev/infiniband/uverbs1; doctor_as_nobody
        rm /dev/infiniband/uverbs1; doctor"#,
        &["ok    devices        rxe0\nwarn  devices        cannot open spare", "warn  devices        libibverbs does not list spare", "status 0"]),
    ("down_ports", r#"add_spare down; doctor; echo "exit $?"; ip link set eth0 carrier off
        await '! rdma link | grep -q ACTIVE'; doctor"#,
        &["warn  ports          spare/1 (Ethernet) is DOWN", "exit 0", "FAIL  ports          rxe0/1", "cable", "status 1"]),
    ("a_small_mtu", "ip link set eth0 mtu 1000; ip address add 192.0.2.1/24 dev eth0; doctor", &["warn  mtu            rxe0/1 sends 512 bytes"]),
    ("a_default_type_of_service", r#"modprobe configfs; mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/rdma_cm
        mkdir rxe0; echo 106 >rxe0/ports/1/default_roce_tos; RDMACM_TOS=8 doctor; rmdir rxe0"#,
        &["with RoCE v2", "default type of service 106 (DSCP 26), and RDMACM_TOS is 8"]),
    ("no_address", "ip address flush dev eth0; doctor", &["FAIL  addresses", "ip address add", "status 1"]),
    ("a_peer_out_of_reach", r#"ip link set eth0 arp on; doctor --timeout 1 192.0.2.99
        ip link add plain up type dummy; ip address add 203.0.113.1/24 dev plain; doctor 203.0.113.9"#,
        &["FAIL  peer address", "no neighbour answered", "FAIL  peer address", "plain (203.0.113.1), has no RDMA device", "status 1"]),
];

/// A doctor listens on the server. Each script runs on the client, which has an MTU of 9000 too.
#[rustfmt::skip]
const BETWEEN_HOSTS: &[Row] = &[
    ("moves_data", "doctor $SERVER", &["ok    path mtu       4096", "ok    latency", "ok    data", "ok    bandwidth", "status 0"]),
    ("with_a_smaller_mtu_here", "ip link set eth0 mtu 1500; doctor $SERVER",
        &["warn  path mtu       the MTU is 1024 bytes here, and 4096 at the peer", "in packets of 1024 bytes", "status 0"]),
    ("with_a_smaller_mtu_there", "doctor $SERVER", &["FAIL  path mtu       the MTU is 4096 bytes here, and 1024 at the peer", "status 1"]),
    ("with_a_smaller_mtu_between", r#"tc qdisc add dev eth0 clsact
        tc filter add dev eth0 ingress protocol ip u32 match u16 0x1000 0xf000 at 2 action drop; doctor --timeout 3 $SERVER"#,
        &["ok    latency", "FAIL  data           small packets pass, but packets of 4096 bytes do not", "status 1"]),
    ("with_udp_4791_blocked", r#"tc qdisc add dev eth0 clsact
        tc filter add dev eth0 ingress protocol ip u32 match ip dport 4791 0xffff action drop; doctor --timeout 2 $SERVER"#,
        &["ok    peer route", "FAIL  connection", "UDP port 4791", "status 1"]),
];

pub fn cases() -> Vec<Case> {
    let case = |kind, group: &str, row: &'static Row| {
        Case::new(kind, &format!("command::{group}::{}", row.0), move |machine| check(machine, row))
    };
    let on_host = RUN.iter().map(|row| case(Kind::Host, "run", row));
    // They name the guest's devices and addresses.
    let has_guest = Kind::Main.is_disposable();
    let gentle =
        DOCTOR.iter().map(|row| case(Kind::Main, "doctor", row).wrecks_network(!has_guest));
    let rough =
        DOCTOR_ON_A_WRECK.iter().map(|row| case(Kind::Main, "doctor", row).wrecks_network(true));
    let across = BETWEEN_HOSTS.iter().map(|row| {
        let name = format!("command::doctor::{}", row.0);
        Case::new(Kind::TwoHosts, &name, move |machine| check_across(machine, row))
    });
    let own_stack = OWN_STACK.iter().map(|row| {
        Case::new(Kind::Main, &format!("command::run::own_stack::{}", row.0), move |machine| {
            let command = shell(row.1)
                .env("STACK", upstream65("")?.components().as_path().display())
                .env("WITHDRAWN_EVENT", build::compiled("withdrawn_event.so").display());
            check_output(&machine.server().run(command, LIMIT)?.check()?.stdout, row.2)
        })
    });
    let selftest =
        (SELFTEST.iter().map(|row| case(Kind::Main, "selftest", row).wrecks_network(!has_guest)))
            .chain([case(Kind::Iwarp, "selftest", &SELFTEST_ON_IWARP)]);
    on_host.chain(gentle).chain(rough).chain(across).chain(own_stack).chain(selftest).collect()
}

fn shell(script: &str) -> Command {
    Command::new([&*paths::source("guest/command.sh").to_string_lossy(), script])
        .env("RDMACM", paths::target("release/rdmacm").display())
        .env("LIBRARY", paths::target("release/librdmacm.so").display())
}

pub fn check_output(mut rest: &str, says: &[&str]) -> Result<()> {
    for part in says {
        rest = rest.split_once(part).with_context(|| format!("the output lacks {part:?}"))?.1;
    }
    Ok(())
}

fn check(machine: &mut Machine, (_, script, says): &Row) -> Result<()> {
    let mut command = shell(script);
    command.private_run = machine.kind == Kind::Main;
    check_output(&machine.server().run(command, LIMIT)?.check()?.stdout, says)
}

fn check_across(machine: &mut Machine, (name, script, says): &Row) -> Result<()> {
    const MEND: &str = "tc qdisc delete dev eth0 clsact; ip link set eth0 mtu 9000";
    let mtu = if name.ends_with("mtu_there") { 1500 } else { 9000 };
    let listen =
        format!(r#"ip link set eth0 mtu {mtu}; exec "$RDMACM" doctor --listen 0.0.0.0:7471"#);
    let server = machine.server().start(shell(&listen))?;
    machine.server().watch(server, LIMIT, |server| server.stdout.contains("listening at"))?;
    let client = shell(&format!("SERVER=$COMPAT_SERVER_ADDR:7471; {script}"));
    let outcome = check_output(&machine.client().run(client, LIMIT)?.check()?.stdout, says);
    machine.server().stop(server, libc::SIGTERM)?;
    machine.server().query(["sh", "-c", MEND])?;
    machine.client().query(["sh", "-c", MEND])?;
    outcome
}
