//! An rsocket of ours, with the settings and options that shape it. For isolated threads only.

use std::ffi::c_int;
use std::ops::Deref;
use std::time::{Duration, Instant};

use abi::rsocket::{RDMA_INLINE, RDMA_RQSIZE, RDMA_SQSIZE, SOL_RDMA};
use abi::{Errno, Result};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, pollfd};
use os::fd;
use os::log::Text;
use proto::address::Address;
use proto::settings::{RS_INLINE, RS_IWARP, RS_RQ_SIZE, RS_SQ_SIZE};
use rdmacm::internal::socket::{self, Socket, Target};

use super::names::{Names, Reason};
use super::sys::{self, Kernel};
use crate::settings::number;

/// Stands for the rsocket in a list to poll.
const PLACEHOLDER: c_int = c_int::MAX;
/// How long a wait that lacks a descriptor or memory pauses.
pub const PAUSE: Duration = Duration::from_millis(10);

const CARRIED: [(c_int, c_int); 7] = [
    (IPPROTO_TCP, libc::TCP_KEEPIDLE),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL),
    (IPPROTO_TCP, libc::TCP_KEEPCNT),
    (SOL_SOCKET, libc::SO_KEEPALIVE),
    (IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
    (IPPROTO_IP, libc::IP_TOS),
    (IPPROTO_IPV6, libc::IPV6_TCLASS),
];

/// The options of the program's socket that would be of no use on a leg.
#[derive(Clone, Copy, Default)]
pub struct Options([c_int; CARRIED.len()]);

impl Options {
    pub fn of(socket: Kernel) -> Self {
        let read = |(level, name)| socket.option(level, name).map_or(0, |[value]| value);
        let mut values = CARRIED.map(read);
        if values[3] == 0 {
            values[..3].fill(0);
        }
        Self(values)
    }
}

/// Fails if all devices are iWARP's, whose ports are TCP's.
pub fn check_transport() -> std::result::Result<(), Reason> {
    let (mut has_iwarp, mut has_other) = (false, false);
    sys::list_directory(c"/sys/class/infiniband", |name| {
        let (name, mut path, mut kind) = (Text(name.to_bytes()), [0; 256], [0; 64]);
        let path =
            fd::format_path(&mut path, format_args!("/sys/class/infiniband/{name}/node_type"));
        if let Ok(kind) = path.and_then(|path| fd::read_file(path, &mut kind)) {
            *if kind.trim_ascii().ends_with(b"RNIC") { &mut has_iwarp } else { &mut has_other } =
                true;
        }
    });
    if has_iwarp && !has_other && number(RS_IWARP).unwrap_or(0) == 0 {
        return Err("iWARP shares TCP's ports, and RS_IWARP is not set");
    }
    Ok(())
}

/// Dropping it resets its connection, unless that has been closed.
pub struct Rsocket(pub Socket);

impl Rsocket {
    pub fn open(family: c_int, options: Options) -> Result<Self> {
        let socket = Self(Socket::open(family, libc::SOCK_STREAM, 0)?);
        let sizes =
            [(RS_SQ_SIZE, RDMA_SQSIZE), (RS_RQ_SIZE, RDMA_RQSIZE), (RS_INLINE, RDMA_INLINE)];
        for (setting, name) in sizes {
            if let Some(size) = number(setting).filter(|&size| size != 0) {
                let _ = socket.set_option(SOL_RDMA, name, &size.to_ne_bytes());
            }
        }
        socket.apply(options);
        Ok(socket)
    }

    /// Another process that has just left the port may hold it until `deadline`.
    pub fn listening(
        address: &Address,
        is_v6_only: bool,
        options: Options,
        deadline: Instant,
    ) -> Result<Self> {
        /// Clients are accepted at once, so this bounds only the handshakes.
        const BACKLOG: c_int = 128;
        loop {
            let socket = Self::open(address.family(), options)?;
            if address.family() == libc::AF_INET6 {
                let value = c_int::from(is_v6_only).to_ne_bytes();
                socket.set_option(IPPROTO_IPV6, libc::IPV6_V6ONLY, &value)?;
            }
            match socket.bind(address).and_then(|()| socket.listen(BACKLOG)) {
                Err(Errno::EADDRINUSE) if Instant::now() < deadline => std::thread::sleep(PAUSE),
                result => return result.map(|()| socket),
            }
        }
    }

    pub fn apply(&self, options: Options) {
        for ((level, name), value) in CARRIED.into_iter().zip(options.0).filter(|it| it.1 != 0) {
            let _ = self.set_option(level, name, &value.to_ne_bytes());
        }
    }

    /// EAGAIN if no client is ready.
    pub fn next_client(&self) -> Result<(Self, Names)> {
        let (client, peer) = self.accept(socket::Blocking::No)?;
        let client = Self(client);
        let local = client.local_address()?;
        Ok((client, Names { local, peer }))
    }

    pub fn entry(events: i16) -> pollfd {
        pollfd { fd: PLACEHOLDER, events, revents: 0 }
    }

    /// Polls a list that may have our [`Self::entry`]. It may return early.
    pub fn poll(&self, list: &mut [pollfd], deadline: Option<Instant>) {
        let find =
            |fd| if fd == PLACEHOLDER { Target::Socket(self.0.clone()) } else { Target::Kernel };
        if socket::poll(list, deadline, find).is_err() {
            std::thread::sleep(PAUSE);
        }
    }
}

impl Deref for Rsocket {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.0
    }
}

impl Drop for Rsocket {
    fn drop(&mut self) {
        self.abort();
    }
}
