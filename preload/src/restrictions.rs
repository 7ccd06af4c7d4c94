//! The options that keep a socket on TCP, because RDMA would ignore them.

use std::ffi::c_int;

use abi::Errno;
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use crate::reason::Reason;
use crate::sys::fd::{self, F_GETSIG, F_SETSIG};
use crate::sys::tcp::Tcp;

const TCP_AO_ADD_KEY: c_int = 38;
const TCP_AO_INFO: c_int = 40;
const SO_MAX_PACING_RATE: c_int = 47;
const SO_TIMESTAMP_NEW: c_int = 63;
const SO_TIMESTAMPING_NEW: c_int = 65;

/// Numbers, each with the value that RDMA can serve.
const NUMBERS: [(c_int, c_int, c_int, Reason); 11] = [
    (SOL_SOCKET, libc::SO_BINDTODEVICE, 0, Reason::Interface),
    (IPPROTO_IP, libc::IP_MINTTL, 0, Reason::Distance),
    (IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT, 0, Reason::Distance),
    (SOL_SOCKET, libc::SO_MARK, 0, Reason::Option),
    (SOL_SOCKET, libc::SO_RCVLOWAT, 1, Reason::Option),
    (SOL_SOCKET, libc::SO_PEEK_OFF, -1, Reason::Option),
    (SOL_SOCKET, SO_MAX_PACING_RATE, -1, Reason::Option),
    (SOL_SOCKET, libc::SO_TIMESTAMP, 0, Reason::Option),
    (SOL_SOCKET, libc::SO_TIMESTAMPNS, 0, Reason::Option),
    (SOL_SOCKET, libc::SO_TIMESTAMPING, 0, Reason::Option),
    (IPPROTO_TCP, libc::TCP_ULP, 0, Reason::Option),
];

/// Whether setting this option can make [`check`] fail.
pub fn matters(level: c_int, name: c_int) -> bool {
    unreadable(level, name)
        || NUMBERS.iter().any(|it| (it.0, it.1) == (level, name))
        || matches!(
            (level, name),
            (SOL_SOCKET, libc::SO_BINDTOIFINDEX | libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF)
                | (IPPROTO_TCP, TCP_AO_ADD_KEY | TCP_AO_INFO)
        )
}

/// Whether the kernel does not tell of the option afterwards. Setting it must be [noted](note).
pub fn unreadable(level: c_int, name: c_int) -> bool {
    matches!(
        (level, name),
        (IPPROTO_TCP, libc::TCP_MD5SIG | libc::TCP_MD5SIG_EXT | libc::TCP_REPAIR)
            | (IPPROTO_IP, libc::IP_IPSEC_POLICY | libc::IP_XFRM_POLICY)
            | (IPPROTO_IPV6, libc::IPV6_IPSEC_POLICY | libc::IPV6_XFRM_POLICY)
            | (SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF | libc::SO_ATTACH_REUSEPORT_EBPF)
            | (SOL_SOCKET, SO_TIMESTAMP_NEW..=SO_TIMESTAMPING_NEW)
    )
}

/// The note is on the open file, which all holders share: the signal for `O_ASYNC`, set to the one
/// that is sent anyway.
pub fn note(tcp: Tcp) {
    if !is_noted(tcp) {
        let _ = fd::fcntl(tcp.0, F_SETSIG, libc::SIGIO);
    }
}

pub fn is_noted(tcp: Tcp) -> bool {
    fd::fcntl(tcp.0, F_GETSIG, 0) == Ok(libc::SIGIO)
}

/// The kernel's socket is asked, so it does not matter who set an option, or how.
pub fn check(tcp: Tcp) -> Result<(), Reason> {
    for (level, name, usual, reason) in NUMBERS {
        // Some are names, and need more room.
        let mut value = [0; 16];
        let size = tcp.read_option(level, name, &mut value).unwrap_or(0);
        if size > 0 && value.first_chunk() != Some(&usual.to_ne_bytes()) {
            return Err(reason);
        }
    }
    if has_filter(tcp) {
        Err(Reason::Filter)
    } else if is_noted(tcp) || has_attachments(tcp) {
        Err(Reason::Keys)
    } else {
        Ok(())
    }
}

fn has_filter(tcp: Tcp) -> bool {
    // With no room, this gives a classic filter's length. Any other cannot be read.
    let length = tcp.read_option(SOL_SOCKET, libc::SO_GET_FILTER, &mut []);
    matches!(length, Ok(1..) | Err(Errno::EACCES))
}

/// Keys for TCP-MD5 and TCP-AO, and security labels, are charged to the socket's option memory.
fn has_attachments(tcp: Tcp) -> bool {
    let charged = |tcp: Tcp| {
        let memory = tcp.option::<[u32; 8]>(SOL_SOCKET, libc::SO_MEMINFO).ok();
        memory.and_then(|it| it.get(libc::SK_MEMINFO_OPTMEM as usize).copied()).unwrap_or(0)
    };
    // A host's own BPF programs may attach something to every socket.
    let usual = || {
        let untouched = Tcp::open(tcp.number(SOL_SOCKET, libc::SO_DOMAIN)?)?;
        let usual = charged(untouched);
        fd::close(untouched.0);
        Ok::<_, Errno>(usual)
    };
    let charged = charged(tcp);
    charged > 0 && charged > usual().unwrap_or(0)
}
