//! `rdmacm doctor`.

mod host;
mod peer;
mod probe;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use probe::Probe;
use report::Report;

use crate::files;

/// Check that this host can make RDMA connections, and say how to fix it if not
///
/// Checks the libraries, the kernel module, the device nodes and their permissions, devices, ports,
/// usable addresses, locked memory and ibacm. Run it as the user, and in the container, that your
/// program runs in.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rdmacm doctor
  rdmacm doctor storage1
  rdmacm doctor '[2001:db8::1]:7174'

The exit status is 1 if a check says FAIL. One that says warn does not stop connections.")]
pub struct Arguments {
    /// Also resolve the address of HOST and the route to it. With PORT, connect and disconnect: the
    /// server sees a real client
    #[arg(value_name = "HOST[:PORT]")]
    peer: Option<peer::Peer>,
    /// How long to wait for each step towards HOST
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=3600))]
    timeout: u16,
}

pub fn run(arguments: &Arguments) -> ExitCode {
    let report = &mut Report::default();
    host::installed_library(report);
    host::locked_memory(report);
    match files::librdmacm() {
        Ok(file) => report.ok("library", format!("\"rdmacm run\" uses {}", file.display())),
        Err(error) => report.fail("library", format!("{error:#}")),
    }
    examine(report, arguments);
    report.exit_code()
}

/// Stops where a failure would only make the later checks fail too.
fn examine(report: &mut Report, arguments: &Arguments) {
    // Opening a channel makes the kernel load the module, as any program would.
    drop(Probe::new());
    let has_node = host::module(report) && host::node(report);
    let devices = host::devices(report);
    if !has_node || devices.is_empty() {
        return;
    }
    host::ports(report, &devices);
    if let Some(address) = host::addresses(report) {
        host::ibacm(report, address);
    }
    if let Some(peer) = &arguments.peer {
        peer.reach(report, Duration::from_secs(arguments.timeout.into()));
    }
}
