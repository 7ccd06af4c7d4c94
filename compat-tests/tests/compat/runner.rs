//! Runs cases in order of machine, with one machine up at a time.

use crate::kernel_log::KnownWarnings;
use anyhow::{Context, Result, anyhow};
use clap::{ArgAction, CommandFactory, FromArgMatches};
use compat_tests::{ExpectedSkips, Kind, Machine, Skip, paths};
use libtest_mimic::{Arguments, Completion, Trial};
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

type Body = Box<dyn FnOnce(&mut Machine) -> Result<()> + Send>;

pub struct Case {
    kind: Kind,
    name: String,
    /// Whether it may leave interfaces and RDMA devices in any state.
    wrecks_network: bool,
    groundwork: Option<fn()>,
    body: Body,
}

impl Case {
    pub fn new(
        kind: Kind,
        name: &str,
        body: impl FnOnce(&mut Machine) -> Result<()> + Send + 'static,
    ) -> Self {
        let name = format!("{}::{name}", kind.name());
        Self { kind, name, wrecks_network: false, groundwork: None, body: Box::new(body) }
    }

    /// Names slow work on the host that the case will ask for, and that may begin earlier.
    pub fn groundwork(self, groundwork: fn()) -> Self {
        Self { groundwork: Some(groundwork), ..self }
    }

    pub fn wrecks_network(self, wrecks_network: bool) -> Self {
        Self { wrecks_network, ..self }
    }

    /// Runs it and tidies up. What the kernel has printed since the last case counts against it.
    pub fn run(self, machine: &mut Machine, warnings: &KnownWarnings) -> Report {
        let outcome = (self.body)(machine);
        let stopped = machine.stop_all();
        let mut log = machine.log();
        let mut tidied = stopped.and_then(|()| machine.sweep());
        if self.wrecks_network && tidied.is_ok() {
            tidied = machine.rebuild_network().context("the network could not be rebuilt");
            log += &machine.log();
        }
        let tidied = tidied.and_then(|()| machine.flush_kernel_log());
        let is_machine_usable = tidied.is_ok();
        let kernel = machine.kernel_messages();
        let aftermath = warnings.check(&self.name, &kernel).and(tidied);
        let outcome = match (outcome, aftermath) {
            (outcome, Ok(())) => outcome,
            (Err(error), Err(fault)) if !error.is::<Skip>() => Err(anyhow!("{error:#}\n{fault:#}")),
            (_, fault) => fault,
        };
        Report { outcome, log: log + &kernel, is_machine_usable }
    }
}

pub struct Report {
    pub outcome: Result<()>,
    log: String,
    is_machine_usable: bool,
}

#[derive(Default)]
struct Lab {
    /// Whether to print the logs of cases that pass.
    verbose: bool,
    /// Takes the seconds of each case, to show where a slow run went.
    times: Option<File>,
    warnings: KnownWarnings,
    machine: Option<Machine>,
    /// Machines that did not start, so that their other cases do not wait for them again.
    unavailable: BTreeMap<Kind, anyhow::Error>,
}

impl Lab {
    fn take_machine(&mut self, kind: Kind) -> Result<Machine> {
        if let Some(machine) = self.machine.take().filter(|machine| machine.kind == kind) {
            return Ok(machine);
        }
        let error = match self.unavailable.entry(kind) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match Machine::start(kind) {
                Ok(machine) => return Ok(machine),
                Err(error) => entry.insert(error),
            },
        };
        Err(match error.downcast_ref() {
            Some(Skip(reason)) => Skip::because(reason),
            None => anyhow!("the machine did not start: {error:#}"),
        })
    }

    fn run(&mut self, case: Case) -> Result<()> {
        if case.wrecks_network && !case.kind.is_disposable() {
            return Err(Skip::because("needs a disposable machine"));
        }
        let mut machine = self.take_machine(case.kind)?;
        let (name, began) = (case.name.clone(), Instant::now());
        let Report { outcome, log, is_machine_usable } = case.run(&mut machine, &self.warnings);
        self.machine = is_machine_usable.then_some(machine);
        if let Some(times) = &mut self.times {
            writeln!(times, "{:.2} {name}", began.elapsed().as_secs_f32())?;
        }
        match outcome {
            Err(error) if !error.is::<Skip>() => Err(anyhow!("{error:#}\n\n{log}")),
            outcome => {
                if self.verbose {
                    print!("\n{log}took {:.1?}\n", began.elapsed());
                }
                outcome
            }
        }
    }
}

/// Whether `group` is the name, or the part of it up to a `::`.
pub fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The usual arguments, and the filters: libtest-mimic takes only one, where `cargo test` takes many.
pub fn arguments() -> Result<(Arguments, Vec<String>)> {
    let command = Arguments::command().mut_arg("filter", |arg| arg.action(ArgAction::Append));
    let matches = command.get_matches();
    let filters = matches.get_many("filter").into_iter().flatten().cloned().collect();
    Ok((Arguments { filter: None, ..Arguments::from_arg_matches(&matches)? }, filters))
}

pub fn run(mut arguments: Arguments, filters: &[String], cases: Vec<Case>) -> Result<ExitCode> {
    let any_matches = |name: &str, texts: &[String]| {
        texts.iter().any(|text| if arguments.exact { name == text } else { name.contains(text) })
    };
    let (mut cases, mut left_out): (Vec<_>, Vec<_>) = cases.into_iter().partition(|case| {
        (filters.is_empty() || any_matches(&case.name, filters))
            && !any_matches(&case.name, &arguments.skip)
    });
    // What needs groundwork comes late, so that it is done while a guest is busy.
    cases.sort_by_key(|case| case.groundwork.is_some());
    for kind in Kind::ALL.into_iter().filter(|kind| kind.is_disposable()) {
        let is_used = cases.iter().any(|case| case.kind == kind);
        if is_used { &mut cases } else { &mut left_out }.push(last_case(kind));
    }
    cases.sort_by_key(|case| (case.kind == Kind::Host, case.kind));

    let names: Vec<_> = cases.iter().chain(&left_out).map(|case| case.name.as_str()).collect();
    let skips = Arc::new(ExpectedSkips::load("compat", &names)?);
    let warnings = KnownWarnings::load(&names)?;
    let groundwork = (!arguments.list).then(|| start_groundwork(&cases));
    // libtest-mimic counts as filtered out only what it leaves out itself.
    arguments.skip = left_out.iter().map(|case| case.name.clone()).collect();
    arguments.exact = true;
    // Cases share ports and devices, and a guest dies with the thread that started it.
    arguments.test_threads = Some(1);

    let verbose = arguments.nocapture || arguments.show_output;
    let times = (!arguments.list).then(|| File::create(paths::target("compat/times.txt")));
    let lab = Lab { verbose, times: times.transpose()?, warnings, ..Lab::default() };
    let lab = Arc::new(Mutex::new(lab));
    let trials = cases.into_iter().chain(left_out).map(|case| {
        let (lab, skips, name) = (Arc::clone(&lab), Arc::clone(&skips), case.name.clone());
        Trial::ignorable_test(name.clone(), move || {
            let outcome = lab.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).run(case);
            match skips.check(&name, outcome).map_err(anyhow::Error::downcast) {
                Ok(()) => Ok(Completion::Completed),
                Err(Ok(Skip(reason))) => Ok(Completion::ignored_with(reason)),
                Err(Err(error)) => Err(format!("{error:#}").into()),
            }
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    groundwork.map(JoinHandle::join);
    Ok(conclusion.exit_code())
}

/// The kernel looks for what was leaked when a device goes.
fn last_case(kind: Kind) -> Case {
    Case::new(kind, "kernel::removes_its_devices_without_a_warning", Machine::rebuild_network)
}

/// Whatever fails here is reported by the case that needs it.
fn start_groundwork(cases: &[Case]) -> JoinHandle<()> {
    let tasks: Vec<_> = cases.iter().filter_map(|case| case.groundwork).collect();
    let guests: BTreeSet<_> =
        cases.iter().map(|case| case.kind).filter(|kind| kind.is_disposable()).collect();
    thread::spawn(move || {
        // SAFETY: takes no pointer. On Linux it lowers only this thread and what it starts.
        unsafe { libc::nice(19) };
        tasks.into_iter().for_each(|task| task());
        guests.into_iter().for_each(|kind| drop(compat_tests::fetch_kernel(kind)));
    })
}
