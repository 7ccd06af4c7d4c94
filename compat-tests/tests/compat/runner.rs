//! Runs cases in order of machine, with one machine up at a time.

use anyhow::{Result, anyhow};
use clap::{ArgAction, CommandFactory, FromArgMatches};
use compat_tests::{Kind, Machine, Skip, paths};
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
}

#[derive(Default)]
struct Lab {
    /// Whether to print the logs of cases that pass.
    verbose: bool,
    /// Takes the seconds of each case, to show where a slow run went.
    times: Option<File>,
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
        let began = Instant::now();
        let outcome = (case.body)(&mut machine);
        let stopped = machine.stop_all();
        let log = machine.log();
        let swept = stopped.and_then(|()| machine.sweep());
        let reusable = swept.is_ok() && (!case.wrecks_network || machine.rebuild_network().is_ok());
        let kernel = machine.kernel_messages();
        if reusable {
            self.machine = Some(machine);
        }

        if let Some(times) = &mut self.times {
            writeln!(times, "{:.2} {}", began.elapsed().as_secs_f32(), case.name)?;
        }

        // An oops stops the guest, so it fails the case that caused it.
        match outcome.and(swept) {
            Err(error) if !error.is::<Skip>() => Err(anyhow!("{error:#}\n\n{log}{kernel}")),
            outcome => {
                if self.verbose {
                    print!("\n{log}{kernel}took {:.1?}\n", began.elapsed());
                } else if ["WARNING:", "BUG:", "Call Trace"]
                    .iter()
                    .any(|sign| kernel.contains(sign))
                {
                    eprint!("\nThe kernel complained during {}:\n{kernel}", case.name);
                }
                outcome
            }
        }
    }
}

/// The usual arguments, and the filters: libtest-mimic takes only one, where `cargo test` takes many.
pub fn arguments() -> Result<(Arguments, Vec<String>)> {
    let command = Arguments::command().mut_arg("filter", |arg| arg.action(ArgAction::Append));
    let matches = command.get_matches();
    let filters = matches.get_many("filter").into_iter().flatten().cloned().collect();
    Ok((Arguments { filter: None, ..Arguments::from_arg_matches(&matches)? }, filters))
}

pub fn run(mut arguments: Arguments, filters: &[String], mut cases: Vec<Case>) -> ExitCode {
    let any_matches = |name: &str, texts: &[String]| {
        texts.iter().any(|text| if arguments.exact { name == text } else { name.contains(text) })
    };
    cases.retain(|case| {
        (filters.is_empty() || any_matches(&case.name, filters))
            && !any_matches(&case.name, &arguments.skip)
    });
    // Cases share ports and devices, and a guest dies with the thread that started it.
    arguments.test_threads = Some(1);
    // What needs groundwork comes late, so that it is done while a guest is busy.
    cases.sort_by_key(|case| (case.kind == Kind::Host, case.kind, case.groundwork.is_some()));
    let groundwork = (!arguments.list).then(|| start_groundwork(&cases));

    let verbose = arguments.nocapture || arguments.show_output;
    let times = File::create(paths::target("compat/times.txt")).ok();
    let lab = Arc::new(Mutex::new(Lab { verbose, times, ..Lab::default() }));
    let trials = cases.into_iter().map(|case| {
        let lab = Arc::clone(&lab);
        Trial::ignorable_test(case.name.clone(), move || {
            match lab.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).run(case) {
                Ok(()) => Ok(Completion::Completed),
                Err(error) => match error.downcast() {
                    Ok(Skip(reason)) => Ok(Completion::ignored_with(reason)),
                    Err(error) => Err(format!("{error:#}").into()),
                },
            }
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    groundwork.map(JoinHandle::join);
    conclusion.exit_code()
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
