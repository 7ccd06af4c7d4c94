//! `setsockopt` and `getsockopt`, where they depend on more than the stored options.

use std::ffi::c_int;

use abi::rsocket::{RDMA_ROUTE, SOL_RDMA};
use abi::sa::ibv_path_data;
use abi::{Errno, Result};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use os::log::warning;
use zerocopy::IntoBytes;

use super::role::Role;
use super::state::{Locked, Sock};
use crate::internal::socket::options::{put_integer, restricts_peers};

pub fn set(sock: &Sock, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
    let set = || set_locked(&mut sock.lock(), level, name, value);
    match (level, name) {
        (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
            sock.reactor().command(set)
        }
        _ if restricts_peers(level, name, value) => {
            warning!(
                "option {name} of level {level} is refused, because it would not guard RDMA traffic"
            );
            Err(Errno::EOPNOTSUPP)
        }
        _ => set(),
    }
}

fn set_locked(locked: &mut Locked<'_>, level: c_int, name: c_int, value: &[u8]) -> Result<()> {
    let has_no_queues = match locked.role() {
        Role::Unconnected(_) | Role::Listening(_) => true,
        Role::Datagram(datagram) => !datagram.has_endpoints(),
        _ => false,
    };
    if level == SOL_RDMA {
        return locked.option_store().set_rdma(name, value, has_no_queues);
    }
    if (level, name) == (IPPROTO_IPV6, libc::IPV6_V6ONLY) && locked.bound_address().is_some() {
        return Err(Errno::EINVAL);
    }
    let before = *locked.options();
    locked.option_store().set(level, name, value)?;
    if locked.options().liveness != before.liveness {
        locked.restart_keep_alive();
    }
    // A connect that is under way takes it up when it resolves its route.
    if let Some(tos) = locked.options().tos.filter(|&tos| Some(tos) != before.tos)
        && let Some(id) = locked.role().id().filter(|_| has_no_queues)
    {
        id.set_tos(tos)?;
    }
    Ok(())
}

/// Returns how much of `value` it filled.
pub fn get(sock: &Sock, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize> {
    let mut locked = sock.lock();
    let number = match (level, name) {
        (SOL_RDMA, RDMA_ROUTE) => return route(locked, value),
        (SOL_SOCKET, libc::SO_ERROR) => locked.take_error().map_or(0, |error| error.0),
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => locked.listener().is_some().into(),
        (SOL_SOCKET, libc::SO_DOMAIN) => sock.family(),
        _ => {
            let length = locked.option_store().get(level, name, value)?;
            if let (IPPROTO_TCP, libc::TCP_INFO, Some(state)) = (level, name, value.first_mut()) {
                *state = locked.role().tcp_state();
            }
            return Ok(length);
        }
    };
    Ok(put_integer(number.cast_unsigned(), value))
}

/// The route that was set, else the one in use.
fn route(mut locked: Locked<'_>, value: &mut [u8]) -> Result<usize> {
    let (sock, mut paths) = (locked.sock(), locked.option_store().copy_of_route()?);
    let id = locked.role().id().filter(|_| paths.is_empty()).map(|id| id.share());
    drop(locked);
    if let Some(id) = id {
        paths = sock.reactor().command(|| id.packed_paths())?;
    }
    let size = size_of::<ibv_path_data>();
    if value.len() < size {
        return Err(Errno::EINVAL);
    }
    let mut filled = 0;
    for (place, path) in value.chunks_exact_mut(size).zip(&paths) {
        place.copy_from_slice(path.as_bytes());
        filled += size;
    }
    Ok(filled)
}
