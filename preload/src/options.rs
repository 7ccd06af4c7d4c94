//! Carrying a kernel socket's options over to its rsocket.

use std::ffi::{c_int, c_long};
use std::time::{Duration, Instant};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use crate::config;
use crate::descriptors::Own;
use crate::os::socket::{self, Kernel, Rdma, Socket};
use abi::Result;
use abi::rsocket::{RDMA_INLINE, RDMA_RQSIZE, RDMA_SQSIZE, SOL_RDMA};

const CARRIED: [(c_int, c_int); 21] = [
    (SOL_SOCKET, libc::SO_REUSEADDR),
    (SOL_SOCKET, libc::SO_KEEPALIVE),
    (SOL_SOCKET, libc::SO_OOBINLINE),
    (SOL_SOCKET, libc::SO_LINGER),
    (SOL_SOCKET, libc::SO_RCVBUF),
    (SOL_SOCKET, libc::SO_SNDBUF),
    (SOL_SOCKET, libc::SO_RCVLOWAT),
    (SOL_SOCKET, libc::SO_RCVTIMEO),
    (SOL_SOCKET, libc::SO_SNDTIMEO),
    (SOL_SOCKET, libc::SO_PRIORITY),
    (IPPROTO_TCP, libc::TCP_NODELAY),
    (IPPROTO_TCP, libc::TCP_CORK),
    (IPPROTO_TCP, libc::TCP_KEEPIDLE),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL),
    (IPPROTO_TCP, libc::TCP_KEEPCNT),
    (IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
    (IPPROTO_TCP, libc::TCP_CONGESTION),
    (IPPROTO_IP, libc::IP_TOS),
    (IPPROTO_IP, libc::IP_TTL),
    (IPPROTO_IPV6, libc::IPV6_V6ONLY),
    (IPPROTO_IPV6, libc::IPV6_TCLASS),
];

/// A non-blocking rsocket with the `RS_*` sizes, and the options that the program set on `fd`.
pub fn rsocket_like(fd: c_int) -> Result<c_int> {
    let family = Kernel(fd).option(SOL_SOCKET, libc::SO_DOMAIN)?;
    let untouched = Own(socket::open(family, libc::SOCK_STREAM)?);
    let rsocket = socket::open_rdma(family)?;
    // The kernel tunes a connected socket's buffers itself.
    let is_tuned = Kernel(fd).peer().is_ok();
    for (level, name) in CARRIED {
        let value_in = |fd| Kernel(fd).option::<[c_int; 4]>(level, name);
        let Ok(mut value) = value_in(fd) else { continue };
        let is_buffer = level == SOL_SOCKET && [libc::SO_RCVBUF, libc::SO_SNDBUF].contains(&name);
        if value_in(untouched.0) != Ok(value) && !(is_buffer && is_tuned) {
            // It reads back doubled.
            value[0] >>= u8::from(is_buffer);
            let _ = Rdma(rsocket).set_option(level, name, &value);
        }
    }
    let sizes =
        [(c"RS_SQ_SIZE", RDMA_SQSIZE), (c"RS_RQ_SIZE", RDMA_RQSIZE), (c"RS_INLINE", RDMA_INLINE)];
    for (variable, name) in sizes {
        if let Some(size) = config::number(variable).filter(|&size| size != 0) {
            let _ = Rdma(rsocket).set_option(SOL_RDMA, name, &size);
        }
    }
    Ok(rsocket)
}

/// The options that an anchor must have itself, for when it is relayed.
pub const TIMEOUTS: [c_int; 2] = [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO];

pub fn copy_timeouts(from: Socket, to: Socket) {
    for name in TIMEOUTS {
        if let Ok(timeout) = from.option::<[c_long; 2]>(SOL_SOCKET, name)
            && timeout != [0, 0]
        {
            let _ = to.set_option(SOL_SOCKET, name, &timeout);
        }
    }
}

/// When a call that starts now is ended by one of the [`TIMEOUTS`].
pub fn deadline(fd: c_int, name: c_int) -> Option<Instant> {
    let [seconds, micros] = Kernel(fd).option::<[c_long; 2]>(SOL_SOCKET, name).ok()?;
    let timeout = Duration::new(seconds as u64, micros as u32 * 1000);
    Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero())
}

/// The kernel's `TCP_CLOSE`.
pub const UNCONNECTED: u8 = 7;

/// `None` unless `fd` is a TCP socket.
pub fn tcp_state(fd: c_int) -> Option<u8> {
    crate::os::quietly(|| Kernel(fd).option(IPPROTO_TCP, libc::TCP_INFO).ok())
}

/// Whether the socket has an option that RDMA would not honour.
pub fn needs_tcp(fd: c_int) -> bool {
    let is_set =
        |name| Kernel(fd).option::<[u8; 16]>(SOL_SOCKET, name).is_ok_and(|it| it != [0; 16]);
    crate::os::quietly(|| [libc::SO_MARK, libc::SO_ZEROCOPY].into_iter().any(is_set))
}
