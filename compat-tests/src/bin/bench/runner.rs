//! Runs work on one machine, once for all the rows that share it.

use crate::table::Cell;
use crate::work::{Figure, Work, cm_calls};
use anyhow::Result;
use compat_tests::programs::{self, Program, Ready};
use compat_tests::{Kind, Library, Machine, Status, build};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, fs};

/// By the host's clock.
const LIMIT: Duration = Duration::from_secs(90);
/// For our own programs, which run alone. They notice a hang themselves, and end with `SIGALRM`.
const OWN_LIMIT: Duration = Duration::from_secs(600);
const EXIT_SKIPPED: i32 = 77;

/// The client's output in each run, or what went wrong.
type Outcome = Result<Vec<String>, Cell>;

pub struct Runner {
    machine: Machine,
    runs: usize,
    verbose: bool,
    outcomes: BTreeMap<(Work, &'static str), Outcome>,
}

impl Runner {
    pub fn start(kind: Kind, runs: usize, verbose: bool) -> Result<Self> {
        Ok(Self { machine: boot(kind)?, runs, verbose, outcomes: BTreeMap::new() })
    }

    /// The median of the runs.
    pub fn cell(&mut self, figure: &Figure, library: Library) -> Result<Cell> {
        let key = (figure.work.clone(), library.name());
        if !self.outcomes.contains_key(&key) {
            let outcome = self.repeat(&figure.work, library)?;
            self.outcomes.insert(key.clone(), outcome);
        }
        let outputs = match &self.outcomes[&key] {
            Ok(outputs) => outputs,
            Err(cell) => return Ok(*cell),
        };
        let values: Option<Vec<f64>> = outputs.iter().map(|output| figure.read(output)).collect();
        let Some(mut values) = values else {
            eprintln!("{} gave no figure:\n{}", figure.work.client, outputs.concat());
            return Ok(Cell::Failed);
        };
        values.sort_by(f64::total_cmp);
        Ok(Cell::Value(values[values.len() / 2]))
    }

    /// Reads the files that the work will need, since the clock jumps while a guest waits for one.
    pub fn warm(&mut self, figures: &[&Figure], libraries: &[Library]) -> Result<()> {
        let lines = figures.iter().flat_map(|figure| [&figure.work.server, &figure.work.client]);
        let program = |line: &String| {
            let word = line.split_whitespace().find(|word| !word.contains('='))?;
            let word = word.replace("{BENCH}", &build::benchmark_directory().display().to_string());
            if let Some(name) = word.strip_prefix("{RUST}/") {
                return Some(build::rust_programs().ok()?.join(name).display().to_string());
            }
            match word.strip_prefix("{DAEMONS}/") {
                Some(name) => Some(programs::daemons().ok()?.join(name).display().to_string()),
                None => Some(word),
            }
        };
        let mut files: Vec<String> = lines.filter_map(program).collect();
        for &library in libraries {
            files.push(library.file()?.display().to_string());
            files.extend(library.rspreload().map(|file| file.display().to_string()));
        }
        files.sort();
        files.dedup();
        let script = "files=$(for file; do command -v $file || ls $file; done); \
                      cat $files $(ldd $files | grep -oP '=> \\K/\\S+' | sort -u) >/dev/null";
        let words = ["sh", "-c", script, "sh"].map(String::from);
        self.machine.server().query(words.into_iter().chain(files))?;
        for &library in libraries {
            // This loads the providers. Whatever fails here fails again, and is reported then.
            let _ = attempt(&mut self.machine, &cm_calls("").work, library);
            self.machine.sweep()?;
        }
        Ok(())
    }

    fn repeat(&mut self, work: &Work, library: Library) -> Result<Outcome> {
        if work.preloads_sockets && library.rspreload().is_err() {
            eprintln!("skipped: {} has no librspreload.so", library.name());
            return Ok(Err(Cell::Skipped));
        }
        let mut outputs = Vec::new();
        for _ in 0..self.runs {
            let start = Instant::now();
            let result = attempt(&mut self.machine, work, library);
            if self.verbose || result.is_err() {
                eprint!("{}{}", self.machine.log(), self.machine.kernel_messages());
                eprintln!("  took {:.1?} on {}", start.elapsed(), library.name());
            }
            let result = result.map_err(|error| {
                eprintln!("  {error:#}");
                diagnose(&self.machine)
            });
            self.machine.sweep()?;
            match result {
                Ok(output) => outputs.push(output),
                Err(cell) => return Ok(Err(cell)),
            }
        }
        Ok(Ok(outputs))
    }
}

fn boot(kind: Kind) -> Result<Machine> {
    let mut machine = Machine::start(kind)?;
    set(&mut machine, "COMPAT_BENCH", build::benchmark_directory().display());
    // On an adapter, redis listens where other hosts can reach it.
    let password = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
    set(&mut machine, "COMPAT_PASSWORD", password.trim());
    for (name, value) in env::vars() {
        if ["RDMACM_", "RS_", "BENCH_"].iter().any(|prefix| name.starts_with(prefix)) {
            set(&mut machine, &name, value);
        }
    }
    Ok(machine)
}

fn set(machine: &mut Machine, name: &str, value: impl ToString) {
    machine.server().settings.insert(name.into(), value.to_string());
}

fn attempt(machine: &mut Machine, work: &Work, library: Library) -> Result<String> {
    let is_upstreams_preload = work.preloads_sockets && library != Library::Preloaded;
    let program = Program {
        server: work.server.clone().leak(),
        client: work.client.clone().leak(),
        ready: if work.on_tcp && !is_upstreams_preload {
            Ready::ListeningOnTcp
        } else {
            Ready::Listening
        },
        server_stays: work.server_stays,
        packets: work.packets,
        preloads_sockets: work.preloads_sockets,
        listens_twice: work.listens_twice,
        leaves_event_thread: work.leaves_event_thread,
        ..programs::DEFAULT
    };
    let library = if work.is_rust() { Library::Crate } else { library };
    let limit = if program.server.is_empty() { OWN_LIMIT } else { LIMIT };
    programs::run_within(machine, &program, (library, library), limit)?;
    Ok(machine.processes().last().map(|client| client.stdout.clone()).unwrap_or_default())
}

fn diagnose(machine: &Machine) -> Cell {
    let fault = machine.processes().find_map(|process| match process.status.as_ref()? {
        Status::Exited(EXIT_SKIPPED) => Some(Cell::Skipped),
        Status::TimedOut | Status::Killed(libc::SIGALRM) => Some(Cell::Hung),
        Status::Killed(libc::SIGSEGV | libc::SIGABRT | libc::SIGBUS) => Some(Cell::Crashed),
        _ => None,
    });
    fault.unwrap_or(Cell::Failed)
}
