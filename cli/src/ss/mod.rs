//! `rdmacm ss`.

mod connection;
mod listing;
mod summary;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::{self, Process, TcpTables};

/// List the listeners and connections of the processes that run on librdmacm-rs
///
/// That includes the preload and the Rust crate. It needs no setting, and works on a process that is
/// stopped or hung. You see the processes that you may inspect: your own, or as root, all.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rdmacm ss
  rdmacm ss --watch -p $(pidof redis-server)
  rdmacm ss --summary --json")]
pub struct Arguments {
    /// Only this process
    #[arg(short, long)]
    pid: Option<u32>,
    /// Print an array of objects, on one line
    #[arg(long)]
    json: bool,
    /// Print each process's totals
    #[arg(long)]
    summary: bool,
    /// Print again and again, with the bytes sent and received in a second
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = seconds)]
    watch: Option<Duration>,
    /// Stop watching after so many listings
    #[arg(long, value_name = "N", requires = "watch")]
    count: Option<std::num::NonZeroU64>,
}

fn seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    anyhow::ensure!(time >= Duration::from_millis(100), "it must be at least 0.1");
    Ok(time)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut rates = arguments.watch.map(|_| listing::Rates::default());
    for round in 1.. {
        let (mut tcp, now) = (TcpTables::default(), Instant::now());
        let mut connections = Vec::new();
        let mut summaries = Vec::new();
        let mut visit = |process: Process| {
            let own = connection::all_of(&process, &mut tcp);
            summaries.push(summary::Summary::of(&process, &own));
            connections.extend(own);
        };
        match arguments.pid.map(Process::open).transpose()? {
            Some(one) if one.tables().is_empty() => {
                eprintln!("rdmacm: {}", process::has_no_table(one.pid()))
            }
            Some(one) => visit(one),
            None => Process::all()?.for_each(visit),
        }
        summaries.iter().for_each(summary::Summary::warn_of_unlisted);
        if arguments.summary {
            summary::print(&summaries, arguments.json)?;
        } else {
            if let Some(rates) = &mut rates {
                rates.update(&connections, now);
            }
            listing::print(&connections, rates.as_ref(), arguments.json)?;
        }

        let is_last = arguments.count.is_some_and(|count| round >= count.get());
        let Some(interval) = arguments.watch.filter(|_| !is_last) else { break };
        if !arguments.json {
            writeln!(io::stdout())?;
        }
        std::thread::sleep(interval);
    }
    Ok(())
}
