//! Socket options, and making a socket with those that must be set first.

use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use super::handle::Handle;

/// An option's level and name.
pub type Name = (c_int, c_int);

pub const TTL: Name = (IPPROTO_IP, libc::IP_TTL);
pub const V6_ONLY: Name = (IPPROTO_IPV6, libc::IPV6_V6ONLY);
pub const NODELAY: Name = (IPPROTO_TCP, libc::TCP_NODELAY);
pub const QUICKACK: Name = (IPPROTO_TCP, libc::TCP_QUICKACK);
pub const READ_TIMEOUT: Name = (SOL_SOCKET, libc::SO_RCVTIMEO);
pub const WRITE_TIMEOUT: Name = (SOL_SOCKET, libc::SO_SNDTIMEO);
pub const RECEIVE_BUFFER: Name = (SOL_SOCKET, libc::SO_RCVBUF);
pub const SEND_BUFFER: Name = (SOL_SOCKET, libc::SO_SNDBUF);
const LINGER: Name = (SOL_SOCKET, libc::SO_LINGER);

/// What std and tokio pass to `listen`.
const BACKLOG: u32 = 128;
/// The kernel refuses a longer `TCP_KEEPIDLE`.
const MAX_KEEPALIVE_SECONDS: u64 = 32767;

/// What a builder collects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub recv_buffer_size: Option<u32>,
    pub send_buffer_size: Option<u32>,
    pub type_of_service: Option<u8>,
    pub keepalive: Option<Duration>,
    pub backlog: Option<u32>,
    pub local_addr: Option<SocketAddr>,
}

impl Options {
    pub fn listen(&self, address: SocketAddr) -> io::Result<Handle> {
        let handle = self.open(address)?;
        handle.set_flag((SOL_SOCKET, libc::SO_REUSEADDR), true)?;
        handle.bind(address)?;
        let backlog = c_int::try_from(self.backlog.unwrap_or(BACKLOG)).unwrap_or(c_int::MAX);
        handle.call(|socket| socket.listen(backlog))?;
        Ok(handle)
    }

    /// A socket that is ready to connect to `peer`.
    pub fn client(&self, peer: SocketAddr) -> io::Result<Handle> {
        let handle = self.open(peer)?;
        if let Some(local) = self.local_addr {
            handle.bind(local)?;
        }
        Ok(handle)
    }

    fn open(&self, address: SocketAddr) -> io::Result<Handle> {
        let handle = Handle::open(address)?;
        let sizes = [(RECEIVE_BUFFER, self.recv_buffer_size), (SEND_BUFFER, self.send_buffer_size)];
        for (name, bytes) in sizes {
            if let Some(bytes) = bytes {
                // The option is doubled, as in the kernel.
                handle.set_option(name, bytes.div_ceil(2).min(c_int::MAX as u32))?;
            }
        }
        if let Some(tos) = self.type_of_service {
            handle.set_option(tos_name(address), c_int::from(tos))?;
        }
        if let Some(interval) = self.keepalive {
            let seconds = interval.as_secs().clamp(1, MAX_KEEPALIVE_SECONDS) as c_int;
            handle.set_option((IPPROTO_TCP, libc::TCP_KEEPIDLE), seconds)?;
            handle.set_option((IPPROTO_TCP, libc::TCP_KEEPINTVL), seconds)?;
            handle.set_option((IPPROTO_TCP, libc::TCP_KEEPCNT), 3 as c_int)?;
            handle.set_flag((SOL_SOCKET, libc::SO_KEEPALIVE), true)?;
        }
        Ok(handle)
    }
}

fn tos_name(address: SocketAddr) -> Name {
    if address.is_ipv4() { (IPPROTO_IP, libc::IP_TOS) } else { (IPPROTO_IPV6, libc::IPV6_TCLASS) }
}

pub fn type_of_service(handle: &Handle) -> io::Result<u8> {
    Ok(handle.option::<c_int>(tos_name(handle.local_addr()?))? as u8)
}

pub fn zero_timeout() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "a time-out cannot be zero")
}

pub fn timeout(handle: &Handle, name: Name) -> io::Result<Option<Duration>> {
    let [seconds, micros] = handle.option::<[libc::time_t; 2]>(name)?;
    let timeout = Duration::from_secs(seconds as u64) + Duration::from_micros(micros as u64);
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

pub fn set_timeout(handle: &Handle, name: Name, timeout: Option<Duration>) -> io::Result<()> {
    let timeval: [libc::time_t; 2] = match timeout {
        None => [0, 0],
        Some(Duration::ZERO) => return Err(zero_timeout()),
        Some(timeout) => {
            // Rounded down to zero, it would mean no time-out.
            let timeout = timeout.max(Duration::from_micros(1));
            let seconds = timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX);
            [seconds, timeout.subsec_micros() as libc::time_t]
        }
    };
    handle.set_option(name, timeval)
}

pub fn linger(handle: &Handle) -> io::Result<Option<Duration>> {
    let [is_on, seconds] = handle.option::<[u32; 2]>(LINGER)?;
    Ok((is_on != 0).then(|| Duration::from_secs(seconds.into())))
}

pub fn set_linger(handle: &Handle, linger: Option<Duration>) -> io::Result<()> {
    let seconds = linger.map_or(0, |linger| linger.as_secs().try_into().unwrap_or(c_int::MAX));
    handle.set_option(LINGER, [c_int::from(linger.is_some()), seconds])
}
