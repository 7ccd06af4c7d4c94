//! Socket options.
//!
//! A kernel socket behind the descriptor checks and stores the ordinary options. So they have the
//! kernel's defaults, limits and errors, and we read back those that we act on.

use std::ffi::c_int;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use zerocopy::{FromBytes, IntoBytes};

use super::socket::{Locked, Role, Socket};
use super::stream::KeepAlive;
use abi::address::AF_IB;
use abi::rsocket::*;
use abi::sa::ibv_path_data;
use abi::{Errno, Result};
use os::heap;
use os::log::warning;
use os::net;
use proto::handover::{LEAVE_PORT, UNREAD};
use proto::stream::{MAX_RING, wire};

const MIN_RING: u32 = 4096;
/// Programs ask for huge buffers and count on the kernel's ceiling. Ours are locked in full.
const MAX_UNFORCED: u32 = 16 << 20;
const MIN_QUEUE: u32 = 16;
const MAX_QUEUE: u32 = 0xFFFE;
const MAX_PATHS: usize = 6;

/// What a connection's resources are made from.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub send_bytes: u32,
    pub receive_bytes: u32,
    /// `None` lets the connection use fewer than [`Self::USUAL_QUEUE`] entries.
    pub send_queue: Option<u32>,
    pub receive_queue: u32,
    pub inline: u32,
    pub iomap_slots: u16,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            send_bytes: 1 << 17,
            receive_bytes: 1 << 17,
            send_queue: None,
            receive_queue: Self::USUAL_QUEUE,
            inline: 64,
            iomap_slots: 0,
        }
    }
}

impl Sizes {
    pub const USUAL_QUEUE: u32 = 384;

    pub fn set_send_bytes(&mut self, bytes: u32) {
        self.send_bytes = bytes.clamp(MIN_RING, MAX_RING);
    }

    pub fn set_receive_bytes(&mut self, bytes: u32) {
        self.receive_bytes = bytes.clamp(MIN_RING, MAX_RING).next_multiple_of(2);
    }

    pub fn set_send_queue(&mut self, entries: u32) {
        self.send_queue = Some(entries.clamp(MIN_QUEUE, MAX_QUEUE));
    }

    pub fn set_receive_queue(&mut self, entries: u32) {
        self.receive_queue = entries.clamp(MIN_QUEUE, MAX_QUEUE);
    }

    pub fn set_inline(&mut self, bytes: u32) {
        self.inline = bytes.min(MAX_QUEUE);
    }

    pub fn set_iomap_slots(&mut self, slots: u32) {
        self.iomap_slots = wire::iomap_slots(slots);
    }
}

/// The options that we act on.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub sizes: Sizes,
    pub receive_timeout: Option<Duration>,
    pub send_timeout: Option<Duration>,
    pub linger: Option<Duration>,
    pub receive_low_water: usize,
    pub keep_alive: Option<KeepAlive>,
    pub user_timeout: Option<Duration>,
    pub tos: Option<u8>,
    pub reuse_address: bool,
    pub v6_only: Option<bool>,
}

/// A call to `setsockopt`, which an accepted socket inherits.
#[derive(Clone, Copy)]
pub struct Setting {
    level: c_int,
    name: c_int,
    value: [u8; 16],
    length: usize,
}

fn integer(value: &[u8]) -> Result<u32> {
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
        patience: Duration::from_secs(number(libc::TCP_KEEPINTVL)? * number(libc::TCP_KEEPCNT)?),
    })
}

impl Options {
    /// Follows a change that the kernel socket has accepted.
    fn follow(&mut self, fd: &net::Socket, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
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
                self.keep_alive = stored_keep_alive(fd)
            }
            (IPPROTO_TCP, libc::TCP_USER_TIMEOUT) => {
                let timeout = Duration::from_millis(number(level, name)?.into());
                self.user_timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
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

/// Whether the option would keep some peers or packets out. RDMA traffic passes no such check.
fn restricts_peers(level: c_int, name: c_int, value: &[u8]) -> bool {
    const TCP_AO_ADD_KEY: c_int = 38;
    const TCP_AO_INFO: c_int = 40;
    match (level, name) {
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF)
        | (IPPROTO_TCP, libc::TCP_MD5SIG | libc::TCP_MD5SIG_EXT | TCP_AO_ADD_KEY | TCP_AO_INFO) => {
            true
        }
        (SOL_SOCKET, libc::SO_BINDTODEVICE) => value.first().is_some_and(|&byte| byte != 0),
        (SOL_SOCKET, libc::SO_BINDTOIFINDEX)
        | (IPPROTO_IP, libc::IP_MINTTL | libc::IP_IPSEC_POLICY | libc::IP_XFRM_POLICY)
        | (
            IPPROTO_IPV6,
            libc::IPV6_MINHOPCOUNT | libc::IPV6_IPSEC_POLICY | libc::IPV6_XFRM_POLICY,
        ) => value.iter().any(|&byte| byte != 0),
        _ => false,
    }
}

impl Socket {
    pub fn set_option(&self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        match (level, name) {
            (SOL_RDMA, LEAVE_PORT) => self.leave_port(),
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                self.service.command(|| self.lock().set_option(level, name, value))
            }
            _ if restricts_peers(level, name, value) => {
                warning!(
                    "option {name} of level {level} is refused, because it would not guard RDMA traffic"
                );
                Err(Errno::EOPNOTSUPP)
            }
            _ => self.lock().set_option(level, name, value),
        }
    }

    /// Returns how much of `value` it filled.
    pub fn option(&self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        match (level, name) {
            (SOL_RDMA, RDMA_ROUTE) => self.route_option(value),
            _ => self.lock().option(level, name, value),
        }
    }

    /// The route that was set, else the one in use.
    fn route_option(&self, value: &mut [u8]) -> Result<usize> {
        let locked = self.lock();
        let mut paths = heap::collect(locked.route.iter().copied())?;
        let id = locked.cm_id().filter(|_| paths.is_empty()).map(|id| id.share());
        drop(locked);
        if let Some(id) = id {
            paths = self.service.command(|| id.packed_paths())?;
        }
        let places = value.chunks_exact_mut(size_of::<ibv_path_data>());
        if places.len() == 0 {
            return Err(Errno::EINVAL);
        }
        Ok(places
            .zip(&paths)
            .map(|(place, path)| path.write_to(place).map_or(0, |()| size_of_val(path)))
            .sum())
    }
}

impl Locked<'_> {
    fn set_option(&mut self, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
        match (level, name) {
            (SOL_RDMA, _) => return self.set_rdma_option(name, value),
            (IPPROTO_IPV6, libc::IPV6_V6ONLY) if self.local.is_some() => return Err(Errno::EINVAL),
            _ => {}
        }
        self.ensure_kernel_socket()?;
        let state = &mut **self;
        let (fd, before) = (state.fd.as_ref().ok_or(Errno::EBADF)?, state.options);
        state.settings.try_reserve(1)?;
        fd.set_option(level, name, value)?;
        state.options.follow(fd, level, name, value)?;

        let mut setting = Setting { level, name, value: [0; 16], length: value.len().min(16) };
        setting.value.iter_mut().zip(value).for_each(|(to, from)| *to = *from);
        state.settings.retain(|earlier| (earlier.level, earlier.name) != (level, name));
        state.settings.push(setting);

        let after = self.options;
        if (after.keep_alive, after.user_timeout) != (before.keep_alive, before.user_timeout) {
            self.restart_liveness();
        }
        // A connect takes it up when it resolves its route.
        let is_early = matches!(self.role, Role::Unconnected(_) | Role::Listening(_));
        match (self.cm_id().filter(|_| is_early), after.tos) {
            (Some(id), Some(tos)) if before.tos != Some(tos) => super::stream::set_tos(id, tos),
            _ => Ok(()),
        }
    }

    /// A stream gets one, never to be connected, only when it first needs it.
    fn ensure_kernel_socket(&mut self) -> Result<()> {
        if !self.has_kernel_socket {
            let family =
                if self.socket.family == AF_IB { libc::AF_INET } else { self.socket.family };
            let fd = net::Socket::open(family, libc::SOCK_STREAM, 0)?;
            for Setting { level, name, value, length } in &self.settings {
                let _ = fd.set_option(*level, *name, value.get(..*length).unwrap_or_default());
            }
            fd.mark()?;
            self.descriptor()?.replace_with(fd.into())?;
            self.has_kernel_socket = true;
        }
        Ok(())
    }

    /// These shape a connection, so they come before it.
    fn set_rdma_option(&mut self, name: c_int, value: &[u8]) -> Result<()> {
        let set = match name {
            RDMA_SQSIZE => Sizes::set_send_queue,
            RDMA_RQSIZE => Sizes::set_receive_queue,
            RDMA_INLINE => Sizes::set_inline,
            RDMA_IOMAPSIZE => Sizes::set_iomap_slots,
            RDMA_ROUTE => |_: &mut Sizes, _| {},
            _ => return Err(Errno::ENOPROTOOPT),
        };
        match &self.role {
            Role::Unconnected(_) | Role::Listening(_) => {}
            Role::Datagram(datagram) if !datagram.has_endpoints() => {}
            _ => return Err(Errno::EINVAL),
        }
        if name == RDMA_ROUTE {
            let size = size_of::<ibv_path_data>();
            if !value.len().is_multiple_of(size) || value.len() > MAX_PATHS * size {
                return Err(Errno::EINVAL);
            }
            self.route =
                heap::collect(value.chunks(size).flat_map(ibv_path_data::read_from_bytes))?;
        } else {
            set(&mut self.options.sizes, integer(value)?);
        }
        Ok(())
    }

    fn option(&mut self, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
        let sizes = self.options.sizes;
        let number = match (level, name) {
            (SOL_SOCKET, libc::SO_ERROR) => {
                self.take_error().map_or(0, |error| error.0.cast_unsigned())
            }
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => matches!(self.role, Role::Listening(_)).into(),
            (SOL_SOCKET, libc::SO_DOMAIN) => self.socket.family.cast_unsigned(),
            (SOL_SOCKET, libc::SO_SNDBUF) => sizes.send_bytes,
            (SOL_SOCKET, libc::SO_RCVBUF) => sizes.receive_bytes,
            (SOL_RDMA, RDMA_SQSIZE) => sizes.send_queue.unwrap_or(Sizes::USUAL_QUEUE),
            (SOL_RDMA, RDMA_RQSIZE) => sizes.receive_queue,
            (SOL_RDMA, RDMA_INLINE) => sizes.inline,
            (SOL_RDMA, RDMA_IOMAPSIZE) => sizes.iomap_slots.into(),
            (SOL_RDMA, UNREAD) => self.unread(),
            (SOL_RDMA, _) => return Err(Errno::ENOPROTOOPT),
            _ => {
                self.ensure_kernel_socket()?;
                let length = self.descriptor()?.option(level, name, value)?;
                if let (IPPROTO_TCP, libc::TCP_INFO, Some(state)) = (level, name, value.first_mut())
                {
                    *state = self.tcp_state();
                }
                return Ok(length);
            }
        };
        Ok(value.iter_mut().zip(number.to_ne_bytes()).map(|(to, from)| *to = from).count())
    }
}
