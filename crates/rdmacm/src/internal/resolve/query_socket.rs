//! A connection to ibacm for one query, and how to leave it without harming the daemon.
//!
//! ibacm dies of SIGPIPE if it answers a Unix socket that has been closed. But it reads a message
//! with one call, and drops without an answer a client whose read has the wrong length. So a
//! query is withdrawn by sending zeroes after it. Nothing is left in this process.
//!
//! Over TCP its one send succeeds, whether we have closed or not.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use os::fork::PerProcess;
use os::net;
use os::sync::Mutex;
use os::{exit, stream, thread};
use proto::acm::MAX_MESSAGE;
use proto::address::Address;

/// For each process. The daemon's `select` overruns its set with about a thousand clients.
const MAX_OPEN: usize = 8;
/// A signal handler may have called `exit` over the holder of the lock.
const EXIT_LOCK_TIMEOUT: Duration = Duration::from_millis(250);
/// How long an exit waits for the queries of threads that have another descriptor table.
const EXIT_QUERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Open {
    count: usize,
    /// The Unix sockets on which an answer is owed, each with whether its thread is isolated.
    unanswered: [Option<(RawFd, bool)>; MAX_OPEN],
    is_exiting: bool,
}

static OPEN: PerProcess<Mutex<Open>> = PerProcess::new();

impl Open {
    /// Says whether `socket` was listed.
    fn forget(&mut self, socket: RawFd) -> bool {
        let entry = (socket, thread::is_isolated());
        self.unanswered.iter_mut().any(|place| place.take_if(|it| *it == entry).is_some())
    }
}

/// One of the [`MAX_OPEN`].
struct Permit;

impl Permit {
    fn take() -> Result<Self> {
        let mut open = OPEN.lock()?;
        if open.count == MAX_OPEN {
            return Err(Errno::EAGAIN);
        }
        open.count += 1;
        Ok(Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Ok(mut open) = OPEN.lock() {
            open.count = open.count.saturating_sub(1);
        }
    }
}

/// Dropping it withdraws the query, unless it has been answered.
pub struct QuerySocket {
    socket: net::Socket,
    _permit: Permit,
}

impl QuerySocket {
    pub fn send(daemon: &Address, message: &[u8], deadline: Instant) -> Result<Self> {
        static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
        if !HAS_EXIT_HANDLER.swap(true, Ordering::Relaxed) {
            exit::at_exit(withdraw_all);
        }
        let _permit = retry_until(deadline, Permit::take)?;
        let query =
            Self { socket: net::Socket::open(daemon.family(), libc::SOCK_STREAM, 0)?, _permit };
        // The daemon queues one connection at a time, and poll cannot wait for room in that queue.
        match retry_until(deadline, || query.socket.connect(daemon)) {
            Err(Errno::EINPROGRESS) => query.socket.wait(libc::POLLOUT, deadline),
            result => result,
        }?;
        query.write(message, daemon.family() == libc::AF_UNIX).map(|()| query)
    }

    fn write(&self, message: &[u8], is_unix: bool) -> Result<()> {
        let mut open = OPEN.lock()?;
        if open.is_exiting {
            return Err(Errno(libc::ECANCELED));
        }
        // An empty socket buffer takes it whole.
        self.socket.send(message)?;
        if is_unix && let Some(place) = open.unanswered.iter_mut().find(|it| it.is_none()) {
            *place = Some((self.socket.raw(), thread::is_isolated()));
        }
        Ok(())
    }

    /// Waits for some of the answer. Zero means that the daemon has hung up.
    pub fn read(&self, buffer: &mut [u8], deadline: Instant) -> Result<usize> {
        self.socket.wait(libc::POLLIN, deadline)?;
        self.socket.read(buffer)
    }

    pub fn mark_answered(self) {
        let _ = OPEN.lock().map(|mut open| open.forget(self.socket.raw()));
    }
}

impl Drop for QuerySocket {
    fn drop(&mut self) {
        let socket = self.socket.raw();
        if let Ok(mut open) = OPEN.lock()
            && open.forget(socket)
        {
            withdraw(socket);
        }
        stream::finish_sending(socket);
    }
}

/// Whether the process has begun to exit, and asks no more.
pub fn is_exiting() -> bool {
    OPEN.lock().is_ok_and(|open| open.is_exiting)
}

/// Repeats `attempt` while it says EAGAIN.
fn retry_until<T>(deadline: Instant, attempt: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(Errno::EAGAIN) if Instant::now() >= deadline => return Err(Errno::ETIMEDOUT),
            Err(Errno::EAGAIN) => std::thread::sleep(Duration::from_millis(1)),
            result => return result,
        }
    }
}

fn withdraw(socket: RawFd) {
    let unread = || stream::unread_by_peer(socket).unwrap_or(0);
    // One byte takes no more memory than the query, so a rise means that both are unread.
    let before = unread();
    if stream::send(socket, &[0]).is_err() || (before > 0 && unread() > before) {
        return;
    }
    // The daemon has the query, and may be about to answer. So the socket must stay open until
    // the daemon closes its own, which it does before it has read this far.
    let _ = stream::send(socket, &[0; MAX_MESSAGE]).and_then(|()| stream::send_itself(socket));
}

/// Other threads may be waiting for an answer when the process exits.
extern "C" fn withdraw_all() {
    let _ = retry_until(Instant::now() + EXIT_QUERY_TIMEOUT, || {
        let deadline = Instant::now() + EXIT_LOCK_TIMEOUT;
        let open = OPEN.existing().and_then(|open| open.lock_until(deadline));
        let Some(mut open) = open else { return Ok(()) };
        open.is_exiting = true;
        for place in &mut open.unanswered {
            if let Some((socket, _)) = place.take_if(|(_, is_isolated)| !*is_isolated) {
                withdraw(socket);
            }
        }
        if open.unanswered.iter().any(Option::is_some) { Err(Errno::EAGAIN) } else { Ok(()) }
    });
}
