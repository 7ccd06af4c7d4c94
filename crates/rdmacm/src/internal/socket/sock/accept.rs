//! Handing a listener's next client to the program.

use abi::{Errno, Result};
use os::heap::Shared;
use proto::address::Address;

use super::state::{Locked, Sock};
use super::wait::{Blocking, Side, Wait};
use super::{answer, listen};

/// Waits until `attempt`, which calls [`try_accept`], has a client. A cancellation point.
pub fn accept<T>(
    sock: &Sock,
    blocking: Blocking,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    if !sock.is_stream() {
        return Err(Errno::EOPNOTSUPP);
    }
    let mut wait = Wait::new(Side::Receive, blocking);
    loop {
        match attempt() {
            Err(Errno::EAGAIN) => {}
            result => return result,
        }
        let mut locked = sock.lock();
        if locked.listener().is_some_and(|listener| !listener.is_ready()) {
            wait.sleep(locked)?;
        }
    }
}

/// EAGAIN if no client is ready. If `take` fails, as without a free descriptor, the client stays
/// in the queue. Also returns the client's address.
pub fn try_accept<T>(
    mut locked: Locked<'_>,
    take: impl FnOnce(&Shared<Sock>, &mut Locked<'_>) -> Result<T>,
) -> Result<(T, Address)> {
    locked.ensure_open()?;
    let sock = locked.sock();
    let token = locked.listener().ok_or(Errno::EINVAL)?.next_client()?;
    let client = sock.find(token).ok_or(Errno::EAGAIN)?;
    let options = locked.option_store().for_accepted()?;
    let backlog = locked.listener().ok_or(Errno::EINVAL)?.backlog();

    let mut accepted = client.lock();
    let taken = match take(&client, &mut accepted) {
        Ok(taken) => taken,
        Err(error) => {
            drop(accepted);
            answer::drop_silent(sock, backlog);
            return Err(error);
        }
    };
    accepted.set_accepted();
    accepted.option_store().inherit(options);
    accepted.restart_keep_alive();
    let peer = accepted.role().id().and_then(|id| id.destination());
    drop(accepted);

    backlog.lock().accept();
    listen::answer_requests(&mut locked);
    Ok((taken, peer.unwrap_or(Address::any(sock.family())).seen_from(sock.family())))
}
