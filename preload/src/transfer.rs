//! Sending and receiving.
//!
//! On plain TCP the kernel does the work, and we only count. But no call may sleep in a receive that
//! would take a marker, or stay so long in one send that the connection can never move.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Instant;

use abi::{Errno, Result};
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITALL, pollfd};
use os::cancel;

use crate::connection::{Connection, Flags, Locked};
use crate::reason::Reason;
use crate::sleep::Sleep;
use crate::sys::buffers::{Buffers, Bytes, Source};
use crate::sys::signals::{self, Critical, critical};
use crate::sys::slab::Ref;
use crate::sys::{fd, wait};
use crate::usage::Direction;
use crate::{access, policy};

/// The most that one blocking send gives the kernel.
const PIECE: usize = 256 * 1024;
const SEND_FLAGS: c_int =
    MSG_DONTWAIT | MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_EOR | MSG_WAITALL;
const RECEIVE_FLAGS: c_int =
    MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_WAITALL | libc::MSG_CMSG_CLOEXEC;

thread_local! {
    /// The connection in whose data call this thread is.
    static CURRENT: Cell<u32> = const { Cell::new(0) };
}

/// Whether a signal handler has interrupted this thread's own call on the connection.
pub fn is_interrupted(connection: &Ref<Connection>) -> bool {
    CURRENT.get() == connection.key()
}

/// One data call.
struct Transfer<'a> {
    connection: &'a Ref<Connection>,
    direction: Direction,
    flags: c_int,
    count: usize,
    deadline: Option<Option<Instant>>,
    /// [`Connection::closes`] at the start.
    closes: u32,
}

/// Keeps the socket open for a call, and holds what [`CURRENT`] was before it.
struct User(Ref<Connection>, u32);

impl Drop for User {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.1);
        self.0.remove_user();
    }
}

/// What is left to do after an attempt.
enum Next {
    Return,
    /// The connection has changed its transport.
    Retry,
}

/// `original` is the program's own call.
#[inline]
pub fn send<S: Source>(
    connection: Ref<Connection>,
    source: &mut S,
    flags: c_int,
    original: impl Fn() -> Result<usize>,
) -> Result<usize> {
    if flags & !SEND_FLAGS != 0 {
        let reason = if flags & libc::MSG_OOB != 0 { Reason::Urgent } else { Reason::Flags };
        return access::on_tcp(connection, reason, original);
    }
    Transfer::run(connection, Direction::Out, flags, |transfer| {
        if transfer.connection.is(Flags::MANAGED) {
            transfer.managed(|transfer, locked| transfer.send_locked(locked, source))
        } else {
            transfer.send_on_tcp(source, &original)
        }
    })
}

#[inline]
pub fn receive(
    connection: Ref<Connection>,
    buffers: &mut Buffers<'_>,
    flags: c_int,
    original: impl Fn() -> Result<usize>,
) -> Result<usize> {
    if flags & libc::MSG_ERRQUEUE != 0 {
        return cancel::owning(connection, |_| original());
    }
    if flags & !RECEIVE_FLAGS != 0 || flags & (MSG_PEEK | MSG_WAITALL) == MSG_PEEK | MSG_WAITALL {
        let reason = if flags & libc::MSG_OOB != 0 { Reason::Urgent } else { Reason::Flags };
        return access::on_tcp(connection, reason, original);
    }
    Transfer::run(connection, Direction::In, flags, |transfer| {
        if transfer.connection.is(Flags::MANAGED) {
            transfer.managed(|transfer, locked| transfer.receive_locked(locked, buffers))
        } else {
            transfer.receive_on_tcp(buffers, &original)
        }
    })
}

impl Transfer<'_> {
    #[inline]
    fn run(
        connection: Ref<Connection>,
        direction: Direction,
        flags: c_int,
        mut attempt: impl FnMut(&mut Transfer<'_>) -> Result<Next>,
    ) -> Result<usize> {
        connection.add_user();
        let (outer, errno) = (CURRENT.replace(connection.key()), Errno::last());
        cancel::owning(User(connection, outer), |User(connection, _)| {
            let closes = connection.closes();
            let transfer =
                &mut Transfer { connection, direction, flags, count: 0, deadline: None, closes };
            let result = loop {
                if transfer.connection.is(Flags::NOT_PLAIN - Flags::MANAGED)
                    && let Err(error) = access::before_transfer(connection, direction, flags)
                {
                    break Err(error);
                }
                match attempt(transfer) {
                    Ok(Next::Retry) => {}
                    result => break result.map(drop),
                }
            };
            errno.set();
            if transfer.count > 0 { Ok(transfer.count) } else { result.map(|()| 0) }
        })
    }

    #[inline]
    fn may_wait(&self) -> bool {
        self.flags & MSG_DONTWAIT == 0 && !self.connection.is(Flags::NONBLOCKING)
    }

    /// Whether the program's own call can do it all. Its descriptor may have been closed meanwhile.
    #[inline]
    fn is_left_to_kernel(&self, is_small: bool) -> bool {
        self.count == 0
            && (is_small || !self.may_wait() || self.connection.pin().is_some())
            && self.connection.closes() == self.closes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.count += count;
        if count > 0 && self.flags & MSG_PEEK == 0 {
            let is_client = !self.connection.is(Flags::INCOMING);
            self.connection.listing().count(self.direction, count, is_client);
        }
    }

    /// For bytes on TCP.
    #[inline]
    fn note(&mut self, bytes: &impl Bytes, count: usize) {
        self.advance(count);
        if self.flags & MSG_PEEK == 0 {
            policy::on_transfer(self.connection, self.direction, Some(bytes), count);
        }
    }

    #[inline]
    fn send_on_tcp(
        &mut self,
        source: &mut impl Source,
        original: impl Fn() -> Result<usize>,
    ) -> Result<Next> {
        // As in the kernel, any signal now ends the call, and an error waits for the next one.
        if self.count > 0
            && self.may_wait()
            && self.poll(libc::POLLOUT)? & (libc::POLLERR | libc::POLLHUP) != 0
        {
            return Ok(Next::Return);
        }
        let connection = self.connection;
        let Some(call) = connection.begin_call(Flags::MANAGED | Flags::UNCLAIMED) else {
            return Ok(Next::Retry);
        };
        let is_whole = self.is_left_to_kernel(source.left() <= PIECE);
        cancel::owning(call, |_| {
            let (count, goes_on) = match self.count {
                0 if is_whole => (original().inspect(|&count| source.advance(count))?, false),
                // Only a signal, a time-out or an error cuts a blocking send short.
                0 => {
                    let piece = source.next_piece(PIECE);
                    source
                        .send_to(connection.tcp(), PIECE, self.flags)
                        .map(|it| (it, it == piece))?
                }
                _ => match source.send_more(connection.tcp(), PIECE, self.flags | MSG_NOSIGNAL) {
                    Err(Errno::EAGAIN) => (0, self.may_wait()),
                    result => (result?, self.may_wait()),
                },
            };
            self.note(source, count);
            Ok(if goes_on && source.left() > 0 { Next::Retry } else { Next::Return })
        })
    }

    /// Fails if the socket was made non-blocking past libc, or by another process.
    fn check_mode(&self) -> Result<()> {
        self.connection.set_nonblocking(fd::is_nonblocking(self.connection.tcp().0));
        if self.may_wait() { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    /// Waits in the kernel, for no longer than the socket's time-out.
    fn poll(&mut self, events: i16) -> Result<i16> {
        let tcp = self.connection.tcp();
        if self.deadline.is_none() {
            self.check_mode()?;
        }
        let name =
            if self.direction == Direction::In { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
        let deadline =
            *self.deadline.get_or_insert_with(|| Instant::now().checked_add(tcp.timeout(name)?));
        let mut entry = [pollfd { fd: tcp.0, events, revents: 0 }];
        match wait::poll(&mut entry, deadline.map(wait::time_until), None)? {
            0 => Err(Errno::EAGAIN),
            _ => Ok(entry[0].revents),
        }
    }

    #[inline]
    fn receive_on_tcp(
        &mut self,
        buffers: &mut Buffers<'_>,
        original: impl Fn() -> Result<usize>,
    ) -> Result<Next> {
        let connection = self.connection;
        let Some(call) = connection.begin_call(Flags::MANAGED | Flags::UNCLAIMED) else {
            return Ok(Next::Retry);
        };
        let tcp = connection.tcp();
        let is_whole = self.is_left_to_kernel(buffers.left() == 0);
        let waits = !is_whole && self.may_wait();
        let result = cancel::owning(call, |_| {
            let count = match is_whole {
                true => original().inspect(|&count| Source::advance(buffers, count))?,
                false => buffers.receive_from(tcp, self.flags | MSG_DONTWAIT)?,
            };
            self.note(buffers, count);
            Ok(count)
        });
        match result {
            // The program has closed the socket past libc, and the number is another file's.
            Err(Errno::ENOTSOCK) if !is_whole => self.count = original()?,
            Err(Errno::EAGAIN) if waits => return self.await_input(),
            Ok(1..) if waits && self.wants_more(buffers) => return self.await_input(),
            result => drop(result?),
        }
        Ok(Next::Return)
    }

    #[inline]
    fn wants_more(&self, buffers: &Buffers<'_>) -> bool {
        buffers.left() > 0 && (self.count == 0 || self.flags & MSG_WAITALL != 0)
    }

    /// A peek sleeps exactly as the receive would have, and takes nothing.
    fn await_input(&mut self) -> Result<Next> {
        let tcp = self.connection.tcp();
        if self.count == 0 {
            tcp.peek(&mut [0], 0).inspect_err(|_| _ = self.check_mode())?;
        } else if self.poll(libc::POLLIN | libc::POLLPRI)? != libc::POLLIN && tcp.unread() == 0 {
            return Ok(Next::Return);
        }
        self.connection.usage().note_wait();
        Ok(Next::Retry)
    }

    /// Runs `step` until it says that the call is complete, and sleeps in between.
    #[inline]
    fn managed(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Locked<'_>) -> Result<bool>,
    ) -> Result<Next> {
        signals::test_cancel();
        critical(|critical| self.step_and_sleep(critical, &mut step))
    }

    #[inline]
    fn step_and_sleep(
        &mut self,
        critical: &Critical,
        mut step: impl FnMut(&mut Self, &mut Locked<'_>) -> Result<bool>,
    ) -> Result<Next> {
        let (connection, mut sleep) = (self.connection, None);
        loop {
            let (mut locked, before) = (Locked::new(connection, critical), self.count);
            if !locked.is_managed() {
                return Ok(Next::Retry);
            }
            match step(self, &mut locked) {
                Ok(true) => return Ok(Next::Return),
                Ok(false) | Err(Errno::EAGAIN) if self.may_wait() => {}
                result => return result.map(|_| Next::Return),
            }
            let sleep = sleep.get_or_insert_with(|| {
                let timeout = locked.timeout(self.direction);
                let deadline =
                    *self.deadline.get_or_insert_with(|| Instant::now().checked_add(timeout?));
                connection.usage().note_wait();
                Sleep::new(deadline, self.count == 0)
            });
            if self.count > before {
                sleep.note_progress();
            }
            sleep.sleep(critical, connection, locked)?;
        }
    }

    #[inline]
    fn send_locked(&mut self, locked: &mut Locked<'_>, source: &mut impl Source) -> Result<bool> {
        let tcp = self.connection.tcp();
        let mut driver = locked.driver().ok_or(Errno::EAGAIN)?;
        driver.refresh();
        if let Some(result) = driver.send(source) {
            let count = result?;
            self.advance(count);
            return Ok(count == 0 || source.left() == 0);
        }
        loop {
            let is_first = self.count == 0;
            if !is_first && tcp.events() & (libc::POLLERR | libc::POLLHUP) != 0 {
                return Ok(true);
            }
            let flags = self.flags | MSG_DONTWAIT | if is_first { 0 } else { MSG_NOSIGNAL };
            let count = source.send_to(tcp, usize::MAX, flags)?;
            self.note(source, count);
            if source.left() == 0 {
                return Ok(true);
            }
        }
    }

    #[inline]
    fn receive_locked(
        &mut self,
        locked: &mut Locked<'_>,
        buffers: &mut Buffers<'_>,
    ) -> Result<bool> {
        let (tcp, reports_unread) = (self.connection.tcp(), locked.reports_unread());
        let is_shut = locked.session().is_some_and(|session| session.is_read_shut());
        let mut driver = locked.driver().ok_or(Errno::EAGAIN)?;
        driver.refresh();
        loop {
            let count = match driver.receive(buffers, self.flags) {
                Some(result) => {
                    let count = result?;
                    self.advance(count);
                    buffers.finish_message(reports_unread.then(|| driver.unread() as c_int));
                    count
                }
                None if self.count > 0
                    && tcp.events() & libc::POLLERR != 0
                    && tcp.unread() == 0 =>
                {
                    0
                }
                None => match buffers.receive_from(tcp, self.flags | MSG_DONTWAIT) {
                    Err(Errno::EAGAIN) if is_shut => 0,
                    result => {
                        let count = result?;
                        self.note(buffers, count);
                        // This may have been the last byte before the move.
                        driver.refresh();
                        count
                    }
                },
            };
            if count == 0 || !self.wants_more(buffers) {
                return Ok(true);
            }
        }
    }
}
