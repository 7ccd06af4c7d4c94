//! Making a socket, and with the first one the threads that serve them all.

use std::ffi::c_int;

use abi::Errno;
use abi::address::AF_IB;
use os::fork::PerProcess;
use os::heap::Shared;

use super::role::Role;
use super::state::Sock;
use crate::internal::diagnose::Failure;
use crate::internal::socket::datagram::{Datagram, UDP_INDEX};
use crate::internal::socket::options::OptionStore;
use crate::internal::socket::reactor::{self, Handle};
use crate::internal::socket::runtime::Runtime;

static RUNTIME: PerProcess<Runtime<Sock>> = PerProcess::new();

pub fn existing_runtime() -> Option<&'static Runtime<Sock>> {
    RUNTIME.existing()
}

/// Whether this process has opened a socket, or tried to.
pub fn is_running() -> bool {
    existing_runtime().is_some()
}

/// The arguments are those of `socket`.
pub fn open(family: c_int, kind: c_int, protocol: c_int) -> Result<Shared<Sock>, Failure> {
    let is_stream = is_stream(family, kind, protocol)?;
    os::status::open();
    let runtime = RUNTIME.get_or_make(Runtime::new)?;
    reactor::start(&runtime.sockets)?;

    let (handle, sizes) = (Handle::new(runtime.sockets.reactor()), runtime.config.sizes);
    let (role, options) = if is_stream {
        (Role::Unconnected(None), OptionStore::for_stream(family, sizes))
    } else {
        let options = handle.reactor().retrying(|| OptionStore::for_datagrams(family, sizes))?;
        handle.watch(options.udp()?.raw(), UDP_INDEX)?;
        (Role::Datagram(Datagram::default()), options)
    };
    let sock = Sock::new(runtime, handle, family, role, options, None)?;
    sock.lock().set_nonblocking(kind & libc::SOCK_NONBLOCK != 0);
    Ok(sock)
}

fn is_stream(family: c_int, kind: c_int, protocol: c_int) -> Result<bool, Errno> {
    let is_stream = match kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
        libc::SOCK_STREAM => true,
        libc::SOCK_DGRAM => false,
        0..=10 => return Err(Errno::ESOCKTNOSUPPORT),
        _ => return Err(Errno::EINVAL),
    };
    if !matches!((family, is_stream), (libc::AF_INET | libc::AF_INET6, _) | (AF_IB, true)) {
        return Err(Errno::EAFNOSUPPORT);
    }
    if ![0, if is_stream { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }].contains(&protocol) {
        return Err(Errno::EPROTONOSUPPORT);
    }
    Ok(is_stream)
}
