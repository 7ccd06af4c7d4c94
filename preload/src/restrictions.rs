//! Options by which a TCP socket limits its peers. RDMA would ignore them, so it is not used.
//!
//! The kernel's socket is asked, so it does not matter who set the option, or through which
//! descriptor. One that cannot be read back is noted on the open file, which all holders share.

use std::ffi::c_int;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use crate::descriptors::Own;
use crate::listener::{self, Plea};
use crate::os::socket::{self, Kernel};
use crate::os::{self, quietly};
use crate::slots::{self, Role};
use crate::startup::{Reason, Verdict};
use crate::{options, state};
use abi::Errno;

const TCP_AO_ADD_KEY: c_int = 38;
const TCP_AO_INFO: c_int = 40;
const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Readable,
    Unreadable,
    /// A program that chooses among all the sockets of a port, and may choose none.
    Steering,
}

pub fn kind(level: c_int, name: c_int) -> Option<Kind> {
    Some(match (level, name) {
        (SOL_SOCKET, libc::SO_BINDTODEVICE | libc::SO_BINDTOIFINDEX) => Kind::Device,
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF)
        | (IPPROTO_TCP, TCP_AO_ADD_KEY | TCP_AO_INFO)
        | (IPPROTO_IP, libc::IP_MINTTL)
        | (IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT) => Kind::Readable,
        (IPPROTO_TCP, libc::TCP_MD5SIG | libc::TCP_MD5SIG_EXT)
        | (IPPROTO_IP, libc::IP_IPSEC_POLICY | libc::IP_XFRM_POLICY)
        | (IPPROTO_IPV6, libc::IPV6_IPSEC_POLICY | libc::IPV6_XFRM_POLICY) => Kind::Unreadable,
        (SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF | libc::SO_ATTACH_REUSEPORT_EBPF) => {
            Kind::Steering
        }
        _ => return None,
    })
}

/// Fails if the socket has any.
pub fn check(fd: c_int) -> Verdict {
    let is_set =
        |level, name| Kernel(fd).option::<[u8; 16]>(level, name).is_ok_and(|it| it != [0; 16]);
    let find = || {
        Some(if is_set(SOL_SOCKET, libc::SO_BINDTODEVICE) {
            "the socket restricts its peers to one interface"
        } else if is_set(IPPROTO_IP, libc::IP_MINTTL)
            || is_set(IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT)
        {
            "the socket restricts its peers by their distance"
        } else if has_filter(fd) {
            "the socket restricts its peers by a filter"
        } else if is_noted(fd) || has_attachments(fd) {
            "the socket restricts its peers by keys, IPsec or a BPF program"
        } else {
            return None;
        })
    };
    quietly(find).map_or(Ok(()), |reason| Err(Reason::Because(reason)))
}

fn has_filter(fd: c_int) -> bool {
    // With no room, this gives a classic filter's length. Any other cannot be read.
    let length = Kernel(fd).read_option(SOL_SOCKET, libc::SO_GET_FILTER, &mut []);
    matches!(length, Ok(1..) | Err(Errno::EACCES))
}

/// Keys for TCP-MD5 and TCP-AO, and security labels, are charged to the socket's option memory.
fn has_attachments(fd: c_int) -> bool {
    let charged = |fd| {
        let memory = Kernel(fd).option::<[u32; 8]>(SOL_SOCKET, libc::SO_MEMINFO).ok();
        memory.and_then(|it| it.get(libc::SK_MEMINFO_OPTMEM as usize).copied()).unwrap_or(0)
    };
    // A host's own BPF programs may attach something to every socket.
    let usual = || {
        let family = Kernel(fd).option(SOL_SOCKET, libc::SO_DOMAIN)?;
        socket::open(family, libc::SOCK_STREAM).map(|untouched| charged(Own(untouched).0))
    };
    let charged = charged(fd);
    charged > 0 && charged > usual().unwrap_or(0)
}

/// The note is the signal for `O_ASYNC`, set to the one that is sent anyway.
fn note(fd: c_int) {
    if !is_noted(fd) {
        let _ = os::fcntl(fd, F_SETSIG, libc::SIGIO);
    }
}

fn is_noted(fd: c_int) -> bool {
    os::fcntl(fd, F_GETSIG, 0).is_ok_and(|signal| signal != 0)
}

/// The program has set an option of this kind on a kernel socket.
pub fn imposed(fd: c_int, kind: Kind) {
    if options::tcp_state(fd).is_none() {
        return;
    }
    if matches!(kind, Kind::Unreadable | Kind::Steering) {
        note(fd);
    }
    if kind == Kind::Steering {
        share_within_port(fd);
    }
    enforce(fd);
}

/// If one of this process's `SO_REUSEPORT` sockets at `fd`'s port has a note, all get one.
pub fn share_within_port(fd: c_int) {
    let shared_port = |fd| {
        let is_shared = Kernel(fd).option::<c_int>(SOL_SOCKET, libc::SO_REUSEPORT) == Ok(1);
        (is_shared && options::tcp_state(fd).is_some())
            .then(|| Kernel(fd).name().ok())
            .flatten()
            .map(|name| name.port())
    };
    let Some(port @ 1..) = shared_port(fd) else { return };
    let group = || {
        let sockets = slots::all().filter(|(_, role)| {
            matches!(role, Role::Fresh | Role::Listening(_) | Role::Serving(_))
        });
        sockets.map(|(other, _)| other).filter(|&other| shared_port(other) == Some(port))
    };
    if is_noted(fd) || group().any(is_noted) {
        note(fd);
        for member in group().filter(|&member| member != fd) {
            note(member);
            enforce(member);
        }
    }
}

/// Ends what the socket has begun over RDMA, if it is now restricted.
fn enforce(fd: c_int) {
    if !slots::role(fd).is_tracked() {
        return;
    }
    let Err(reason) = check(fd) else { return };
    state::with(|state| {
        if let Role::Connecting(rsocket) = slots::get(fd) {
            return state.fall_back(rsocket, reason);
        }
        let keeper = state.keeper;
        if let Some(listener) = state.listener_of(fd) {
            listener.serve_tcp_only(keeper, reason);
            listener::ask_for_port(listener.key(), Plea::Release);
        }
    });
}
