//! `rdmacm doctor`.

mod host;
mod library;
mod peer;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use library::Library;
use report::Report;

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
    match Library::load() {
        Ok(library) => examine(report, &library, arguments),
        Err(error) => report.fail("library", format!("{error:#}")),
    }
    report.exit_code()
}

/// Stops where a failure would only make the later checks fail too.
fn examine(report: &mut Report, library: &Library, arguments: &Arguments) {
    report.ok("library", format!("these checks use {}", library.file.display()));
    // Opening a channel makes the kernel load the module, as any program would.
    drop(library.new_id());
    let has_node = host::module(report) && host::node(report);
    let devices = host::devices(report, library);
    if !has_node || devices.is_empty() {
        return;
    }
    host::ports(report, &devices);
    if let Some(address) = host::addresses(report, library) {
        host::ibacm(report, library, address);
    }
    if let Some(peer) = &arguments.peer {
        peer.reach(report, library, Duration::from_secs(arguments.timeout.into()));
    }
}
