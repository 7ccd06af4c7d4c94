//! The cause and the remedy of each problem.

use std::fmt::Display;

use abi::Errno;
use proto::address::Address;
use proto::reject;

use super::addresses::{LocalEnd, add_device};
use super::diagnosis::Diagnosis;
use super::failure::{Failure, Problem, Queue};
use super::host::Host;

const ADD_NODES: &str = "run \"udevadm trigger\", or pass /dev/infiniband into the container";
const ADD_PROVIDER: &str = "install its provider (ibverbs-providers)";
const FOREIGN_CHANNEL: &str =
    "the kernel refuses a channel that was opened before fork or under other credentials";
const PORT_IN_USE: &str = "the RDMA port is in use";
const FIND_PORT_USER: &str = "\"rdma resource show cm_id\" says by whom";

macro_rules! say {
    ($cause:literal, $remedy:literal $(,)?) => {
        Diagnosis::new(format_args!($cause), format_args!($remedy))
    };
}

/// `None` if the errno is all that is known.
pub fn diagnose(failure: &Failure, host: &dyn Host) -> Option<Diagnosis> {
    let error = failure.errno();
    Some(match *failure.problem()? {
        Problem::Known { cause, remedy } => Diagnosis::new(cause, remedy),

        Problem::NoDevice => no_device(host),
        Problem::OpenChannel => no_channel(error, host),
        Problem::AbiVersion(version) => say!(
            "the kernel's rdma_ucm has ABI version {version}, and only 4 is supported",
            "use another kernel"
        ),
        Problem::OpenDevice { name, node } => {
            general(format_args!("cannot open {name} (/dev/infiniband/{node})"), error)
        }
        Problem::Unlisted(guid) => say!(
            "the kernel chose the device with GUID {guid:016x}, which libibverbs does not list",
            "{ADD_PROVIDER}, and check that its node is in /dev/infiniband"
        ),

        Problem::CreateId => match error {
            Errno::EACCES => {
                say!("cannot create an id: {error}; {FOREIGN_CHANNEL}", "create a new one")
            }
            Errno::EINVAL => say!("cannot create an id: {error}", "check the port space"),
            _ => general("cannot create an id", error),
        },
        Problem::TooEarly(action) => say!(
            "cannot {action}: it has no device yet",
            "first resolve an address, and fetch the event"
        ),
        Problem::NoQp(action) => say!(
            "cannot {action}: it has no QP",
            "create one, or give a QP's number in the parameters"
        ),
        Problem::Command { action, needs } => refused_command(action, needs, error),

        Problem::Bind(address) => unbound(address.address(), error, host),
        Problem::Listen => match error {
            Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => {
                say!("cannot listen: {PORT_IN_USE}", "{FIND_PORT_USER}")
            }
            _ => refused_command("listen", "an id that is only bound", error),
        },
        // The kernel takes a loopback address for the wildcard, but gives loopback no device.
        Problem::ListenOnLoopback(address) => LocalEnd::chosen(address.address()).diagnose(
            "over RoCE nobody can reach this listener at that address, yet it is open at every other",
            host,
        ),
        Problem::ResolveAddress { source, peer, port_is_down } => {
            unresolved(source.map(|it| it.address()), peer.address(), port_is_down, error, host)
        }
        Problem::ResolveRoute { loopback: Some(ip) } if error == Errno::ENODEV => {
            LocalEnd::chosen(Address::from_ip(ip, 0)).diagnose("no route", host)
        }
        Problem::ResolveRoute { .. } => unrouted(error),

        Problem::Connect => unconnected(error),
        Problem::Depth { name, asked, limit } => say!(
            "{name} is {asked}, over the device's limit of {limit}",
            "lower it, or pass 255 for the limit"
        ),
        Problem::PrivateData { length, limit } => say!(
            "{length} bytes of private data are over this message's limit of {limit}",
            "send the rest once connected"
        ),
        Problem::Rejected(reason) => {
            let (name, remedy) = reject::describe(reason);
            say!("rejected, reason {reason} ({name})", "{remedy}").with_colon()
        }
        Problem::RejectedWithoutData => {
            Diagnosis::new("rejected, reason 28 (consumer reject)", reject::OTHER_ADDRESS_OR_PROGRAM)
                .with_colon()
        }
        Problem::RejectedLike(reason) => rejected_like(reason),
        Problem::Unreachable => say!(
            "the peer did not answer: {error}",
            "check that it has an RDMA device on that address, and that UDP port 4791 passes for RoCE"
        ),
        Problem::Unanswered(limit) => say!(
            "no answer in {limit:?}",
            "check that the peer has an RDMA device on that address, that its program accepts, and that UDP port 4791 passes for RoCE"
        ),
        Problem::LinkDown(limit) => say!(
            "disconnected, because its port has been down for {limit:?}",
            "check the cable, or raise RDMACM_LINK_DOWN_MS"
        ),
        Problem::Event(name) => say!("{name}: {error}", "see the kernel's log"),
        Problem::Admit => general("a request was rejected because it could not be set up", error),

        Problem::CreateQueue { queue, entries, limit } => {
            uncreated(queue, entries, limit, error, host)
        }
        Problem::PinMemory { action, bytes } => {
            unpinned(format_args!("cannot {action}"), bytes, host)
        }
    })
}

/// For the errors that any step can meet.
pub fn general_remedy(error: Errno) -> &'static str {
    match error {
        Errno::EACCES | Errno::EPERM => {
            "the node is unreadable: give this user read and write permission (udev's default is mode 0666)"
        }
        Errno::EMFILE | Errno::ENFILE => "raise the limit on open files (ulimit -n)",
        Errno::ENOMEM => "free some memory, or raise the locked-memory limit (ulimit -l)",
        _ => "see the kernel's log",
    }
}

fn general(step: impl Display, error: Errno) -> Diagnosis {
    Diagnosis::new(format_args!("{step}: {error}"), general_remedy(error))
}

fn no_device(host: &dyn Host) -> Diagnosis {
    if !host.has_file(c"/sys/class/infiniband/*") {
        let remedy = add_device(host);
        say!("there is no RDMA device", "load the adapter's driver, or {remedy}")
    } else if !host.has_file(c"/sys/class/infiniband_verbs/uverbs*") {
        say!("no RDMA device is open to programs", "run \"modprobe ib_uverbs\"")
    } else if !host.has_file(c"/dev/infiniband/uverbs*") {
        say!("the kernel has an RDMA device, but its node is missing", "{ADD_NODES}")
    } else {
        say!("the kernel has an RDMA device that libibverbs does not list", "{ADD_PROVIDER}")
    }
}

fn no_channel(error: Errno, host: &dyn Host) -> Diagnosis {
    let step = "cannot open /dev/infiniband/rdma_cm";
    if ![Errno::ENOENT, Errno::ENODEV].contains(&error) {
        general(step, error)
    } else if host.has_file(c"/sys/class/misc/rdma_cm") {
        say!("{step}: {error}; the device node is missing", "{ADD_NODES}").with_colon()
    } else {
        say!("{step}: {error}; rdma_ucm is not loaded", "run \"modprobe rdma_ucm\"").with_colon()
    }
}

fn refused_command(action: &str, needs: &str, error: Errno) -> Diagnosis {
    match error {
        Errno::EINVAL => say!("cannot {action}: {error}", "that needs {needs}"),
        Errno::EACCES => say!("cannot {action}: {FOREIGN_CHANNEL}", "create a new one"),
        _ => general(format_args!("cannot {action}"), error),
    }
}

fn unbound(address: Address, error: Errno, host: &dyn Host) -> Diagnosis {
    let (step, local) = (format_args!("cannot bind {address}"), LocalEnd::chosen(address));
    match error {
        _ if local.explains(error, host) => local.diagnose(step, host),
        Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => {
            say!("{step}: {PORT_IN_USE}", "{FIND_PORT_USER}")
        }
        Errno::EACCES if (1..1024).contains(&address.port()) => {
            say!("{step}: a port below 1024 needs CAP_NET_BIND_SERVICE", "choose a higher one")
        }
        Errno::EACCES => say!("{step}: {FOREIGN_CHANNEL}", "create a new one"),
        Errno::EINVAL => {
            say!("{step}: {error}", "bind an id once, and give a link-local address its scope")
        }
        _ => general(step, error),
    }
}

fn unresolved(
    source: Option<Address>,
    peer: Address,
    port_is_down: bool,
    error: Errno,
    host: &dyn Host,
) -> Diagnosis {
    let step = format_args!("cannot resolve {peer}");
    if port_is_down {
        return say!("{step}: the port is down", "try again when it is up");
    }
    match (error, LocalEnd::towards(&peer, source, host)) {
        (_, Some(local)) if local.explains(error, host) => local.diagnose(step, host),
        (Errno::EADDRINUSE | Errno::EADDRNOTAVAIL, _) => {
            say!("{step}: at this end, {PORT_IN_USE}", "{FIND_PORT_USER}")
        }
        (Errno::ETIMEDOUT, _) => {
            say!("{step}: no neighbour answered", "check the address, and that it answers ping")
        }
        _ if error.is_shortage() => general(step, error),
        _ => say!("{step}: {error}", "check the address and the route to it"),
    }
}

fn unrouted(error: Errno) -> Diagnosis {
    match error {
        _ if error.is_shortage() => general("no route", error),
        Errno::EINVAL => {
            say!("no route: {error}", "resolve it once, after the address, with a time-out above 0")
        }
        _ => say!(
            "no route: {error}",
            "check that the port is up and, on InfiniBand, that a subnet manager runs"
        ),
    }
}

/// iWARP connects TCP within the call, so the call itself can fail as an event would.
fn unconnected(error: Errno) -> Diagnosis {
    match error {
        Errno::ECONNREFUSED => rejected_like(reject::NO_LISTENER),
        Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENETUNREACH => {
            say!("cannot connect: {error}", "check the address, and that its TCP port passes")
        }
        _ => {
            refused_command("connect", "a resolved route, on an id that has never connected", error)
        }
    }
}

fn rejected_like(reason: i32) -> Diagnosis {
    Diagnosis::new("rejected", reject::describe(reason).1).with_colon()
}

fn uncreated(queue: Queue, entries: u32, limit: u32, error: Errno, host: &dyn Host) -> Diagnosis {
    let step = match queue {
        Queue::Cq => "cannot create a CQ",
        Queue::Qp => "cannot create a QP",
        Queue::Srq => "cannot create an SRQ",
    };
    match error {
        _ if entries > limit => {
            say!("{step}: a depth of {entries} is over the device's limit of {limit}", "lower it")
        }
        // An entry takes about a cache line on real adapters.
        Errno::ENOMEM => unpinned(step, (entries as usize).saturating_mul(64), host),
        _ if error.is_shortage() => general(step, error),
        _ => say!("{step}: {error}", "check its attributes against \"ibv_devinfo -v\""),
    }
}

fn unpinned(step: impl Display, bytes: usize, host: &dyn Host) -> Diagnosis {
    match host.locked_memory_limit() {
        Some(limit) => say!(
            "{step}: it needs about {bytes} more bytes of locked memory, and the limit is {limit}",
            "raise it (ulimit -l)"
        ),
        None => say!(
            "{step}: the host or the device lacks about {bytes} bytes",
            "free some, or use smaller queues"
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use os::log::Text;

    use super::*;

    /// 192.0.2.1 has a device, and the default route leaves by 203.0.113.1, which has none.
    struct TwoInterfaces;

    fn at(ip: &str) -> Address {
        Address::from_ip(ip.parse().unwrap(), 7)
    }

    impl Host for TwoInterfaces {
        fn addresses(&self, visit: &mut dyn FnMut(Text<'_>, &Address)) {
            visit(Text(b"rdma0"), &at("192.0.2.1"));
            visit(Text(b"wan\n"), &at("203.0.113.1"));
        }

        fn has_device(&self, address: &Address) -> bool {
            *address == at("192.0.2.1")
        }

        fn source_for(&self, _: &Address) -> Option<Address> {
            Some(at("203.0.113.1"))
        }

        fn has_file(&self, pattern: &CStr) -> bool {
            pattern.to_bytes().starts_with(b"/sys/") || pattern.to_bytes().starts_with(b"/proc/")
        }

        fn locked_memory_limit(&self) -> Option<u64> {
            Some(65536)
        }
    }

    fn words(error: Errno, problem: Problem) -> Diagnosis {
        diagnose(&Failure::new(error, problem), &TwoInterfaces).unwrap()
    }

    #[test]
    fn a_route_without_a_device_names_its_interface_and_a_better_address() {
        let peer = (&at("198.51.100.9")).into();
        let problem = Problem::ResolveAddress { source: None, peer, port_is_down: false };
        let found = words(Errno::ENODEV, problem);
        assert_eq!(
            found.cause(),
            "cannot resolve 198.51.100.9:7: the interface that the route uses, wan\\n (203.0.113.1), has no RDMA device"
        );
        assert!(found.remedy().starts_with("use an address that has one: 192.0.2.1 (rdma0); or"));
    }

    #[test]
    fn a_taken_port_is_told_from_a_foreign_address() {
        let bind = |ip| words(Errno::EADDRNOTAVAIL, Problem::Bind((&at(ip)).into()));
        assert!(bind("192.0.2.1").cause().ends_with(PORT_IN_USE));
        assert!(bind("192.0.2.2").cause().ends_with("192.0.2.2 is not an address of this host"));
    }

    #[test]
    fn a_device_without_a_node_is_found_by_its_files() {
        assert_eq!(words(Errno::ENODEV, Problem::NoDevice).remedy(), ADD_NODES);
    }

    #[test]
    fn a_depth_over_the_limit_comes_before_locked_memory() {
        let queue = |entries| Problem::CreateQueue { queue: Queue::Cq, entries, limit: 100 };
        assert_eq!(words(Errno::ENOMEM, queue(101)).remedy(), "lower it");
        assert!(words(Errno::ENOMEM, queue(100)).cause().contains("6400 more bytes"));
    }
}
