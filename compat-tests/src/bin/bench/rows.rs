//! The rows of the table. `docs/performance.md` says what each one measures.

use crate::work::{
    Figure, case, cm_calls, perftest, preloaded, preloaded_round_trip, redis, rping, rstream,
    stall, tokio_round_trip, with_vector_copies,
};

pub struct Row {
    pub name: String,
    pub label: String,
    pub figure: Figure,
    /// Other work on our library, by whose figure this one is divided.
    pub baseline: Option<(&'static str, Figure)>,
    pub tcp: Option<Figure>,
    pub verbs: Option<Figure>,
}

fn row(name: impl ToString, label: impl ToString, figure: Figure) -> Row {
    let (name, label) = (name.to_string(), label.to_string());
    Row { name, label, figure, baseline: None, tcp: None, verbs: None }
}

impl Row {
    fn compared_with(self, name: &'static str, baseline: Figure) -> Self {
        Self { baseline: Some((name, baseline)), ..self }
    }

    fn compared_with_tcp(self) -> Self {
        let baseline = self.figure.on_tcp();
        self.compared_with("kernel TCP", baseline).beside_tcp()
    }

    fn beside_tcp(self) -> Self {
        Self { tcp: Some(self.figure.on_tcp()), ..self }
    }

    fn beside_verbs(self, name: &str, size: u32) -> Self {
        Self { verbs: Some(case(name, size, "us")), ..self }
    }
}

pub fn all() -> Vec<Row> {
    let groups = [
        ("headline", headline()),
        ("preload", preload()),
        ("programs", programs()),
        ("rates", rates()),
        ("scale", scale()),
    ];
    let named = |(group, rows): (&'static str, Vec<Row>)| {
        rows.into_iter().map(move |row| Row { name: format!("{group}::{}", row.name), ..row })
    };
    groups.into_iter().flat_map(named).collect()
}

#[rustfmt::skip]
fn headline() -> Vec<Row> {
    vec![
        row("calls_client", "System calls on the CM device for a connection, client", cm_calls("client")),
        row("calls_server", "System calls on the CM device for a connection, server", cm_calls("server")),
        row("cm_connection", "Asynchronous RC connection, opened and closed, µs", case("cm_connections", 1, "us")),
        row("rconnect", "`rconnect`, `raccept`, `rclose`, µs", case("socket_connections", 1, "us"))
            .beside_tcp(),
        row("trip_blocking", "64-byte round trip, blocking, µs", case("blocking_round_trip", 0, "us"))
            .beside_tcp().beside_verbs("verbs_round_trip", 64),
        row("trip_in_set", "The same, with each socket in an idle poll set, µs", case("round_trip_in_a_set", 0, "us"))
            .beside_tcp(),
        row("trip_pauses", "The same, with 50 ms between requests, µs", case("round_trip_with_pauses", 0, "us"))
            .beside_tcp(),
        row("trip_repoll", "64-byte round trip through `repoll`, µs", case("polled_round_trip", 0, "us"))
            .beside_tcp().beside_verbs("verbs_round_trip", 64),
        row("trip_tokio", "64-byte round trip through tokio, µs", tokio_round_trip())
            .compared_with("`repoll`", case("polled_round_trip", 0, "us")).beside_tcp().beside_verbs("verbs_round_trip", 64),
        row("crowded", "CPU for that round trip beside 1,000 idle sockets, µs", case("polled_round_trip", 1000, "cpu_us"))
            .beside_tcp(),
        row("stream_small", "Stream of 64-byte sends, µs each", rstream(64, 20000))
            .beside_tcp().beside_verbs("verbs_stream", 64),
        row("stream_large", "Stream of 64 KiB sends, µs each", rstream(65536, 100))
            .beside_tcp().beside_verbs("verbs_stream", 65536),
        row("stream_large_vector", "The same, when `memcpy` uses vector instructions", with_vector_copies(rstream(65536, 100))),
        row("stall", "Worst round trip during 100 connects with 5 ms control verbs, ms", stall()),
        row("memory", "Resident memory for an idle connection, each end, kB", case("idle_memory", 0, "kb")),
        row("pinned", "Pinned memory for an idle connection, each end, kB", case("idle_memory", 0, "pinned_kb")),
    ]
}

#[rustfmt::skip]
fn preload() -> Vec<Row> {
    let trip = |name, label, work| {
        row(name, label, preloaded_round_trip(work))
            .compared_with("our rsocket", case("blocking_round_trip", 0, "us")).beside_tcp()
    };
    vec![
        row("empty", "Preload: `connect`, `accept`, `close`, µs", preloaded(case("socket_connections", 1, "us")))
            .compared_with_tcp(),
        row("short", "Preload: a connection for one 64-byte round trip, µs", preloaded(case("short_connections", 0, "us")))
            .compared_with_tcp(),
        trip("trip", "Preload: busy 64-byte round trip, blocking, µs", "blocking_round_trip"),
        trip("trip_forked", "Preload: the same, with a forked worker, µs", "forked_round_trip"),
        row("redis_1", "Preload: `redis-benchmark`, 1 client, GETs a second", redis(1)).beside_tcp(),
        row("redis_20", "Preload: `redis-benchmark`, 20 clients, GETs a second", redis(20)).beside_tcp(),
    ]
}

#[rustfmt::skip]
fn programs() -> Vec<Row> {
    vec![
        row("send_bw", "`ib_send_bw`, 64 KiB, MiB/s", perftest("ib_send_bw", 65536, "-n 128", 3)),
        row("read_lat", "`ib_read_lat`, 64 bytes, µs", perftest("ib_read_lat", 64, "-e -n 200", 4)),
        row("write_bw", "`ib_write_bw`, 64 KiB, MiB/s", perftest("ib_write_bw", 65536, "-n 128", 3)),
        row("rping", "`rping`, µs for a ping", rping()),
        row("start", "Process start to first connection, µs", case("process_start", 0, "us")),
        row("start_cpu", "The new process's CPU time until then, µs", case("process_start", 0, "cpu_us")),
        row("duplex_poll", "Full duplex through `rpoll`, µs for 64 KiB each way", case("duplex_polled", 0, "us"))
            .beside_tcp(),
        row("duplex_threads", "Full duplex on two threads, µs for 64 KiB each way", case("duplex_threads", 0, "us"))
            .beside_tcp(),
    ]
}

/// A row for each size, which stands for the `#` in the label.
fn sized(name: &str, label: &str, (work, figure): (&str, &str), sizes: &[u32]) -> Vec<Row> {
    let one = |&size: &u32| {
        let label = label.replace('#', &crate::format::number(size.into()));
        row(format!("{name}_{size}"), label, case(work, size, figure))
    };
    sizes.iter().map(one).collect()
}

#[rustfmt::skip]
fn rates() -> Vec<Row> {
    let threads = &[1, 2, 4];
    let mut rows = sized("cm", "RC connections a second, threads: #", ("cm_connections", "per_second"), threads);
    let sockets = sized("sockets", "Socket connections a second, threads: #", ("socket_connections", "per_second"), threads);
    rows.extend(sockets.into_iter().map(Row::beside_tcp));
    rows
}

#[rustfmt::skip]
fn scale() -> Vec<Row> {
    let mut rows = sized("ids", "An id, created and destroyed among #, µs", ("held_ids", "us"), &[1000, 10000]);
    rows.extend(sized("cm", "An RC connection, opened and closed among #, µs", ("held_connections", "us"), &[100, 1000]));
    rows.extend(sized("held", "A default socket, connected and used among #, µs", ("held_sockets", "us"), &[1000, 10000]));
    rows.extend(sized("held_memory", "Its resident memory among #, kB", ("held_sockets", "kb"), &[1000, 10000]));
    for (name, label, figure) in [
        ("sockets", "A small socket, connected among #, µs", "connect_us"),
        ("members", "A poll-set member, added among #, µs", "add_us"),
        ("trip", "Round trip beside # idle sockets, µs", "us"),
    ] {
        let sizes = sized(name, label, ("polled_round_trip", figure), &[100, 1000]);
        rows.extend(sizes.into_iter().map(Row::beside_tcp));
    }
    rows
}
