//! What is run for a cell of the table, and where its figure is in the output.

/// Command lines as in [`compat_tests::programs::Program`], where `{BENCH}` is the directory of
/// our programs, and `{PASSWORD}` a random word.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub server: String,
    pub client: String,
    pub on_tcp: bool,
    pub server_stays: bool,
    pub listens_twice: bool,
    pub leaves_event_thread: bool,
    pub preloads_sockets: bool,
    /// The least number of RDMA packets, for work that could have used TCP.
    pub packets: u64,
}

/// A word of the client's output: the one at `column` on the last line that begins with `line`.
#[derive(Clone)]
pub struct Figure {
    pub work: Work,
    line: String,
    column: usize,
}

impl Figure {
    pub fn read(&self, output: &str) -> Option<f64> {
        output.lines().rev().find_map(|line| {
            let mut words = line.split([' ', '\t', ',', '"']).filter(|word| !word.is_empty());
            (words.next()? == self.line).then(|| words.nth(self.column - 1)?.parse().ok())?
        })
    }

    fn new(server: &str, client: &str, line: impl ToString, column: usize) -> Self {
        let (server, client) = (server.into(), client.into());
        let work = Work { server, client, ..Work::default() };
        Self { work, line: line.to_string(), column }
    }

    /// The same work on the kernel's sockets.
    pub fn on_tcp(&self) -> Self {
        let convert = |line: &str| {
            line.replace("{BENCH}/workload", "TCP=1 {BENCH}/workload")
                .replace("{RUST}", "TCP=1 {RUST}")
                .replace("rstream", "rstream -T s")
                .replace("ON_RDMA=1 ", "")
        };
        let (server, client) = (convert(&self.work.server), convert(&self.work.client));
        let work =
            Work { server, client, on_tcp: true, preloads_sockets: false, packets: 0, ..self.work };
        Self { work, ..self.clone() }
    }
}

impl Work {
    /// Whether it is built on the crate, so that it can run on no other library.
    pub fn is_rust(&self) -> bool {
        self.client.contains("{RUST}")
    }
}

/// A figure that a case in `compat-tests/bench` reports.
pub fn case(name: &str, size: u32, figure: &str) -> Figure {
    Figure::new("", &format!("SIZE={size} {{BENCH}}/workload {name}"), figure, 1)
}

/// The same work on libc's sockets, under the library's `librspreload.so`.
pub fn preloaded(figure: Figure) -> Figure {
    let mut figure = figure.on_tcp();
    figure.work.preloads_sockets = true;
    figure
}

/// The program sees to it that TCP carries none of its 3,000 trips.
pub fn preloaded_round_trip(name: &str) -> Figure {
    let mut figure = preloaded(case(name, 0, "us"));
    figure.work.client.insert_str(0, "ON_RDMA=1 ");
    figure.work.packets = 2 * 3000;
    figure
}

pub fn tokio_round_trip() -> Figure {
    Figure::new("", "{RUST}/round_trip", "us", 1)
}

pub fn cm_calls(end: &str) -> Figure {
    Figure::new("", "{BENCH}/calls cm_calls", end, 1)
}

pub fn stall() -> Figure {
    Figure::new("", "{BENCH}/stall worst_round_trip", "ms", 1)
}

pub fn rstream(size: u32, count: u32) -> Figure {
    let options = format!("-T b -S {size} -C {count} -I 1");
    let server = format!("rstream -b {{SERVER_ADDR}} {options}");
    Figure::new(&server, &format!("rstream -s {{SERVER_ADDR}} {options}"), "custom", 7)
}

/// glibc copies a large block with one repeating instruction, which the clock counts for each byte.
pub fn with_vector_copies(mut figure: Figure) -> Figure {
    for line in [&mut figure.work.server, &mut figure.work.client] {
        line.insert_str(0, "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x7fffffff ");
    }
    figure
}

pub fn perftest(program: &str, size: u32, options: &str, column: usize) -> Figure {
    let server = format!("{program} -R -F -d {{DEVICE}} -s {size} {options}");
    let mut figure = Figure::new(&server, &format!("{server} {{SERVER_ADDR}}"), size, column);
    figure.work.listens_twice = true;
    figure
}

pub fn rping() -> Figure {
    let client = "{BENCH}/pace stdbuf -oL rping -c -a {SERVER_ADDR} -C 200 -v";
    let mut figure = Figure::new("rping -s -a {SERVER_ADDR} -C 200", client, "us", 1);
    figure.work.leaves_event_thread = true;
    figure
}

pub fn redis(clients: u32) -> Figure {
    let server = "{DAEMONS}/redis-server --bind {SERVER_ADDR} --port 7379 --requirepass {PASSWORD}";
    let client = "redis-benchmark -h {SERVER_ADDR} -p 7379 -a {PASSWORD} -t get -n 3000 --csv";
    let mut figure = preloaded(Figure::new(server, &format!("{client} -c {clients}"), "GET", 1));
    figure.work.packets = 1000;
    figure.work.server_stays = true;
    figure
}
