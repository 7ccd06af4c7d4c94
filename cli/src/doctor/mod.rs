//! `rdmacm doctor`.

mod host;
mod listen;
mod peer;
mod port;
mod report;
mod transfer;

use std::process::ExitCode;
use std::time::Duration;

use report::Report;

use crate::files;
use crate::probe::Probe;

/// Check that this host can make RDMA connections, and say how to fix it if not
///
/// Checks the libraries, the settings, locked memory, the kernel module, the device nodes and their
/// permissions, devices, ports with their MTUs and error counters, addresses with their GIDs, and
/// ibacm. Run it as the user, and in the container, that your
/// program runs in.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rdmacm doctor
  rdmacm doctor storage1
  rdmacm doctor '[2001:db8::1]:7174'
  rdmacm doctor --listen 192.0.2.1:7471    # and on another host: rdmacm doctor 192.0.2.1:7471

The exit status is 1 if a check says FAIL. One that says warn does not stop connections.")]
pub struct Arguments {
    /// Also resolve the address of HOST and the route to it. With PORT, connect and disconnect: the
    /// server sees a real client. If that is a doctor too, move checked data
    #[arg(value_name = "HOST[:PORT]")]
    peer: Option<peer::Peer>,
    /// After the checks, serve other hosts' doctors at this address until interrupted
    #[arg(long, value_name = "ADDRESS:PORT", conflicts_with = "peer")]
    listen: Option<peer::Peer>,
    /// Print an array of objects
    #[arg(long)]
    json: bool,
    /// How long to wait for each step towards HOST
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=3600))]
    timeout: u16,
}

pub fn run(arguments: &Arguments) -> ExitCode {
    let mut report = Report::new(arguments.json);
    examine(&mut report, arguments);
    report.finish()
}

/// Stops where a failure would only make the later checks fail too.
fn examine(report: &mut Report, arguments: &Arguments) {
    host::installed_library(report);
    host::locked_memory(report);
    match files::librdmacm() {
        Ok(file) => report.ok("library", format!("\"rdmacm run\" uses {}", file.display())),
        Err(error) => report.fail("library", format!("{error:#}")),
    }
    host::settings(report);
    // Opening a channel makes the kernel load the module, as any program would.
    drop(Probe::new());
    let has_node = host::module(report) && host::node(report);
    let devices = host::devices(report);
    if !has_node || devices.is_empty() {
        return;
    }
    let ports = port::all(&devices);
    port::states(report, &ports);
    let addresses = host::addresses(report);
    for port in ports.iter().filter(|port| port.is_active()) {
        port.examine(report, &addresses);
    }
    if let Some(&(address, _)) = addresses.first() {
        host::ibacm(report, address);
    }
    let limit = Duration::from_secs(arguments.timeout.into());
    if let Some(peer) = &arguments.peer {
        peer.reach(report, limit);
    }
    if let Some(address) = arguments.listen.as_ref().and_then(|it| it.look_up(report, "listen")) {
        listen::serve(report, address, limit);
    }
}
