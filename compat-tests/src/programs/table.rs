//! The programs. `docs/compatibility.md` summarises this table.

use super::row::*;
use crate::Kind;

macro_rules! rping {
    ($name:literal, $family:literal, $options:literal) => {
        Program {
            name: concat!("rping::", $name),
            server: concat!("rping -s -a {SERVER_ADDR", $family, "} -C 5 -vV ", $options),
            client: concat!(
                "rping -c -a {SERVER_ADDR",
                $family,
                "} -I {CLIENT_ADDR",
                $family,
                "} -C 5 -vV ",
                $options
            ),
            server_says: &["rdma-ping-4: "],
            client_says: &["rdma-ping-4: "],
            leaves_event_thread: true,
            ..DEFAULT
        }
    };
}

macro_rules! ucmatose {
    ($name:literal, $options:literal) => {
        Program {
            name: concat!("ucmatose::", $name),
            server: concat!("ucmatose -b {SERVER_ADDR} -c 4 ", $options),
            client: concat!("ucmatose -s {SERVER_ADDR} -b {CLIENT_ADDR} -c 4 ", $options),
            server_says: &["data transfers complete", "return status 0"],
            client_says: &["data transfers complete", "return status 0"],
            ..DEFAULT
        }
    };
}

macro_rules! perftest {
    ($program:literal, $variant:literal, $options:literal, $ends:expr) => {
        Program {
            name: concat!("perftest::", $program, $variant),
            server: concat!("ib_", $program, " -R -F -d {DEVICE} -n 20 ", $options),
            client: concat!(
                "ib_",
                $program,
                " -R -F -d {DEVICE} -n 20 ",
                $options,
                " {SERVER_ADDR}"
            ),
            client_says: &["#iterations"],
            packets: 20,
            listens_twice: true,
            ends: $ends,
            ..DEFAULT
        }
    };
}

/// Neither program fails when its `-T v` check does, but it then prints no result line.
macro_rules! stream {
    ($program:literal, $name:literal, $options:literal) => {
        stream!($program, $name, $options, "SERVER_ADDR")
    };
    ($program:literal, $name:literal, $options:literal, $address:literal) => {
        Program {
            name: concat!($program, "::", $name),
            server: concat!($program, " -b {", $address, "} -I 2 ", $options),
            client: concat!($program, " -s {", $address, "} -I 2 ", $options),
            server_says: &["custom"],
            client_says: &["custom"],
            packets: 20,
            ..DEFAULT
        }
    };
}

/// Upstream's datagram sockets do not work on RoCE, so ours is on both ends.
macro_rules! udpong {
    ($name:literal, $options:literal, $address:literal) => {
        Program {
            name: concat!("udpong::", $name),
            server: concat!("udpong -b {", $address, "} ", $options),
            client: concat!("udpong -s {", $address, "} -C 100 -S 1000 ", $options),
            ready: Ready::BoundToUdp,
            server_stays: true,
            client_says: &["custom"],
            packets: 50,
            ends: OURS,
            ..DEFAULT
        }
    };
}

pub const PROGRAMS: &[Program] = &[
    Program { ends: BOTH_MIXES, elsewhere: EVERYWHERE, ..rping!("ipv4", "", "") },
    Program { ends: MIX_B, elsewhere: EVERYWHERE, ..rping!("ipv6", "6", "") },
    // On iWARP, rping -q fails in rdma_establish with upstream too.
    Program { elsewhere: EVERY_ROCE, ..rping!("own_qp", "", "-q") },
    Program {
        server: "stdbuf -oL rping -s -a {SERVER_ADDR} -C 5 -vV -P",
        server_stays: true,
        ends: MIX_B,
        ..rping!("persistent", "", "")
    },
    Program { ends: BOTH_MIXES, elsewhere: EVERYWHERE, ..ucmatose!("plain", "") },
    Program { ends: MIX_B, elsewhere: EVERYWHERE, ..ucmatose!("migrate", "-m") },
    ucmatose!("tos_and_ack_timeout", "-t 32 -a 14"),
    Program { ends: MIX_B, elsewhere: EVERY_ROCE, ..ucmatose!("ib_port_space", "-P ib") },
    Program {
        name: "udaddy",
        server: "udaddy -b {SERVER_ADDR}",
        client: "udaddy -s {SERVER_ADDR} -b {CLIENT_ADDR}",
        server_says: &["data transfers complete", "return status 0"],
        client_says: &["data transfers complete", "return status 0"],
        ends: BOTH_MIXES,
        elsewhere: EVERY_ROCE,
        ..DEFAULT
    },
    // Joins only: on Soft-RoCE, mckey's data does not arrive, whichever the library.
    Program {
        name: "mckey::join",
        client: "mckey -m 239.1.1.1 -b {CLIENT_ADDR} -C 0",
        client_says: &["joined dgid: ::ffff:239.1.1.1", "return status 0"],
        ends: EACH_WAY,
        elsewhere: EVERY_ROCE,
        ..DEFAULT
    },
    Program {
        name: "mckey::join_send_only",
        client: "mckey -m 239.1.1.1 -b {CLIENT_ADDR} -C 0 -s -o",
        client_says: &["joined dgid: ::ffff:239.1.1.1", "return status 0"],
        ends: OURS,
        ..DEFAULT
    },
    Program {
        name: "rdma_server",
        server: "rdma_server",
        client: "rdma_client -s {SERVER_ADDR}",
        server_says: &["rdma_server: end 0"],
        client_says: &["rdma_client: end 0"],
        disconnects_jointly: true,
        ends: BOTH_MIXES,
        elsewhere: EVERYWHERE,
        ..DEFAULT
    },
    Program {
        name: "rdma_xserver",
        server: "rdma_xserver",
        client: "rdma_xclient -s {SERVER_ADDR}",
        server_says: &["rdma_xserver: end 0"],
        client_says: &["rdma_xclient: end 0"],
        disconnects_jointly: true,
        ends: MIX_B,
        ..DEFAULT
    },
    Program {
        name: "cmtime::distro",
        server: "cmtime -b {SERVER_ADDR} -c 20",
        client: "cmtime -s {SERVER_ADDR} -b {CLIENT_ADDR} -c 20",
        server_stays: true,
        client_says: &["us / conn"],
        elsewhere: EVERYWHERE,
        ..DEFAULT
    },
    Program {
        name: "cmtime::version65",
        server: "{UPSTREAM65}/cmtime -L -b {SERVER_ADDR} -C {SERVER_ADDR} -c 10 -q 1000",
        client: "{UPSTREAM65}/cmtime -b {CLIENT_ADDR} -C {SERVER_ADDR} -c 10 -q 5000",
        ready: Ready::ListeningOnTcp,
        server_says: &["qp_conn", "cm_conn"],
        client_says: &["qp_conn", "cm_conn"],
        ends: MIX_65,
        ..DEFAULT
    },
    Program { elsewhere: EVERYWHERE, ..perftest!("send_bw", "", "", MIX_A) },
    perftest!("send_lat", "", "", MIX_B),
    Program { elsewhere: EVERYWHERE, ..perftest!("write_bw", "", "", MIX_B) },
    // The others synchronise once more before they disconnect.
    Program { disconnects_jointly: true, ..perftest!("write_lat", "", "", MIX_A) },
    Program { elsewhere: EVERYWHERE, ..perftest!("read_bw", "", "", MIX_A) },
    perftest!("read_lat", "", "", MIX_B),
    perftest!("atomic_bw", "", "", MIX_B),
    perftest!("atomic_lat", "", "", MIX_A),
    perftest!("send_bw", "_ud", "-c UD -s 512", MIX_B),
    perftest!("send_lat", "_ud", "-c UD -s 512", MIX_A),
    perftest!("write_bw", "_four_qps", "-q 4", MIX_A),
    perftest!("write_bw", "_tos", "--tos=96", MIX_B),
    Program {
        name: "test_rdmacm_py",
        client: "/usr/bin/python3 {SOURCE}python/run_rdmacm_tests.py",
        client_says: &["10 run, 0 skipped, 0 crashed"],
        ends: EACH_WAY,
        ..DEFAULT
    },
    Program {
        name: "libfabric",
        server: "fi_pingpong -p verbs -e msg -d {DEVICE} -I 10 -S 4096 -c",
        client: "fi_pingpong -p verbs -e msg -d {DEVICE} -I 10 -S 4096 -c {SERVER_ADDR}",
        ready: Ready::ListeningOnTcp,
        server_says: &["=10"],
        client_says: &["=10"],
        packets: 10,
        ..DEFAULT
    },
    Program {
        name: "ucx",
        server: "UCX_IB_ASYNC_EVENTS=n UCX_TLS=rc_verbs,ud_verbs UCX_SOCKADDR_TLS_PRIORITY=rdmacm \
                 io_demo -p 1337 -d 4096",
        client: "UCX_IB_ASYNC_EVENTS=n UCX_TLS=rc_verbs,ud_verbs UCX_SOCKADDR_TLS_PRIORITY=rdmacm \
                 io_demo -p 1337 -d 4096 -i 20 -o read,write {SERVER_ADDR}",
        server_stays: true,
        client_says: &["after 1 attempts", "Client exit with status 'OK'"],
        packets: 20,
        ends: MIX_B,
        ..DEFAULT
    },
    Program {
        name: "fio",
        server: "fio --thread --name=j --ioengine=rdma --port=8998 --bs=4k --size=256k --iodepth=1 --rw=read",
        client: "fio --thread --name=j --ioengine=rdma --port=8998 --bs=4k --size=256k --iodepth=1 --rw=write \
                 --hostname={SERVER_ADDR} --verb=write",
        client_says: &["err= 0", "io=256KiB"],
        packets: 64,
        ..DEFAULT
    },
    Program {
        ends: BOTH_MIXES,
        elsewhere: EVERYWHERE,
        ..stream!("rstream", "verified", "-T b -T v -S 100001 -C 12")
    },
    Program { ends: MIX_B, ..stream!("rstream", "nonblocking", "-T n -T v -S 4096 -C 10") },
    Program { ends: OUR_CLIENT, ..stream!("rstream", "polling", "-T a -T v -S 4096 -C 10") },
    Program { ends: OURS, ..stream!("rstream", "resolved", "-T b -T r -S 4096 -C 10") },
    Program { ends: OURS, ..stream!("rstream", "ipv6", "-T b -S 4096 -C 10", "SERVER_ADDR6") },
    Program { ends: MIX_B, ..stream!("rstream", "keepalive", "-T b -k 1 -S 4096 -C 10") },
    Program {
        elsewhere: &[(Kind::Iwarp, MIX_B)],
        ..stream!("rstream", "more_messages_than_credits", "-T b -T v -S 7 -C 1000")
    },
    Program {
        ends: MIX_B,
        elsewhere: &[(Kind::Iwarp, MIX_A)],
        ..stream!("rstream", "small_buffers", "-T b -T v -B 4096 -i 0 -S 30001 -C 4")
    },
    Program {
        elsewhere: &[(Kind::Iwarp, MIX_B), (Kind::TwoHosts, MIX_A)],
        ..stream!("riostream", "verified", "-T b -T v -S 65536 -C 10")
    },
    Program { ends: OUR_CLIENT, ..stream!("riostream", "polling", "-T a -S 4096 -C 10") },
    // Our buffers grow, shrink in the pause, and grow again.
    Program {
        name: "paused_stream",
        server: "{TARGET}/compat/c/echo server {SERVER_ADDR} 7471",
        client: "PAUSE=3 {SOURCE}/guest/echoed.sh {TARGET}/compat/c/echo client {SERVER_ADDR} 7471",
        server_stays: true,
        client_says: &["all of it came back"],
        packets: 480,
        ends: MIX_B,
        elsewhere: &[(Kind::Iwarp, MIX_B)],
        ..DEFAULT
    },
    Program {
        name: "rcopy",
        server: "rcopy",
        client: "rcopy /bin/bash {SERVER_ADDR}:copy",
        server_stays: true,
        client_says: &[" bytes in "],
        copies: Some(("/bin/bash", "copy")),
        packets: 100,
        elsewhere: &[(Kind::Iwarp, OURS), (Kind::TwoHosts, MIX_B)],
        ..DEFAULT
    },
    Program { elsewhere: EVERY_ROCE, ..udpong!("echo", "-T b -T e", "SERVER_ADDR") },
    // Datagrams go by UDP until their route is resolved, and this sender waits for nothing.
    udpong!("one_way_polling", "-T a -C 5000", "SERVER_ADDR"),
    udpong!("ipv6", "-T b -T e", "SERVER_ADDR6"),
];
