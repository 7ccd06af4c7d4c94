//! Runs the cases in groups, each on a machine of its own, and two groups at a time.

use crate::kernel_log::KnownWarnings;
use crate::selection;
use anyhow::{Context, Result, anyhow};
use clap::{ArgAction, CommandFactory, FromArgMatches};
use compat_tests::{ExpectedSkips, Kind, Machine, Skip, paths};
use libtest_mimic::{Arguments, Completion, Trial};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

/// A guest keeps little more than one core busy.
const MACHINES_AT_ONCE: usize = 2;

type Body = Box<dyn FnOnce(&mut Machine) -> Result<()> + Send>;

pub struct Case {
    kind: Kind,
    name: String,
    /// Whether it may leave interfaces and RDMA devices in any state.
    wrecks_network: bool,
    groundwork: Option<fn()>,
    /// It runs on a second machine of its kind.
    is_apart: bool,
    body: Body,
}

impl Case {
    pub fn new(
        kind: Kind,
        name: &str,
        body: impl FnOnce(&mut Machine) -> Result<()> + Send + 'static,
    ) -> Self {
        let name = format!("{}::{name}", kind.name());
        Self {
            kind,
            name,
            wrecks_network: false,
            groundwork: None,
            is_apart: false,
            body: Box::new(body),
        }
    }

    /// Names slow work on the host that the case will ask for, and that may begin earlier.
    pub fn groundwork(self, groundwork: fn()) -> Self {
        Self { groundwork: Some(groundwork), ..self }
    }

    /// Shares out the main machine's cases, which are most of the suite.
    pub fn apart(self) -> Self {
        Self { is_apart: self.kind == Kind::Main && self.kind.is_disposable(), ..self }
    }

    /// Groups begin in this order: the longest first, and last what needs the most groundwork.
    fn group(&self) -> (u8, Kind, bool) {
        let rank = match self.kind {
            Kind::Main => 0,
            Kind::Iwarp => 1,
            Kind::Host => 3,
            _ => 2,
        };
        (rank, self.kind, self.is_apart)
    }

    pub fn wrecks_network(self, wrecks_network: bool) -> Self {
        Self { wrecks_network, ..self }
    }

    /// Runs it and tidies up. What the kernel has printed since the last case counts against it.
    pub fn run(self, machine: &mut Machine, warnings: &KnownWarnings) -> Report {
        let outcome = (self.body)(machine);
        if outcome.as_ref().is_err_and(|error| !error.is::<Skip>()) {
            machine.log_blocked_tasks();
        }
        let stopped = machine.stop_all();
        let mut log = machine.log();
        let mut tidied = stopped.and_then(|()| machine.sweep());
        if self.wrecks_network && tidied.is_ok() {
            tidied = machine.rebuild_network().context("the network could not be rebuilt");
            if tidied.is_err() {
                machine.log_blocked_tasks();
            }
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

/// A case, and where its outcome and log go.
type Job = (Case, Sender<(Result<()>, String)>);

struct Lab {
    /// The last begins first.
    groups: Mutex<Vec<Vec<Job>>>,
    /// Takes the seconds of each case, to show where a slow run went.
    times: File,
    warnings: KnownWarnings,
}

impl Lab {
    /// Runs groups until none is left. A guest dies with the thread that started it.
    fn work(&self) {
        let next = || self.groups.lock().unwrap().pop();
        while let Some(group) = next() {
            // A machine that did not start is not waited for again.
            let mut machine = None;
            for (case, results) in group {
                let _ = results.send(self.run(case, &mut machine));
            }
        }
    }

    fn run(&self, case: Case, place: &mut Option<Result<Machine>>) -> (Result<()>, String) {
        if case.wrecks_network && !case.kind.is_disposable() {
            return (Err(Skip::because("needs a disposable machine")), String::new());
        }
        let machine = match place.get_or_insert_with(|| Machine::start(case.kind)) {
            Ok(machine) => machine,
            Err(error) => {
                let error = match error.downcast_ref() {
                    Some(Skip(reason)) => Skip::because(reason),
                    None => anyhow!("the machine did not start: {error:#}"),
                };
                return (Err(error), String::new());
            }
        };
        let (name, began) = (case.name.clone(), Instant::now());
        let Report { outcome, log, is_machine_usable } = case.run(machine, &self.warnings);
        place.take_if(|_| !is_machine_usable);
        let time = format!("{:.2} {name}\n", began.elapsed().as_secs_f32());
        let noted = (&self.times).write_all(time.as_bytes()).map_err(Into::into);
        (outcome.and(noted), format!("{log}took {:.1?}", began.elapsed()))
    }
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
            && !selection::leaves_out(&case.name)
    });
    // What needs groundwork comes late, so that it is done while a guest is busy.
    cases.sort_by_key(|case| case.groundwork.is_some());
    let kinds = Kind::ALL.into_iter().filter(|kind| kind.is_disposable());
    let second = Kind::Main.is_disposable().then(|| last_case(Kind::Main, "second_kernel").apart());
    for last in kinds.map(|kind| last_case(kind, "kernel")).chain(second) {
        let is_used = cases.iter().any(|case| case.group() == last.group());
        let stays = is_used && selection::checks_removal(last.kind);
        if stays { &mut cases } else { &mut left_out }.push(last);
    }
    cases.sort_by_key(Case::group);

    let names: Vec<_> = cases.iter().chain(&left_out).map(|case| case.name.as_str()).collect();
    let skips = Arc::new(ExpectedSkips::load("compat", &names)?);
    let warnings = KnownWarnings::load(&names)?;
    let runs = !arguments.list && !arguments.ignored && !arguments.bench;
    let groundwork = runs.then(|| start_groundwork(&cases));
    // libtest-mimic counts as filtered out only what it leaves out itself.
    arguments.skip = left_out.iter().map(|case| case.name.clone()).collect();
    arguments.exact = true;
    // The trials only report, in order.
    let machines = arguments.test_threads.replace(1).unwrap_or(MACHINES_AT_ONCE).max(1);
    let verbose = arguments.nocapture || arguments.show_output;

    let (mut groups, mut trials) = (Vec::<Vec<Job>>::new(), Vec::new());
    for case in cases {
        let ((sender, results), skips, name) =
            (mpsc::channel(), Arc::clone(&skips), case.name.clone());
        trials.push(Trial::ignorable_test(name.clone(), move || {
            let (outcome, log): (Result<()>, String) = results.recv()?;
            match skips.check(&name, outcome).map_err(anyhow::Error::downcast) {
                Ok(()) if verbose => Ok(Completion::Completed).inspect(|_| println!("\n{log}")),
                Ok(()) => Ok(Completion::Completed),
                Err(Ok(Skip(reason))) => Ok(Completion::ignored_with(reason)),
                Err(Err(error)) => Err(format!("{error:#}\n\n{log}").into()),
            }
        }));
        match groups.last_mut().filter(|group| group[0].0.group() == case.group()) {
            Some(group) => group.push((case, sender)),
            None => groups.push(vec![(case, sender)]),
        }
    }
    trials
        .extend(left_out.into_iter().map(|case| Trial::test(case.name, || Err("left out".into()))));
    if !runs {
        return Ok(libtest_mimic::run(&arguments, trials).exit_code());
    }

    groups.reverse();
    let times = File::create(paths::target("compat/times.txt"))?;
    let lab = Lab { groups: Mutex::new(groups), times, warnings };
    let conclusion = thread::scope(|scope| {
        for _ in 0..machines {
            scope.spawn(|| lab.work());
        }
        libtest_mimic::run(&arguments, trials)
    });
    groundwork.map(JoinHandle::join);
    Ok(conclusion.exit_code())
}

/// The kernel looks for what was leaked when a device goes.
fn last_case(kind: Kind, subject: &str) -> Case {
    let name = format!("{subject}::removes_its_devices_without_a_warning");
    Case::new(kind, &name, Machine::rebuild_network)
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
