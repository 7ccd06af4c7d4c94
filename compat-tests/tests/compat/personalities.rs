//! The socket suites and `c/drivers`, under models of real drivers. See `docs/drivers.md`.

use crate::c_programs::{command, list, programs, row_for};
use crate::runner::Case;
use crate::selection;
use crate::suites::Suite;
use anyhow::{Context, Result, bail, ensure};
use compat_tests::{Command, Kind, Library, Machine, Process, build};
use std::env;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const ROCE: &[&str] = &["mlx5", "mlx4", "bnxt_re", "irdma_roce"];
const IWARP: &[&str] = &["cxgb4", "irdma_iwarp", "erdma"];
/// These add only their small inline limits to the rules of mlx5.
const SMALL_INLINE: &[&str] = &["hns", "vmw_pvrdma"];
const DISASSOCIATING: &[&str] = &["mlx5", "irdma_roce", "irdma_iwarp"];

#[derive(Clone, Copy)]
enum Under {
    /// Each of `ROCE` and `IWARP`.
    Each,
    /// `SMALL_INLINE` as well.
    EachAndSmallInline,
    /// Each, but in a quick run only one of `ROCE` and one of `IWARP`.
    EachUnlessQuick,
    /// Likewise, with `SMALL_INLINE` among those of `ROCE`.
    AllUnlessQuick,
    /// One of `ROCE` and one of `IWARP`; in a quick run, one of the two.
    OneOfEach,
    Only(&'static [&'static str]),
}

const NONE: Under = Under::Only(&[]);

/// The longest match decides.
const ROWS: &[(&str, Under)] = &[
    ("drivers", Under::Each),
    ("drivers::closing::iwarp", Under::Only(IWARP)),
    ("drivers::disassociation", Under::Only(DISASSOCIATING)),
    ("drivers::gids", Under::Only(ROCE)),
    ("drivers::posts", Under::EachAndSmallInline),
    ("drivers::removal", Under::Only(DISASSOCIATING)),
    ("drivers::removal::datagrams", Under::Only(&["mlx5", "irdma_roce"])),
    ("rsocket", Under::EachUnlessQuick),
    // These wrap the calls that the model wraps.
    ("rsocket::af_ib", NONE),
    ("rsocket::processes", NONE),
    ("rsocket::stalls", NONE),
    // Most count memory or wake-ups, to which the model adds.
    ("rsocket::buffers", NONE),
    ("rsocket::buffers::a_stream_grows", Under::OneOfEach),
    ("rsocket::waking", NONE),
    ("rsocket::waking::a_shutdown_wakes", Under::Each),
    // They are about the listener, and take long.
    ("rsocket::bursts", NONE),
    ("rsocket::bursts::a_message_confirms", Under::Each),
    ("rsocket::bursts::clients_are_accepted", Under::Each),
    ("rsocket::closing", Under::Each),
    // The model has descriptors, memory and system calls of its own.
    ("rsocket::costs", NONE),
    ("rsocket::datagrams::the_ports_mtu", Under::OneOfEach),
    ("rsocket::gaps", Under::Each),
    ("rsocket::gaps::a_new_link_address", Under::OneOfEach),
    ("rsocket::handshakes", Under::OneOfEach),
    ("rsocket::iomaps", Under::AllUnlessQuick),
    ("rsocket::iwarp", Under::Only(&["cxgb4"])),
    // It is about Soft-iWARP's own accept.
    ("rsocket::iwarp::what_is_sent_during", NONE),
    ("rsocket::like_tcp", Under::Only(&["bnxt_re", "cxgb4", "erdma"])),
    ("rsocket::limits", Under::OneOfEach),
    ("rsocket::settings", Under::OneOfEach),
    ("rsocket::settings::a_stream_needs_no_inline", Under::EachAndSmallInline),
    ("rsocket::settings::options_read_back", Under::EachAndSmallInline),
    ("rsocket::settings::queues_are_cut", Under::Each),
    ("rsocket::settings::the_smallest_queues", Under::EachAndSmallInline),
    ("sockets", Under::EachUnlessQuick),
    // It waits for ten seconds, on nothing that a driver decides.
    ("sockets::connections::the_backlog_is_bounded", NONE),
    ("sockets::datagrams", Under::AllUnlessQuick),
    ("sockets::endings", Under::Each),
    ("sockets::epoll_events", Under::OneOfEach),
    ("sockets::epoll_events::an_edge_driven_loop", Under::EachUnlessQuick),
    ("sockets::epoll_events::edge_mode", Under::EachUnlessQuick),
    ("sockets::epoll_events::errors_and_hangups", Under::EachUnlessQuick),
    ("sockets::epoll_sets", Under::OneOfEach),
    ("sockets::names", Under::OneOfEach),
    ("sockets::options", Under::OneOfEach),
    ("sockets::polling", Under::OneOfEach),
    ("sockets::polling::a_full_connection", Under::EachUnlessQuick),
    ("sockets::polling::a_reset", Under::EachUnlessQuick),
    ("sockets::polling::half_closes", Under::EachUnlessQuick),
    ("sockets::polling::the_peers_close", Under::EachUnlessQuick),
    ("sockets::states", Under::OneOfEach),
    ("sockets::transfer", Under::AllUnlessQuick),
];

/// Whether to run on Soft-iWARP, where that differs from `suites.rs`. The first match decides.
const ON_IWARP: &[(&str, bool)] = &[
    ("rsocket::settings::a_stream_needs_no_inline", true),
    ("rsocket::settings::queues_are_cut", true),
    ("rsocket::settings::the_smallest_queues", true),
    // iWARP has no datagram QPs.
    ("sockets::datagrams", false),
    // The kernel refuses an IPv4 client of an IPv6 listener, with or without a model.
    ("sockets::names::a_dual_stack_listener_maps", false),
    ("sockets", true),
];

/// These read counters of the whole machine, which a second process would raise.
const ALONE: &[&str] = &["rsocket::datagrams::later", "rsocket::broken_peers::keepalive_probes"];
const WRECK_NETWORK: &str = "drivers::removal";

pub fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    // An adapter has a personality of its own.
    if !Kind::Main.is_disposable() {
        return Ok(cases);
    }
    for (directory, program) in programs()? {
        if !ROWS.iter().any(|(name, _)| *name == directory) {
            continue;
        }
        let executable = build::compiled(&format!("{directory}/{program}"));
        for case in list(&executable)? {
            let name = format!("{directory}::{program}::{case}");
            let mut suite = *row_for(&name);
            suite.wrecks_network |= name.starts_with(WRECK_NETWORK);
            let mut command = command(&suite, &directory, &executable, &case);
            if directory != "drivers" {
                command = command.preload(&build::compiled("drivers/preload.so"));
            }
            for kind in [Kind::Main, Kind::Iwarp] {
                if can_run(&name, &suite, kind) {
                    cases.extend(side_by_side(kind, &name, &suite, &command)?);
                }
            }
        }
    }
    Ok(cases)
}

fn can_run(name: &str, suite: &Suite, kind: Kind) -> bool {
    if let Some((_, runs)) = ON_IWARP.iter().find(|(start, _)| name.starts_with(start))
        && kind == Kind::Iwarp
    {
        return *runs && !suite.machines.is_empty();
    }
    name.starts_with("drivers") || suite.machines.contains(&kind)
}

fn personalities(name: &str, kind: Kind) -> Result<Vec<&'static str>> {
    let rows = ROWS.iter().filter(|(start, _)| name.starts_with(start));
    let (_, under) = rows.max_by_key(|(start, _)| start.len()).context("no row")?;
    // The case's name chooses, so that every driver has a share of every program.
    let turn: usize = name.bytes().map(usize::from).sum();
    let one_of_each = [ROCE[turn % ROCE.len()], IWARP[turn % IWARP.len()]];
    let mut chosen = match under {
        Under::EachUnlessQuick if selection::is_quick() => one_of_each.to_vec(),
        Under::Each | Under::EachUnlessQuick => [ROCE, IWARP].concat(),
        Under::AllUnlessQuick if selection::is_quick() => {
            let roce = [ROCE, SMALL_INLINE].concat();
            vec![roce[turn % roce.len()], one_of_each[1]]
        }
        Under::EachAndSmallInline | Under::AllUnlessQuick => [ROCE, SMALL_INLINE, IWARP].concat(),
        Under::OneOfEach if selection::is_quick() => vec![one_of_each[turn / ROCE.len() % 2]],
        Under::OneOfEach => one_of_each.to_vec(),
        Under::Only(names) => names.to_vec(),
    };
    chosen.retain(|personality| IWARP.contains(personality) == (kind == Kind::Iwarp));
    Ok(chosen)
}

/// One case under one personality.
struct Run {
    personality: &'static str,
    command: Command,
    process: Mutex<Option<Process>>,
}

/// A test for each personality. The first to be run starts them all, since a case mostly waits.
fn side_by_side(kind: Kind, name: &str, suite: &Suite, command: &Command) -> Result<Vec<Case>> {
    let mut command = command.clone().env("COMPAT_SOCKETS", "rsocket");
    let delay = "COMPAT_CONTROL_DELAY_MS";
    command.env.extend(env::var(delay).map(|value| (delay.into(), value)));
    let runs: Vec<_> = personalities(name, kind)?
        .into_iter()
        .map(|personality| {
            let command = command.clone().env("COMPAT_PERSONALITY", personality);
            Arc::new(Run { personality, command, process: Mutex::default() })
        })
        .collect();
    let is_alone = suite.wrecks_network || ALONE.iter().any(|start| name.starts_with(start));
    // The runner drops the tests that were not asked for, and their runs with them.
    let all: Vec<_> = runs.iter().map(Arc::downgrade).collect();
    let limit = Duration::from_secs(suite.seconds * if is_alone { 1 } else { 2 });
    let tests = runs.into_iter().map(|run| {
        let group = if is_alone { vec![Arc::downgrade(&run)] } else { all.clone() };
        let name = format!("personality::{}::{name}", run.personality);
        let body = move |machine: &mut Machine| {
            if run.process.lock().unwrap().is_none() {
                run_group(machine, &group, limit)?;
            }
            let process = run.process.lock().unwrap().take().context("it did not run")?;
            judge(&process, run.personality).with_context(|| process.to_string())
        };
        Case::new(kind, &name, body).wrecks_network(suite.wrecks_network).apart()
    });
    Ok(tests.collect())
}

fn run_group(machine: &mut Machine, group: &[Weak<Run>], limit: Duration) -> Result<()> {
    let node = machine.server();
    let mut started = Vec::new();
    for run in group.iter().filter_map(Weak::upgrade) {
        started.push((node.start(Library::Preloaded.serve(run.command.clone())?)?, run));
    }
    let deadline = Instant::now() + limit;
    for (handle, run) in started {
        // The agent's report of an exit may still be on its way.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        *run.process.lock().unwrap() = Some(node.wait(handle, left)?.clone());
    }
    Ok(())
}

/// A case that skips itself fails here: give it a row instead.
fn judge(process: &Process, personality: &str) -> Result<()> {
    // The process that broke it may be a child whose death the case expects.
    if let Some(line) = process.stderr.lines().find(|line| line.contains("model: broken rule")) {
        bail!("{line}");
    }
    process.check()?;
    let proof = format!("driver model: in effect as {personality}\n");
    ensure!(process.stderr.contains(&proof), "the model was not in effect");
    Ok(())
}
