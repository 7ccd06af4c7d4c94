//! The options that we act on, as the kernel has stored them.

use std::ffi::c_int;
use std::time::Duration;

use abi::{Errno, Result};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use os::net;
use proto::stream::MAX_RING;
use zerocopy::{FromBytes, IntoBytes};

use super::sizes::Sizes;

/// Programs ask for huge buffers and count on the kernel's ceiling. Ours are locked in full.
const MAX_UNFORCED: u32 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeepAlive {
    /// Between probes.
    pub interval: Duration,
    /// How long a probe may go unanswered.
    pub timeout: Duration,
}

/// The options that make a connection probe its peer.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Liveness {
    pub keep_alive: Option<KeepAlive>,
    pub user_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub sizes: Sizes,
    pub receive_timeout: Option<Duration>,
    pub send_timeout: Option<Duration>,
    pub linger: Option<Duration>,
    pub receive_low_water: usize,
    pub liveness: Liveness,
    pub tos: Option<u8>,
    pub reuse_address: bool,
    pub v6_only: Option<bool>,
}

pub fn integer(value: &[u8]) -> Result<u32> {
    u32::read_from_prefix(value).map(|(number, _)| number).map_err(|_| Errno::EINVAL)
}

fn stored<T: FromBytes + IntoBytes>(fd: &net::Socket, level: c_int, name: c_int) -> Result<T> {
    let mut value = T::new_zeroed();
    fd.option(level, name, value.as_mut_bytes()).map(|_| value)
}

fn stored_timeout(fd: &net::Socket, name: c_int) -> Result<Option<Duration>> {
    let [seconds, micros] = stored::<[libc::time_t; 2]>(fd, SOL_SOCKET, name)?;
    let timeout = Duration::from_secs(seconds as u64) + Duration::from_micros(micros as u64);
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

/// None while it is off, and on a datagram socket.
fn stored_keep_alive(fd: &net::Socket) -> Option<KeepAlive> {
    stored::<u32>(fd, SOL_SOCKET, libc::SO_KEEPALIVE).ok().filter(|&on| on != 0)?;
    let number = |name| stored::<u32>(fd, IPPROTO_TCP, name).ok().map(|it| u64::from(it.max(1)));
    Some(KeepAlive {
        interval: Duration::from_secs(number(libc::TCP_KEEPIDLE)?),
        timeout: Duration::from_secs(number(libc::TCP_KEEPINTVL)? * number(libc::TCP_KEEPCNT)?),
    })
}

impl Options {
    /// Follows a change that the kernel socket has accepted.
    pub fn follow(
        &mut self,
        fd: &net::Socket,
        level: c_int,
        name: c_int,
        value: &[u8],
    ) -> Result<()> {
        let number = |level, name| stored::<u32>(fd, level, name);
        let doubled = |ceiling| integer(value).map(|bytes| bytes.saturating_mul(2).min(ceiling));
        match (level, name) {
            (SOL_SOCKET, libc::SO_SNDBUF) => self.sizes.set_send_bytes(doubled(MAX_UNFORCED)?),
            (SOL_SOCKET, libc::SO_RCVBUF) => self.sizes.set_receive_bytes(doubled(MAX_UNFORCED)?),
            (SOL_SOCKET, libc::SO_SNDBUFFORCE) => self.sizes.set_send_bytes(doubled(MAX_RING)?),
            (SOL_SOCKET, libc::SO_RCVBUFFORCE) => self.sizes.set_receive_bytes(doubled(MAX_RING)?),
            (SOL_SOCKET, libc::SO_RCVTIMEO) => self.receive_timeout = stored_timeout(fd, name)?,
            (SOL_SOCKET, libc::SO_SNDTIMEO) => self.send_timeout = stored_timeout(fd, name)?,
            (SOL_SOCKET, libc::SO_RCVLOWAT) => {
                self.receive_low_water = number(level, name)? as usize
            }
            (SOL_SOCKET, libc::SO_REUSEADDR) => self.reuse_address = number(level, name)? != 0,
            (SOL_SOCKET, libc::SO_LINGER) => {
                let [on, seconds] = stored::<[u32; 2]>(fd, level, name)?;
                self.linger = (on != 0).then(|| Duration::from_secs(seconds.into()));
            }
            (SOL_SOCKET, libc::SO_KEEPALIVE)
            | (IPPROTO_TCP, libc::TCP_KEEPIDLE | libc::TCP_KEEPINTVL | libc::TCP_KEEPCNT) => {
                self.liveness.keep_alive = stored_keep_alive(fd)
            }
            (IPPROTO_TCP, libc::TCP_USER_TIMEOUT) => {
                let timeout = Duration::from_millis(number(level, name)?.into());
                self.liveness.user_timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
            }
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                self.tos = Some(number(level, name)? as u8)
            }
            (IPPROTO_IPV6, libc::IPV6_V6ONLY) => self.v6_only = Some(number(level, name)? != 0),
            _ => {}
        }
        Ok(())
    }
}
