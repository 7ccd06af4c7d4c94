//! Upstream's `RDMAV_FORK_SAFE` handshake, which moves a TCP connection to RDMA on first use.
//!
//! The process that uses the accepted socket listens on RDMA at the same port, and sends four
//! zero bytes. The client answers by connecting there.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use libc::{POLLIN, POLLOUT, pollfd};

use crate::os::socket::{Kernel, Rdma};
use crate::os::{self, events};
use crate::sets::Holders;
use crate::slots::{self, Role};
use crate::startup::{Reason, Verdict};
use crate::{config, options, state};
use abi::{Errno, Result};
use sys::log::info;

const INVITATION: [u8; 4] = [0; 4];
/// How long each step waits for the other end.
const PATIENCE: Duration = Duration::from_secs(5);
/// A client that speaks within this time expects no invitation.
const SILENCE_MS: c_int = 100;

pub fn is_wanted() -> bool {
    // libibverbs takes any value, and upstream's preload only a number.
    let is_on = |text: &[u8]| str::from_utf8(text).is_ok_and(|it| it.parse().unwrap_or(0) != 0);
    sys::settings::variable(c"RDMAV_FORK_SAFE", is_on) == Some(true)
}

/// A client's receive waits for the server's first bytes, however late, and then judges them.
pub fn await_server(fd: c_int, flags: c_int) -> Result<()> {
    Kernel(fd).await_input(flags & libc::MSG_DONTWAIT)?;
    complete(fd);
    Ok(())
}

/// Does this end's part. Returns false if it is too early, because TCP is still connecting.
pub fn complete(fd: c_int) -> bool {
    state::inside(|| {
        let peer = Kernel(fd).peer();
        if peer.is_err() && os::is_nonblocking(fd) && Kernel(fd).poll(POLLOUT, 0) == 0 {
            return false;
        }
        // One thread does it, and the others wait here.
        let role = slots::get(fd);
        if !matches!(role, Role::Invited | Role::Inviting) {
            return true;
        }
        if slots::slot(fd).is_some_and(|slot| slot.users.swap(1, SeqCst) != 0) {
            while slots::get(fd) == role {
                thread::sleep(Duration::from_millis(1));
            }
            return true;
        }
        let outcome = move_to_rdma(fd, role == Role::Inviting);
        let way = if role == Role::Inviting { "from" } else { "to" };
        match (outcome, peer) {
            (Ok(()), Ok(peer)) => info!("connection {way} {peer} uses RDMA"),
            (Err(reason), Ok(peer)) => info!("connection {way} {peer} uses TCP: {reason}"),
            _ => {}
        }
        if outcome.is_err() {
            slots::change(fd, Role::Plain);
        }
        slots::slot(fd).inspect(|slot| slot.users.store(0, SeqCst));
        true
    })
}

fn move_to_rdma(fd: c_int, is_server: bool) -> Verdict {
    state::with(|state| state.keeper_for(fd))?;
    let rsocket = if is_server { invite(fd) } else { answer(fd) }?;
    state::with(|state| {
        let mut holders = Holders::of_fresh(fd)?;
        holders.suspend_watches();
        // Other processes may hold the TCP connection, which the peer has left.
        Kernel(fd).shut_down(libc::SHUT_RDWR);
        state.adopt(rsocket, &mut holders)
    })
    .inspect_err(|_| Rdma(rsocket).close())?;
    Ok(())
}

fn patience() -> c_int {
    config::duration(c"RS_CONNECT_TIMEOUT_MS", 0).max(PATIENCE).as_millis() as c_int
}

fn invite(fd: c_int) -> Verdict<c_int> {
    if Kernel(fd).poll(POLLIN, SILENCE_MS) != 0 {
        return Err(Reason::Because("the client did not wait for the RDMAV_FORK_SAFE handshake"));
    }
    let listener = listen_beside(fd)?;
    let accept = || {
        Kernel(fd).send(&INVITATION)?;
        let mut entries = [listener, fd].map(|fd| pollfd { fd, events: POLLIN, revents: 0 });
        events::poll(&mut entries, patience())?;
        // A client that has connected closes the TCP connection, which may be seen first.
        if entries[0].revents == 0 && Kernel(fd).receive(&mut [0], libc::MSG_PEEK) == Ok(0) {
            Rdma(listener).poll(POLLIN, patience());
        }
        Rdma(listener).accept(0)
    };
    let accepted = accept();
    Rdma(listener).close();
    match accepted {
        Ok((rsocket, _)) => Ok(rsocket),
        Err(Errno::EAGAIN) => Err(Reason::Because("the client did not follow the handshake")),
        Err(error) => Err(error.into()),
    }
}

/// Processes take turns at the port, so the client that comes is the one that was invited.
fn listen_beside(fd: c_int) -> Result<c_int> {
    let (name, began) = (Kernel(fd).name()?, Instant::now());
    loop {
        let listener = options::rsocket_like(fd)?;
        let Err(error) = Rdma(listener).bind(&name).and_then(|()| Rdma(listener).listen(1)) else {
            return Ok(listener);
        };
        Rdma(listener).close();
        if error != Errno::EADDRINUSE || began.elapsed() > PATIENCE / 2 {
            return Err(error);
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn answer(fd: c_int) -> Verdict<c_int> {
    let mut first = [1; INVITATION.len()];
    Kernel(fd).poll(POLLIN, config::duration(c"RS_CONNECT_TIMEOUT_MS", 2000).as_millis() as c_int);
    let peer = Kernel(fd).peer()?;
    if Kernel(fd).receive(&mut first, libc::MSG_PEEK).is_err() || first != INVITATION {
        return Err(Reason::Because("the server did not send the RDMAV_FORK_SAFE handshake"));
    }
    let rsocket = options::rsocket_like(fd)?;
    let _ = Rdma(rsocket).connect(&peer);
    Rdma(rsocket).poll(POLLOUT, patience());
    if Rdma(rsocket).peer().is_err() {
        Rdma(rsocket).close();
        return Err(Reason::Because("the server's four zero bytes led to no RDMA listener"));
    }
    Kernel(fd).receive(&mut first, 0)?;
    Ok(rsocket)
}
