//! Making sockets, their names and their options.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use libc::{SOL_SOCKET, sockaddr, socklen_t};

use super::status;
use crate::anchor::Label;
use crate::descriptors::{self, Own};
use crate::os::socket::{self as sockets, Kernel, Rdma, either};
use crate::os::symbols::{rdma, real};
use crate::os::{checked, quietly};
use crate::restrictions::{self, Kind};
use crate::slots::{self, Role};
use crate::startup::{self, Reason};
use crate::{connecting, listener, options, rendezvous, state, transfer};
use abi::{Errno, Result};
use proto::address::{Address, family_length};
use sys::log::{self, Level, info};

exports!(
    fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
        let fd = descriptors::opened(real::socket(family, kind, protocol));
        let is_tcp = [libc::AF_INET, libc::AF_INET6].contains(&family)
            && kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM
            && [0, libc::IPPROTO_TCP].contains(&protocol);
        if fd >= 0 && is_tcp && slots::is_program() {
            descriptors::mark_fresh(fd, slots::FORKS.load(Relaxed));
        }
        fd
    }

    fn bind(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int {
        match slots::role(fd) {
            Role::Direct(_) | Role::Connecting(_) => status(Err(Errno::EINVAL)),
            _ => real::bind(fd, name, size),
        }
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int {
        let in_kernel = || checked(real::listen(fd, backlog)).map(drop);
        let result = match slots::role(fd) {
            Role::Direct(_) | Role::Connecting(_) => Err(Errno::EINVAL),
            Role::Fresh | Role::Listening(_) | Role::Serving(_) => {
                listener::listen(fd, backlog, in_kernel)
            }
            _ => in_kernel(),
        };
        status(result.map(|()| 0))
    }

    fn accept(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        accept_by(fd, name, size, 0, || real::accept(fd, name, size))
    }

    fn accept4(fd: c_int, name: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int {
        accept_by(fd, name, size, flags, || real::accept4(fd, name, size, flags))
    }

    fn connect(fd: c_int, name: *const sockaddr, size: socklen_t) -> c_int {
        let role = slots::role(fd);
        let begins = role == Role::Fresh
            && read_name(name, size).is_some_and(|peer| connecting::begin(fd, &peer));
        if begins || matches!(role, Role::Connecting(_)) {
            match connecting::await_choice(fd, 0, libc::SO_SNDTIMEO) {
                Err(Errno::EAGAIN) if begins => return status(Err(Errno::EINPROGRESS)),
                Err(Errno::EAGAIN) => return status(Err(Errno::EALREADY)),
                Err(error) => return status(Err(error)),
                Ok(()) => {}
            }
        }
        // Repeating a connect reports how it went, and waits for that if the socket blocks.
        match slots::role(fd) {
            Role::Direct(rsocket) => rdma::rconnect(rsocket, name, size),
            Role::Failed(_) => status(transfer::sender(fd, 0).map(|_| 0)),
            _ => match checked(real::connect(fd, name, size)) {
                Err(Errno::EALREADY) if begins => status(Err(Errno::EINPROGRESS)),
                Err(Errno::EINVAL) if Label::of(fd).is_some() => {
                    status(if begins { Ok(0) } else { Err(Errno::EISCONN) })
                }
                result => status(result),
            },
        }
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        match slots::role(fd) {
            Role::Connecting(rsocket) => {
                state::with(|state| state.fall_back(rsocket, Reason::Because("it is shut down")));
            }
            Role::Listening(_) | Role::Serving(_) if how != libc::SHUT_WR => {
                return status(state::with(|state| {
                    checked(real::shutdown(fd, how)).inspect(|_| state.close_listener(fd))
                }));
            }
            _ => {}
        }
        let socket = transfer::sender(fd, 0).unwrap_or(Kernel(fd));
        either!(socket, shutdown | rshutdown(how))
    }

    fn getsockname(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        match slots::role(fd) {
            Role::Direct(rsocket) | Role::Connecting(rsocket) => {
                rdma::rgetsockname(rsocket, name, size)
            }
            _ => match Label::of(fd) {
                Some(label) => status(write_name(&label.local(), name, size)),
                None => real::getsockname(fd, name, size),
            },
        }
    }

    fn getpeername(fd: c_int, name: *mut sockaddr, size: *mut socklen_t) -> c_int {
        match slots::role(fd) {
            Role::Direct(rsocket) => rdma::rgetpeername(rsocket, name, size),
            _ => match Label::of(fd) {
                Some(label) => status(write_name(&label.peer(), name, size)),
                None => real::getpeername(fd, name, size),
            },
        }
    }

    fn setsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        size: socklen_t,
    ) -> c_int {
        let set =
            |socket| checked(either!(socket, setsockopt | rsetsockopt(level, name, value, size)));
        let restriction = restrictions::kind(level, name);
        let set_direct = |rsocket| {
            let is_anchors = level == SOL_SOCKET && options::TIMEOUTS.contains(&name);
            state::inside(|| set(Rdma(rsocket)))
                .inspect(|_| _ = is_anchors.then(|| set(Kernel(fd))))
        };
        // It is too late for an RDMA connection to take TCP.
        if let Some(kind) = restriction.filter(|&kind| kind != Kind::Device)
            && Label::of(fd).is_some()
        {
            return status(on_stand_in(fd, Errno::EOPNOTSUPP, |stand_in| {
                let (Kernel(number) | Rdma(number)) = stand_in;
                set(stand_in)?;
                let is_void = kind == Kind::Readable && restrictions::check(number).is_ok();
                if is_void { Ok(0) } else { Err(Errno::EOPNOTSUPP) }
            }));
        }
        let result = match slots::role(fd) {
            // Its completions would never come.
            Role::Direct(_) if (level, name) == (SOL_SOCKET, libc::SO_ZEROCOPY) => {
                Err(Errno::EOPNOTSUPP)
            }
            Role::Direct(rsocket) => set_direct(rsocket),
            Role::Connecting(_) | Role::Listening(_) | Role::Serving(_) => state::with(|state| {
                let rsocket = match slots::get(fd) {
                    Role::Direct(rsocket) => return set_direct(rsocket),
                    Role::Connecting(rsocket) => Some(rsocket),
                    _ => state.listener_of(fd).and_then(|listener| listener.port),
                };
                set(Kernel(fd)).inspect(|_| _ = rsocket.map(|rsocket| set(Rdma(rsocket))))
            }),
            _ => set(Kernel(fd)).or_else(|error| on_stand_in(fd, error, set)),
        };
        if let Some(kind) = restriction.filter(|_| result.is_ok() && slots::is_program()) {
            quietly(|| restrictions::imposed(fd, kind));
        }
        status(result)
    }

    fn getsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        size: *mut socklen_t,
    ) -> c_int {
        let get =
            |socket| checked(either!(socket, getsockopt | rgetsockopt(level, name, value, size)));
        let asks = |wanted: &[c_int]| level == SOL_SOCKET && wanted.contains(&name);
        status(match slots::role(fd) {
            Role::Direct(rsocket) => state::inside(|| get(Rdma(rsocket))),
            Role::Failed(errno) if asks(&[libc::SO_ERROR]) => get(Kernel(fd)).inspect(|_| {
                slots::change(fd, Role::Plain);
                ptr::copy((&raw const errno).cast::<u8>(), value.cast(), *size as usize);
            }),
            _ if asks(&[libc::SO_DOMAIN, libc::SO_PROTOCOL]) && Label::of(fd).is_some() => {
                on_stand_in(fd, Errno::EOPNOTSUPP, get)
            }
            _ => get(Kernel(fd)).or_else(|error| on_stand_in(fd, error, get)),
        })
    }
);

/// An anchor has no options of TCP or IP, so a new TCP socket answers for it.
fn on_stand_in(
    fd: c_int,
    error: Errno,
    call: impl FnOnce(sockets::Socket) -> Result<c_int>,
) -> Result<c_int> {
    let label = (error == Errno::EOPNOTSUPP).then(|| Label::of(fd)).flatten().ok_or(error)?;
    let stand_in = Own(sockets::open(label.local().family(), libc::SOCK_STREAM)?);
    call(Kernel(stand_in.0))
}

unsafe fn accept_by(
    fd: c_int,
    name: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
    in_kernel: impl FnOnce() -> c_int,
) -> c_int {
    if matches!(slots::role(fd), Role::Listening(_) | Role::Serving(_)) {
        return status(listener::accept(fd, flags).and_then(|(accepted, peer)| {
            // SAFETY: the pointers are the program's.
            unsafe {
                let named = if name.is_null() { Ok(0) } else { write_name(&peer, name, size) };
                named.map(|_| accepted).inspect_err(|_| _ = super::descriptors::close(accepted))
            }
        }));
    }
    let accepted = in_kernel();
    if accepted >= 0 && (log::enabled(Level::Info) || rendezvous::is_wanted()) {
        quietly(|| note_tcp_client(fd, accepted));
    }
    accepted
}

fn note_tcp_client(listener: c_int, fd: c_int) {
    let (Ok(local), Ok(peer)) = (Kernel(fd).name(), Kernel(fd).peer()) else { return };
    if options::tcp_state(fd).is_none() {
        return;
    }
    let is_invited = rendezvous::is_wanted()
        && restrictions::check(listener).is_ok()
        && startup::permit(&local).is_ok()
        && slots::set(fd, Role::Inviting).is_ok();
    if is_invited {
        slots::slot(fd).inspect(|slot| slot.set_early_watch(None));
    } else {
        info!("connection from {peer} uses TCP: the listener serves TCP only");
    }
}

/// The program's address, if it is a whole one.
unsafe fn read_name(name: *const sockaddr, size: socklen_t) -> Option<Address> {
    if name.is_null() || !(2..=size_of::<libc::sockaddr_storage>()).contains(&(size as usize)) {
        return None;
    }
    // SAFETY: the program passed this many bytes.
    let bytes = unsafe { slice::from_raw_parts(name.cast::<u8>(), size as usize) };
    let family = Address::from_bytes(bytes).ok()?.family();
    Address::from_bytes(bytes.get(..family_length(family)?)?).ok()
}

/// Gives as much of `address` as there is room for, and its whole size.
unsafe fn write_name(
    address: &Address,
    name: *mut sockaddr,
    size: *mut socklen_t,
) -> Result<c_int> {
    // SAFETY: the pointers are null or the program's, and `size` tells the room.
    unsafe {
        let size = size.as_mut().ok_or(Errno::EFAULT)?;
        let room = usize::try_from(size.cast_signed()).map_err(|_| Errno::EINVAL)?;
        let count = room.min(address.bytes().len());
        if count > 0 {
            let name = ptr::NonNull::new(name).ok_or(Errno::EFAULT)?;
            ptr::copy(address.bytes().as_ptr(), name.as_ptr().cast(), count);
        }
        *size = address.length().into();
    }
    Ok(0)
}
