//! The checks of this host.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use abi::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use proto::acm::NoAnswer;
use proto::address::Address;
use rdmacm::internal::cm::{device, explain};
use rdmacm::internal::diagnose::{LEAVE_NAMESPACE, Problem};
use rdmacm::internal::resolve::daemon::{self, Fault};

use super::report::Report;
use crate::config::Survey;
use crate::files;
use crate::probe::{Probe, finding};
use crate::sysfs::{DEVICES, entries, read};

const NODE: &str = "/dev/infiniband/rdma_cm";

/// The file that the dynamic loader gives a program.
fn find_installed() -> Option<PathBuf> {
    // SAFETY: loading the library has no effects, and dladdr fills `place` when it succeeds.
    unsafe {
        let library = libloading::Library::new("librdmacm.so.1").ok()?;
        let function = *library.get::<*const libc::c_void>(b"rdma_create_id").ok()?;
        let mut place = std::mem::zeroed();
        let name = (libc::dladdr(function, &mut place) != 0).then_some(place.dli_fname)?;
        fs::canonicalize(OsStr::from_bytes(CStr::from_ptr(name).to_bytes())).ok()
    }
}

pub fn installed_library(report: &mut Report) {
    const TRY: &str = "start a program with \"rdmacm run\" to give it librdmacm-rs";
    let Some(file) = find_installed() else {
        return report.warn("installed", format!("programs find no librdmacm.so.1; {TRY}"));
    };
    let whose = match files::is_ours(&file) {
        Ok(true) => "librdmacm-rs".into(),
        _ => format!("rdma-core's; {TRY}"),
    };
    report.ok("installed", format!("programs load {}, which is {whose}", file.display()));
}

pub fn locked_memory(report: &mut Report) {
    const CHECK: &str = "locked memory";
    const MIB: libc::rlim_t = 1 << 20;
    // The kernel honours CAP_IPC_LOCK only in the first user namespace, which maps every user.
    let is_exempt = os::host::may_lock_any_memory()
        && read("/proc/self/uid_map").ends_with(&u32::MAX.to_string());
    match getrlimit(Resource::RLIMIT_MEMLOCK).map_or(RLIM_INFINITY, |(soft, _)| soft) {
        RLIM_INFINITY => report.ok(CHECK, "unlimited"),
        _ if is_exempt => report.ok(CHECK, "CAP_IPC_LOCK lifts the limit"),
        limit if limit >= 64 * MIB => report.ok(CHECK, format!("{} MiB", limit / MIB)),
        limit => report.lacks(
            limit >= MIB,
            CHECK,
            format!(
                "only {} KiB of queues and buffers can be registered; raise it with \"ulimit -l\", LimitMEMLOCK= in a systemd unit, or --ulimit memlock=-1 for a container",
                limit / 1024
            ),
        ),
    }
}

pub fn settings(report: &mut Report) {
    let Survey { entries, faults, notes } = Survey::take();
    for fault in &faults {
        report.fail("settings", format!("{fault}; see \"rdmacm config\""));
    }
    notes.iter().for_each(|note| report.warn("settings", note));
    let chosen = entries.iter().filter(|it| it.origin.is_some());
    let chosen = Vec::from_iter(chosen.map(|it| format!("{}={}", it.name, it.value))).join(" ");
    if faults.is_empty() {
        report.ok("settings", if chosen.is_empty() { "all are the defaults" } else { &chosen });
    }
}

pub fn module(report: &mut Report) -> bool {
    // A container may hide sysfs.
    let is_loaded = ["/sys/class/misc/rdma_cm", NODE].iter().any(|file| Path::new(file).exists());
    if is_loaded {
        report.ok("module", "rdma_ucm is loaded");
    } else {
        report.fail("module", "rdma_ucm is not loaded; run \"modprobe rdma_ucm\"");
    }
    is_loaded
}

pub fn node(report: &mut Report) -> bool {
    if !Path::new(NODE).exists() {
        let remedy = "run \"udevadm trigger\", or pass /dev/infiniband into the container";
        report.fail("device node", format!("{NODE} is missing; {remedy}"));
        return false;
    }
    report.ok("device node", NODE);
    let opened = fs::File::options().read(true).write(true).open(NODE);
    match &opened {
        Ok(_) => report.ok("permissions", "this user can open it"),
        Err(error) => report.fail(
            "permissions",
            format!(
                "{error}; give this user read and write permission (udev's default is mode 0666)"
            ),
        ),
    }
    opened.is_ok()
}

/// Returns the names of those that work.
pub fn devices(report: &mut Report) -> Vec<String> {
    let (mut refused, mut complaints) = (Vec::new(), Vec::new());
    let listed = device::all(|failure| {
        if let Some(Problem::OpenDevice { name, .. }) = failure.problem() {
            refused.push(name.to_string());
        }
        complaints.push(finding(&failure));
    });
    let opened: Vec<_> = match listed {
        Ok(devices) => devices.iter().map(|device| device.name().to_string()).collect(),
        Err(failure) => {
            report.fail("devices", finding(&failure));
            return Vec::new();
        }
    };
    for name in entries(DEVICES).iter().filter(|it| !opened.contains(it) && !refused.contains(it)) {
        complaints.push(format!(
            "libibverbs does not list {name}; install its provider, and check that its node is in /dev/infiniband"
        ));
    }
    if !opened.is_empty() {
        report.ok("devices", opened.join(", "));
    }
    for complaint in complaints {
        report.lacks(!opened.is_empty(), "devices", complaint);
    }
    opened
}

/// The kernel knows best which addresses have a device, so each is bound. Returns them, with
/// their ports.
pub fn addresses(report: &mut Report) -> Vec<(IpAddr, String)> {
    if let Err(failure) = Probe::new() {
        report.fail("addresses", finding(&failure));
        return Vec::new();
    }
    let mut found = Vec::new();
    for interface in getifaddrs().into_iter().flatten() {
        let Some(address) = interface.address else { continue };
        let v4 = address.as_sockaddr_in().map(|&it| SocketAddr::from(it));
        let v6 = address.as_sockaddr_in6().filter(|it| !it.ip().is_unicast_link_local());
        let Some(address) = v4.or(v6.map(|&it| it.into())) else { continue };
        if let Ok(port) = Probe::new().and_then(|mut probe| probe.bind(address)) {
            let (ip, name) = (address.ip(), &interface.interface_name);
            report.ok("addresses", format!("{ip} ({name}) is on {port}"));
            found.push((ip, port));
        }
    }
    if found.is_empty() {
        let remedy = match explain::is_in_network_namespace() {
            true => LEAVE_NAMESPACE,
            false => {
                "give its interface one with \"ip address add\" (\"rdma link\" names the interface)"
            }
        };
        report.fail("addresses", format!("no RDMA device has an IP address; {remedy}"));
    }
    found
}

pub fn ibacm(report: &mut Report, address: IpAddr) {
    let query = daemon::query(None, Some(Address::from_ip(address, 0)), None);
    match daemon::try_ask(&query, Duration::from_secs(2)) {
        None => report.ok("ibacm", "not running, so the kernel resolves routes"),
        Some(Ok(_) | Err(Fault::Reply(NoAnswer::Refused(_)))) => report.ok("ibacm", "it answers"),
        Some(Err(Fault::Io(Errno::ECONNREFUSED))) => {
            report.warn("ibacm", "it has stopped and left its files in /run; restart ibacm");
        }
        Some(Err(fault)) => report.warn(
            "ibacm",
            format!("no route from ibacm, so the kernel resolves: {fault}; restart ibacm"),
        ),
    }
}
