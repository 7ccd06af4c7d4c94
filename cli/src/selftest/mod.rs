//! `rdmacm selftest`. Each check runs in a process of its own, so that a crash or a hang is a result.

mod api;
mod connections;
mod datagrams;
mod facts;
mod id;
mod outcome;
mod preload;
mod queues;
mod rsockets;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::IpAddr;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::{files, output};
use facts::Transport;
use outcome::Verdict;

/// Try each part of librdmacm-rs on this host's adapter, and print a report to paste into a bug
///
/// Both ends are on this host. The report names the adapter, its driver and firmware, the kernel and each
/// result, and no address or host name.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  rdmacm selftest 192.0.2.1

The exit status is 1 if a check says FAIL. One that says skip is for what the adapter does not have.")]
pub struct Arguments {
    /// An IP address of this host, on the adapter. "rdmacm doctor" lists them
    address: IpAddr,
    /// How long each check may take
    #[arg(long, value_name = "SECONDS", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=3600))]
    timeout: u16,
    /// Be the process of this check
    #[arg(long, hide = true)]
    check: Option<String>,
}

struct Check {
    name: &'static str,
    run: fn(IpAddr) -> Result<()>,
    /// Why the adapter cannot do it.
    obstacle: fn(Transport, IpAddr) -> Option<&'static str>,
}

const PRELOAD: &str = "preload";

const CHECKS: [Check; 7] = [
    Check { name: "connections", run: connections::carry_data, obstacle: |_, _| None },
    Check { name: "private data", run: connections::carry_private_data, obstacle: |_, _| None },
    Check { name: "rejects", run: connections::are_rejected, obstacle: |_, _| None },
    Check { name: "datagrams", run: datagrams::reach_a_server, obstacle: datagrams::obstacle },
    Check {
        name: "multicast",
        run: datagrams::reach_a_group,
        obstacle: datagrams::obstacle_to_groups,
    },
    Check { name: "rsockets", run: rsockets::carry_a_stream, obstacle: |_, _| None },
    Check { name: PRELOAD, run: preload::moves_and_returns, obstacle: preload::obstacle },
];

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(name) = &arguments.check {
        let check = CHECKS.iter().find(|it| it.name == name).context("there is no such check")?;
        return Ok(outcome::conclude((check.run)(arguments.address)));
    }
    files::librdmacm()?;
    let mut out = io::stdout();
    let adapter = facts::Adapter::at(arguments.address);
    if let Err(cause) = &adapter {
        eprintln!("rdmacm: {}: {}", arguments.address, output::printable(cause));
    }
    let mut verdicts = Vec::new();
    for check in &CHECKS {
        let obstacle = adapter.as_ref().map(|it| (check.obstacle)(it.transport, arguments.address));
        verdicts.push(match obstacle {
            Err(_) => Verdict::Failed("not run: the address has no usable RDMA device".into()),
            Ok(Some(reason)) => Verdict::Skipped(reason),
            Ok(None) => supervise(check, arguments, &mut out)?,
        });
    }

    writeln!(out, "\nPaste this into a bug report, whatever it says:\n\n```text")?;
    let adapter = adapter.map_or(Vec::new(), |it| it.facts);
    for (name, fact) in facts::of_host().into_iter().chain(adapter) {
        writeln!(out, "{name:<14} {}", output::printable(fact))?;
    }
    for (check, verdict) in CHECKS.iter().zip(&verdicts) {
        writeln!(out, "{:<14} {}", check.name, output::printable(verdict))?;
    }
    writeln!(out, "```")?;
    Ok(ExitCode::from(u8::from(verdicts.iter().any(|it| matches!(it, Verdict::Failed(_))))))
}

/// A failed check's log has addresses, so it goes to standard error.
fn supervise(check: &Check, arguments: &Arguments, out: &mut impl Write) -> Result<Verdict> {
    writeln!(out, "Checking {}", check.name)?;
    let [steps, log] = [c"steps", c"log"].map(|it| memfd_create(it, MFdFlags::MFD_CLOEXEC));
    let (steps, log) = (File::from(steps?), File::from(log?));
    let mut command = Command::new(env::current_exe()?);
    command.args(["selftest", "--check", check.name, &arguments.address.to_string()]);
    command.env("RDMACM_LOG", "info").env("RDMACM_LOG_FILE", "/dev/stderr");
    command.stdin(Stdio::null()).stdout(steps.try_clone()?).stderr(log.try_clone()?);
    if check.name == PRELOAD {
        command.env("LD_PRELOAD", files::librspreload()?).envs(preload::SETTINGS);
    }
    let limit = Duration::from_secs(arguments.timeout.into());
    let status = wait(command.spawn().context("cannot start a check")?, limit)?;
    let verdict = Verdict::of(status, &contents(steps)?, limit);
    if let Verdict::Failed(_) = verdict {
        for line in contents(log)?.lines() {
            eprintln!("  {}", output::printable(line));
        }
    }
    Ok(verdict)
}

/// A process that is stuck in a driver may outlive its kill, so that is not waited for.
fn wait(mut child: Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let deadline = Instant::now() + limit;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().map(|()| None)
}

fn contents(mut file: File) -> io::Result<String> {
    file.rewind().and_then(|()| io::read_to_string(file))
}
