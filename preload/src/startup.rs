//! Whether a socket may try RDMA. The first that may loads librdmacm.

use std::ffi::c_int;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, OnceLock};

use crate::config::{self, Selection};
use crate::os::socket::{self, Rdma};
use crate::os::{self, process, quietly, symbols};
use crate::{sharing, slots, state};
use abi::Errno;
use proto::address::Address;
use sys::fd;
use sys::log::warning;

/// Why a socket stays on TCP.
#[derive(Clone, Copy)]
pub enum Reason {
    Because(&'static str),
    Failed(Errno),
}

impl From<Errno> for Reason {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Because(text) => text.fmt(out),
            Self::Failed(Errno::ENODEV) => "no RDMA device serves the address".fmt(out),
            Self::Failed(Errno::ECONNREFUSED) => "the peer does not listen on RDMA".fmt(out),
            Self::Failed(error) => write!(out, "RDMA failed: {error}"),
        }
    }
}

pub type Verdict<T = ()> = Result<T, Reason>;

static STARTED: OnceLock<Verdict<Selection>> = OnceLock::new();
/// The process in which a thread is starting. A child forked meanwhile would wait for ever.
static STARTING: AtomicU32 = AtomicU32::new(0);

/// The kernel does a ring's work without us, and knows nothing of rsockets.
static HAS_IO_URING: AtomicBool = AtomicBool::new(false);
const IO_URING: Reason = Reason::Because("the program uses io_uring");

pub fn note_io_uring() {
    HAS_IO_URING.store(true, SeqCst);
}

/// Judges a socket that is to listen on `address`, or to connect to it.
pub fn permit(address: &Address) -> Verdict {
    if address.ip().is_some_and(|ip| ip.to_canonical().is_loopback()) {
        return Err(Reason::Because("the address is loopback"));
    }
    if HAS_IO_URING.load(SeqCst) {
        return Err(IO_URING);
    }
    let selection = match STARTED.get() {
        Some(started) => (*started)?,
        None => {
            quietly(|| fd::access(c"/dev/infiniband", libc::F_OK))
                .map_err(|_| Reason::Because("the machine has no RDMA device"))?;
            let this = std::process::id();
            if STARTING.compare_exchange(0, this, SeqCst, SeqCst).is_err_and(|other| other != this)
            {
                return Err(Reason::Because("the process was forked while RDMA started"));
            }
            state::inside(|| *STARTED.get_or_init(start))?
        }
    };
    let is_selected = if address.as_ipv6().is_some() { selection.ipv6 } else { selection.ipv4 };
    is_selected.then_some(()).ok_or(NOT_SELECTED)
}

const NOT_SELECTED: Reason = Reason::Because("preload_config does not select the socket");

fn start() -> Verdict<Selection> {
    let selection = config::selection();
    if !selection.ipv4 && !selection.ipv6 {
        return Err(NOT_SELECTED);
    }
    if has_only_iwarp() && !config::is_on(c"RS_IWARP") {
        return Err(Reason::Because("iWARP shares TCP's ports, and RS_IWARP is not set"));
    }
    if symbols::has_liburing() {
        return Err(IO_URING);
    }
    let wrong_library = || {
        warning!("librspreload.so needs the librdmacm.so.1 that it was built with; using TCP");
        Reason::Because("librdmacm.so.1 is missing, or is another implementation")
    };
    if !symbols::load_librdmacm() {
        return Err(wrong_library());
    }
    sharing::prepare()?;
    os::threads::prepare()?;
    LazyLock::force(&state::CHANGED);
    state::with(|_| ());
    slots::take_ownership();
    let probe = above_low_numbers(|| socket::open_rdma(libc::AF_INET));
    // After librdmacm's own, so that ours take their lock first.
    process::on_fork(
        Some(state::before_fork),
        Some(state::after_fork_in_parent),
        Some(state::after_fork_in_child),
    );
    let probe = probe?;
    let is_ours = socket::is_ours(probe);
    Rdma(probe).close();
    is_ours.then_some(selection).ok_or_else(wrong_library)
}

fn has_only_iwarp() -> bool {
    let devices = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let kinds = devices.filter_map(|device| std::fs::read(device.path().join("node_type")).ok());
    kinds.map(|kind| kind.trim_ascii().ends_with(b"RNIC")).reduce(|a, b| a && b) == Some(true)
}

/// Runs `body` with the low descriptors taken. Programs `dup2` onto those as they please, and
/// what the kernel opens for a device cannot be moved afterwards.
pub fn above_low_numbers<R>(body: impl FnOnce() -> R) -> R {
    const LOW: usize = 64;
    let mut plugs = [-1; LOW];
    let end = (LOW as c_int).min(process::descriptor_limit() / 8);
    for plug in &mut plugs {
        *plug = os::events::open_counter().unwrap_or(-1);
        if !(0..end).contains(plug) {
            break;
        }
    }
    let result = body();
    plugs.into_iter().filter(|&plug| plug >= 0).for_each(os::close);
    result
}
