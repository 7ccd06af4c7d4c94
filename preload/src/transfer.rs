//! Which socket a call on one of the program's descriptors goes to.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

use crate::os::socket::{Kernel, Rdma, Socket};
use crate::sleeping::on_rsocket;
use crate::slots::{self, Role};
use crate::state::{self, State};
use crate::{connecting, rendezvous, sharing};
use abi::{Errno, Result};
use sys::cancel;

#[cold]
pub fn catch_up() {
    state::with(State::answer_claims);
}

/// The socket that carries `fd`'s data. `timeout` names the option that bounds a wait for it.
#[inline]
fn carrier(fd: c_int, flags: c_int, timeout: c_int) -> Result<Socket> {
    if slots::get(fd).is_tracked() { tracked_carrier(fd, flags, timeout) } else { Ok(Kernel(fd)) }
}

fn tracked_carrier(fd: c_int, flags: c_int, timeout: c_int) -> Result<Socket> {
    loop {
        match slots::role(fd) {
            Role::Direct(_) if sharing::has_news() => catch_up(),
            Role::Direct(rsocket) => return Ok(Rdma(rsocket)),
            Role::Connecting(_) => connecting::await_choice(fd, flags, timeout)?,
            Role::Invited if timeout == libc::SO_RCVTIMEO => rendezvous::await_server(fd, flags)?,
            Role::Invited | Role::Inviting if rendezvous::complete(fd) => {}
            Role::Invited => return Err(Errno::EAGAIN),
            Role::Failed(errno) => {
                slots::change(fd, Role::Plain);
                return Err(Errno(errno));
            }
            Role::Inherited => {
                sharing::hand_over(fd);
                return Ok(Kernel(fd));
            }
            _ => return Ok(Kernel(fd)),
        }
    }
}

#[inline]
pub fn sender(fd: c_int, flags: c_int) -> Result<Socket> {
    carrier(fd, flags, libc::SO_SNDTIMEO)
}

#[inline]
pub fn send<R>(fd: c_int, flags: c_int, call: impl Fn(Socket) -> R) -> Result<R> {
    Ok(match sender(fd, flags)? {
        Rdma(rsocket) => on_rsocket(|| call(Rdma(rsocket))),
        kernel => call(kernel),
    })
}

/// A receive that is under way on an rsocket, and that a new relay must wait for.
struct Receiver {
    fd: c_int,
    rsocket: c_int,
}

impl Receiver {
    fn is_direct(&self) -> bool {
        slots::get(self.fd) == Role::Direct(self.rsocket)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        slots::slot(self.rsocket).inspect(|slot| _ = slot.users.fetch_sub(1, SeqCst));
        if !self.is_direct() {
            state::with(|state| state.pump_later(self.rsocket));
        }
    }
}

#[inline]
pub fn receive<R>(fd: c_int, flags: c_int, call: impl Fn(Socket) -> R) -> Result<R> {
    loop {
        let Rdma(rsocket) = carrier(fd, flags, libc::SO_RCVTIMEO)? else {
            return Ok(call(Kernel(fd)));
        };
        slots::slot(rsocket).inspect(|slot| _ = slot.users.fetch_add(1, SeqCst));
        let attempt = |receiver: &mut Receiver| {
            receiver.is_direct().then(|| on_rsocket(|| call(Rdma(rsocket))))
        };
        if let Some(result) = cancel::owning(Receiver { fd, rsocket }, attempt) {
            return Ok(result);
        }
    }
}
