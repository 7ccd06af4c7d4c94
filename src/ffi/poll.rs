//! Waiting for rsockets, together with any other descriptors.

use std::ffi::{c_int, c_ulong};
use std::time::{Duration, Instant};

use abi::Errno;
use libc::{epoll_event, fd_set, nfds_t, pollfd, timeval};
use os::{cancel, fd};
use rdmacm::internal::socket::{self, Epoll, Target, deadline_after};

use super::{export, status};
use crate::descriptors::{self, Object};
use crate::select::select;

#[unsafe(no_mangle)]
unsafe extern "C" fn rpoll(fds: *mut pollfd, nfds: nfds_t, timeout: c_int) -> c_int {
    export(-1, || {
        let list = match nfds as usize {
            0 => &mut [],
            // The limit is worth a system call only for a long list.
            count if count > libc::FD_SETSIZE && count > fd::limit() => return Err(Errno::EINVAL),
            _ if fds.is_null() => return Err(Errno::EFAULT),
            // SAFETY: by the API's contract.
            count => unsafe { std::slice::from_raw_parts_mut(fds, count) },
        };
        socket::poll(list, deadline_after(timeout), descriptors::target).map(|ready| ready as c_int)
    })
}

/// As on Linux, the time-out is left holding what remains of it.
#[unsafe(no_mangle)]
unsafe extern "C" fn rselect(
    nfds: c_int,
    readfds: *mut fd_set,
    writefds: *mut fd_set,
    exceptfds: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    export(-1, || {
        let mut count = usize::try_from(nfds).map_err(|_| Errno::EINVAL)?;
        if count > libc::FD_SETSIZE {
            // Programs pass their descriptor limit with sets of the usual size, and the kernel
            // reads only as far as its table goes.
            count = count.min(fd::table_size().max(libc::FD_SETSIZE));
        }
        let words = count.div_ceil(c_ulong::BITS as usize);
        let sets = [readfds, writefds, exceptfds].map(|set| {
            if set.is_null() {
                &[][..]
            } else {
                // SAFETY: by the API's contract, and a cell is laid out as its word.
                unsafe { std::slice::from_raw_parts(set.cast(), words) }
            }
        });
        // SAFETY: by the API's contract.
        let timeout = unsafe { timeout.as_mut() };
        let length = timeout.as_ref().map(|it| {
            let (seconds, micros) =
                (u64::try_from(it.tv_sec).ok()?, u64::try_from(it.tv_usec).ok()?);
            Some(Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros)))
        });
        let length = length.map(|length| length.ok_or(Errno::EINVAL)).transpose()?;
        let deadline = length.and_then(|length| Instant::now().checked_add(length));

        let ready = select(count as c_int, sets, deadline);
        if let Some((timeout, deadline)) = timeout.zip(deadline) {
            let left = deadline.saturating_duration_since(Instant::now());
            timeout.tv_sec = left.as_secs() as _;
            timeout.tv_usec = left.subsec_micros() as _;
        }
        ready.map(|ready| ready as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn repoll_create(flags: c_int) -> c_int {
    export(-1, || {
        if flags & !libc::EPOLL_CLOEXEC != 0 {
            return Err(Errno::EINVAL);
        }
        let (epoll, fd) = Epoll::open()?;
        descriptors::insert(fd, Object::Epoll(epoll), flags != 0).map(|()| fd)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn repoll_ctl(
    epfd: c_int,
    op: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    status(|| {
        let (interest, data) = match op {
            libc::EPOLL_CTL_DEL => (0, 0),
            // SAFETY: by the API's contract.
            _ => unsafe { event.as_ref() }
                .map(|event| (event.events, event.u64))
                .ok_or(Errno::EFAULT)?,
        };
        let epoll = descriptors::epoll(epfd)?;
        match descriptors::target(fd) {
            Target::Socket(socket) => epoll.control(op, &socket, interest, data),
            Target::Kernel => epoll.control_kernel(op, fd, interest, data),
            Target::Invalid => Err(Errno::EBADF),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn repoll_wait(
    epfd: c_int,
    events: *mut epoll_event,
    maxevents: c_int,
    timeout: c_int,
) -> c_int {
    export(-1, || {
        let events = match usize::try_from(maxevents) {
            Ok(0) | Err(_) => return Err(Errno::EINVAL),
            Ok(room) if room > c_int::MAX as usize / size_of::<epoll_event>() => {
                return Err(Errno::EINVAL);
            }
            Ok(_) if events.is_null() => return Err(Errno::EFAULT),
            // SAFETY: by the API's contract.
            Ok(room) => unsafe { std::slice::from_raw_parts_mut(events, room) },
        };
        cancel::owning(descriptors::epoll(epfd)?, |epoll| epoll.wait(events, timeout))
            .map(|filled| filled as c_int)
    })
}
