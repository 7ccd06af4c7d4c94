//! Runs the same binaries on our library and on upstream's, and prints a Markdown table.

mod format;
mod rows;
mod runner;
mod table;
mod work;

use anyhow::{Result, ensure};
use clap::Parser;
use compat_tests::{Kind, Library, adapter, build};
use runner::Runner;
use std::env;
use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use table::Cell;

/// Measures the library beside upstream's, in a guest whose clock counts instructions.
#[derive(Parser)]
struct Options {
    /// Run only the rows whose names contain one of these
    filters: Vec<String>,
    /// Leave out the rows whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Use this machine's adapter that has this address, and the wall clock
    #[arg(long, env = adapter::ADDRESS)]
    address: Option<Ipv4Addr>,
    /// Use the ordinary guest, with two CPUs and the wall clock
    #[arg(long, conflicts_with = "address")]
    two_cpus: bool,
    /// Measure our library alone
    #[arg(long)]
    ours: bool,
    /// Take the median of this many runs [default: 1 on the instruction clock, or else 3]
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// Show each command and its output
    #[arg(long)]
    verbose: bool,
    /// Build everything, print the rows' names, and boot nothing
    #[arg(long)]
    list: bool,
}

fn main() -> Result<()> {
    compat_tests::serve_if_agent();
    let options = Options::parse();
    if let Some(address) = options.address {
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var(adapter::ADDRESS, address.to_string()) };
    }
    let mut rows = rows::all();
    rows.retain(|row| {
        let any = |filters: &[String]| filters.iter().any(|filter| row.name.contains(filter));
        (options.filters.is_empty() || any(&options.filters)) && !any(&options.skip)
    });
    ensure!(!rows.is_empty(), "no row has such a name: see --list");
    build::benchmark()?;
    if rows.iter().any(|row| row.figure.work.is_rust()) {
        build::rust_programs()?;
    }
    if options.list {
        rows.iter().for_each(|row| println!("{:28} {}", row.name, row.label));
        return Ok(());
    }

    let (kind, runs, place) = match options.address {
        Some(_) => (Kind::Main, 3, "This machine's adapter, by the wall clock."),
        None if options.two_cpus => (Kind::Main, 3, "Soft-RoCE on two emulated CPUs, wall clock."),
        None => (Kind::InstructionClock, 1, "Soft-RoCE on one CPU; 1 µs is 1,000 instructions."),
    };
    let (upstream, upstream_name) = match Library::Upstream65.file() {
        Ok(_) => (Library::Upstream65, "Upstream 65"),
        Err(_) => (Library::Distro, "Installed upstream"),
    };
    if rows.iter().any(|row| row.figure.work.server.contains("{DAEMONS}")) {
        compat_tests::programs::daemons()?;
    }
    let ours = Library::Preloaded;
    let mut runner = Runner::start(kind, options.runs.map_or(runs, usize::from), options.verbose)?;
    let figures: Vec<_> = rows
        .iter()
        .flat_map(|row| [Some(&row.figure), row.baseline.as_ref().map(|(_, figure)| figure)])
        .flatten()
        .collect();
    runner.warm(&figures, &[ours, upstream][..if options.ours { 1 } else { 2 }])?;

    println!("{place}\n\n{}", table::heading(upstream_name));
    let mut faults = 0;
    for row in &rows {
        let columns = [
            (Some(&row.figure), ours),
            (Some(&row.figure).filter(|figure| !figure.work.is_rust()), upstream),
            (row.tcp.as_ref(), ours),
            (row.verbs.as_ref(), ours),
        ];
        let wanted = if options.ours { 1 } else { columns.len() };
        let mut cells = [Cell::Empty; 4];
        for (cell, (figure, library)) in cells.iter_mut().zip(columns).take(wanted) {
            if let Some(figure) = figure {
                *cell = runner.cell(figure, library)?;
            }
        }
        let baseline = match &row.baseline {
            Some((_, figure)) => runner.cell(figure, ours)?,
            None => Cell::Empty,
        };
        faults += usize::from(cells[0].is_fault());
        println!("{}", table::line(row, cells, baseline));
    }
    ensure!(faults == 0, "our library did not finish {faults} of the rows");
    Ok(())
}
