//! A TCP listener, with an RDMA listener on the same port.
//!
//! Only one process can hold the RDMA port. It gives the port up when another asks, unless it
//! serves the listener itself. A client that it leaves waiting is relayed into a mailbox, from
//! which any process that shares the listener can accept it.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use libc::{EPOLL_CTL_ADD, EPOLLET, EPOLLIN, EPOLLONESHOT};

use crate::anchor::Label;
use crate::connection::Ends;
use crate::descriptors::{Own, hide};
use crate::keeper::{Keeper, Topic};
use crate::os::socket::{self, Kernel, Rdma};
use crate::os::{self, events, quietly};
use crate::sets::{Holders, Place};
use crate::slots::{self, Role};
use crate::startup::{self, Reason, Verdict};
use crate::state::{self, State};
use crate::{options, rendezvous, restrictions};
use abi::rsocket::SOL_RDMA;
use abi::{Errno, Result};
use proto::address::Address;
use proto::handover::LEAVE_PORT;
use sys::heap;
use sys::log::info;

/// How long a client waits for the port's holder before other processes may have it.
const NEGLECT: Duration = Duration::from_millis(250);
/// How long the handing on of a port waits for the handshakes that are under way.
const CONFIRMATION: Duration = Duration::from_secs(1);
/// The pause between tries for a port that is taken doubles, from this to one of the next two.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_FOR_RELATIVE: Duration = Duration::from_secs(1);
/// Each of these tries is a warning in the log.
const PAUSE_FOR_STRANGER: Duration = Duration::from_secs(30);

pub struct Listener {
    pub holders: Holders,
    name: Address,
    backlog: c_int,
    /// Shared by all forks. Clients go from the first to the second, and pleas for the port back.
    /// The port's holder has a lock on the second.
    pub mailbox: [c_int; 2],
    /// The process's count of forks when it was made.
    forks: u64,
    pub port: Option<c_int>,
    /// The client that is next, and since when.
    next: Option<(c_int, Ends, Instant)>,
    /// Made when this process begins to serve.
    doors: Option<Doors>,
    retry: Option<(Instant, Duration)>,
}

struct Doors {
    /// Readable while there is a `next`.
    bell: Own,
    /// An epoll set of the bell and the mailbox.
    gate: Own,
    /// The process's count of forks when they opened, until its first `accept`. A master may
    /// put the listener in an epoll set, and then leave the waiting to its children.
    unused_since: Option<u64>,
}

/// What a process sends to the port's holder.
#[derive(Clone, Copy)]
pub enum Plea {
    /// The listener is going to a process that cannot serve RDMA, or has been restricted.
    Release,
    /// The sender waits for clients.
    Transfer,
}

pub fn ask_for_port(mailbox: c_int, plea: Plea) {
    let _ = Kernel(mailbox).send(&[plea as u8]);
}

/// Listens on RDMA too, where `in_kernel` listens on TCP.
pub fn listen(fd: c_int, backlog: c_int, in_kernel: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_idle = options::tcp_state(fd) == Some(options::UNCONNECTED);
    if !is_idle || !quietly(|| Kernel(fd).name()).is_ok_and(|name| name.port() != 0) {
        return in_kernel().map(|()| listen_on_rdma(fd, backlog));
    }
    // RDMA first, for the client that is started as soon as the TCP port is seen open.
    listen_on_rdma(fd, backlog);
    in_kernel().inspect_err(|_| {
        if slots::role(fd).is_tracked() {
            state::with(|state| state.close_listener(fd));
        }
    })
}

fn listen_on_rdma(fd: c_int, backlog: c_int) {
    let Ok(name) = quietly(|| Kernel(fd).name()) else { return };
    if options::tcp_state(fd).is_none() || !slots::is_owner() {
        return;
    }
    quietly(|| restrictions::share_within_port(fd));
    let verdict = startup::permit(&name).and_then(|()| match slots::get(fd) {
        _ if rendezvous::is_wanted() => Err(Reason::Because("RDMAV_FORK_SAFE is set")),
        Role::Listening(_) | Role::Serving(_) => state::with(|state| {
            let listener = state.listener_of(fd).ok_or(Errno::EBADF)?;
            listener.backlog = backlog;
            Ok(listener.port.map_or(Ok(()), |port| Rdma(port).listen(backlog))?)
        }),
        _ => state::with(|state| state.add_listener(fd, name, backlog)),
    });
    if let Err(reason) = verdict {
        info!("listener on {name} serves TCP only: {reason}");
    }
}

/// Takes the next client of either kind. `flags` are those of `accept4`.
pub fn accept(fd: c_int, flags: c_int) -> Result<(c_int, Address)> {
    if flags & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) != 0 {
        return Err(Errno::EINVAL);
    }
    if os::is_nonblocking(fd) {
        return state::with(|state| state.accept(fd, flags, || Kernel(fd).accept(flags)));
    }
    // With nobody to wake us, only the kernel can wait.
    if state::with(|state| state.serve(fd).and(state.keeper().ok())).is_none() {
        return Kernel(fd).accept(flags);
    }
    // A client that another process took between the poll and the accept would leave us stuck.
    let from_kernel = || {
        os::exclusively(fd, || match Kernel(fd).poll(libc::POLLIN, 0) {
            0 => Err(Errno::EAGAIN),
            _ => Kernel(fd).accept(flags),
        })
    };
    state::wait_for(options::deadline(fd, libc::SO_RCVTIMEO), || {
        state::with(|state| {
            let result = state.accept(fd, flags, from_kernel);
            if matches!(result, Err(Errno::EAGAIN)) {
                let keeper = state.keeper()?;
                for fd in [fd].into_iter().chain(state.serve(fd)) {
                    keeper.watch(fd, EPOLLIN | EPOLLONESHOT, Topic::Waiter, 0)?;
                }
            }
            result
        })
    })
}

impl Listener {
    pub fn key(&self) -> c_int {
        self.mailbox[1]
    }

    /// In a forked child, where the descriptors of these have been closed.
    pub fn forget_parent(&mut self) {
        std::mem::forget(self.doors.take());
        (self.port, self.next, self.retry) = (None, None, None);
        self.holders.assign(Role::Listening(self.key()));
    }

    fn take_port(&mut self, keeper: Keeper) -> Result<()> {
        let port = options::rsocket_like(*self.holders.fds.first().ok_or(Errno::EBADF)?)?;
        Rdma(port)
            .bind(&self.name)
            .and_then(|()| Rdma(port).listen(self.backlog))
            .and_then(|()| keeper.watch(port, EPOLLIN | EPOLLET, Topic::Listener, self.key()))
            .and_then(|()| keeper.watch(self.mailbox[0], EPOLLIN, Topic::Listener, self.key()))
            .inspect_err(|_| Rdma(port).close())?;
        info!("listener on {} serves RDMA and TCP", self.name);
        self.port = Some(port);
        Ok(())
    }

    /// Takes the port, or arranges to try again if another process has it.
    fn seek_port(&mut self, keeper: Keeper) -> Result<()> {
        let pause = self.retry.take().map(|(_, pause)| pause * 2);
        let mut longest = PAUSE_FOR_RELATIVE;
        if os::try_lock(self.key()) {
            match self.take_port(keeper).inspect_err(|_| os::unlock(self.key())) {
                Err(Errno::EADDRINUSE) => longest = PAUSE_FOR_STRANGER,
                result => return result,
            }
        }
        if pause.is_none() {
            info!("listener on {} waits for its RDMA port, which is taken", self.name);
            keeper.wake();
        }
        let pause = pause.unwrap_or(FIRST_PAUSE).min(longest);
        self.retry = Some((Instant::now() + pause, pause));
        ask_for_port(self.key(), Plea::Transfer);
        Ok(())
    }

    fn want_port(&mut self, keeper: Verdict<Keeper>) {
        if self.port.is_none()
            && let Err(reason) =
                self.check().and(keeper).and_then(|keeper| Ok(self.seek_port(keeper)?))
        {
            self.serve_tcp_only(None, reason);
            ask_for_port(self.key(), Plea::Transfer);
        }
    }

    fn check(&self) -> Verdict {
        self.holders.fds.first().map_or(Ok(()), |&fd| restrictions::check(fd))
    }

    pub fn serve_tcp_only(&mut self, keeper: Option<Keeper>, reason: Reason) {
        info!("listener on {} serves TCP only: {reason}", self.name);
        self.drop_port(keeper);
    }

    /// Fills `next` if a client waits.
    fn fetch(&mut self, keeper: Keeper) {
        let Some(port) = self.port.filter(|_| self.next.is_none()) else { return };
        match Rdma(port).accept(0) {
            Ok((rsocket, peer)) => {
                let local = Rdma(rsocket).name().unwrap_or(self.name);
                self.next = Some((rsocket, [local, peer], Instant::now()));
                // Another holder of the listener may have restricted it, without the preload.
                if let Err(reason) = self.check() {
                    return self.serve_tcp_only(Some(keeper), reason);
                }
                self.doors.as_ref().inspect(|doors| events::give(doors.bell.0, 1));
            }
            Err(Errno::EAGAIN) => {}
            Err(_) => {
                self.retry = Some((Instant::now() + NEGLECT, NEGLECT));
                keeper.wake();
            }
        }
    }

    fn take_next(&mut self) -> Option<c_int> {
        let (rsocket, ..) = self.next.take()?;
        self.doors.as_ref().inspect(|doors| _ = events::take(doors.bell.0));
        Some(rsocket)
    }

    fn open_doors(&self, forks: u64) -> Result<Doors> {
        let (bell, gate) = (hide(events::open_counter())?, hide(events::open_set())?);
        let doors = Doors { bell, gate, unused_since: Some(forks) };
        for fd in [doors.bell.0, self.key()] {
            events::control(Kernel(doors.gate.0), EPOLL_CTL_ADD, fd, events::event(EPOLLIN, 0))?;
        }
        events::give(doors.bell.0, self.next.is_some().into());
        Ok(doors)
    }

    /// Closes the RDMA listener, which resets the clients that still wait.
    pub fn drop_port(&mut self, keeper: Option<Keeper>) {
        self.retry = None;
        let next = self.take_next();
        let Some(port) = self.port.take() else { return };
        keeper.inspect(|keeper| keeper.ignore(self.mailbox[0]));
        Rdma(port).close();
        os::unlock(self.key());
        if let Some(next) = next {
            let _ = Rdma(next).set_option(libc::SOL_SOCKET, libc::SO_LINGER, &[1, 0]);
            Rdma(next).close();
        }
    }
}

impl State {
    pub fn listener_of(&mut self, fd: c_int) -> Option<&mut Listener> {
        self.listeners.iter_mut().find(|listener| listener.holders.fds.contains(&fd))
    }

    fn listener(&mut self, key: c_int) -> Option<&mut Listener> {
        self.listeners.iter_mut().find(|listener| listener.key() == key)
    }

    fn add_listener(&mut self, fd: c_int, name: Address, backlog: c_int) -> Verdict {
        let keeper = self.keeper_for(fd)?;
        self.listeners.try_reserve(1).map_err(Errno::from)?;
        let [first, second] = socket::pair()?.map(|end| hide(Ok(end)));
        let mailbox = [first?, second?];
        let mut listener = Listener {
            holders: Holders::of_fresh(fd)?,
            name,
            backlog,
            mailbox: mailbox.each_ref().map(|end| end.0),
            forks: self.forks,
            port: None,
            next: None,
            doors: None,
            retry: None,
        };
        slots::set(fd, Role::Plain)?;
        listener.seek_port(keeper)?;
        let _kept = mailbox.map(Own::keep);
        listener.holders.assign(Role::Listening(listener.key()));
        let is_watched = !listener.holders.watches.is_empty();
        heap::push(&mut self.listeners, listener)?;
        if is_watched {
            self.serve(fd);
        }
        Ok(())
    }

    /// This process waits for clients. Returns the gate, unless it can serve TCP only.
    pub fn serve(&mut self, fd: c_int) -> Option<c_int> {
        if let Role::Serving(gate) = slots::get(fd) {
            return Some(gate);
        }
        let keeper = self.keeper_for(fd);
        let forks = self.forks;
        let listener = self.listener_of(fd)?;
        let gate = listener.doors.insert(listener.open_doors(forks).ok()?).gate.0;
        listener.want_port(keeper);
        listener.holders.assign(Role::Serving(gate));
        let mut holders = std::mem::take(&mut listener.holders);
        let key = listener.key();
        self.place_watches(&mut holders, Place::Gate(gate));
        self.listener(key)?.holders = holders;
        Some(gate)
    }

    fn accept(
        &mut self,
        fd: c_int,
        flags: c_int,
        from_kernel: impl Fn() -> Result<(c_int, Address)>,
    ) -> Result<(c_int, Address)> {
        self.serve(fd);
        let doors = self.listener_of(fd).and_then(|listener| listener.doors.as_mut());
        if doors.and_then(|doors| doors.unused_since.take()).is_some_and(|it| it != self.forks) {
            let keeper = self.keeper_for(fd);
            self.listener_of(fd).ok_or(Errno::EBADF)?.want_port(keeper);
        }
        // Neither kind of client starves the other.
        self.prefers_tcp ^= true;
        for is_tcp in [self.prefers_tcp, !self.prefers_tcp] {
            match if is_tcp { from_kernel() } else { self.accept_rdma(fd, flags) } {
                Ok((accepted, peer)) => {
                    let kind = if is_tcp { "TCP: the client came over TCP" } else { "RDMA" };
                    info!("connection from {peer} uses {kind}");
                    return Ok((accepted, peer));
                }
                Err(Errno::EAGAIN) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Errno::EAGAIN)
    }

    fn accept_rdma(&mut self, fd: c_int, flags: c_int) -> Result<(c_int, Address)> {
        let (keeper, forks) = (self.keeper, self.forks);
        let listener = self.listener_of(fd).ok_or(Errno::EAGAIN)?;
        if listener.forks != forks
            && let Ok(anchor) = socket::receive_descriptor(listener.key()).map(Own)
            && let Some(label) = Label::of(anchor.0)
        {
            Kernel(anchor.0).set_nonblocking(flags & libc::SOCK_NONBLOCK != 0);
            os::fcntl(anchor.0, libc::F_SETFD, (flags & libc::SOCK_CLOEXEC != 0).into())?;
            return Ok((anchor.keep(), label.peer()));
        }
        let keeper = keeper.ok_or(Errno::EAGAIN)?;
        listener.fetch(keeper);
        let (rsocket, ends, _) = listener.next.ok_or(Errno::EAGAIN)?;
        let accepted = self.admit(rsocket, ends, flags)?;
        if let Some(listener) = self.listener_of(fd) {
            listener.take_next();
            listener.fetch(keeper);
            if listener.next.is_some() && listener.forks != forks {
                keeper.wake();
            }
        }
        Ok((accepted, ends[1]))
    }

    /// Relays the next client into the mailbox, if it has room. Says whether it did.
    fn post_next(&mut self, key: c_int, keeper: Keeper) -> Option<()> {
        let listener = self.listener(key)?;
        let ((rsocket, ends, _), mailbox) = (listener.next?, listener.mailbox[0]);
        listener.next = Some((rsocket, ends, Instant::now()));
        (Kernel(mailbox).poll(libc::POLLOUT, 0) & libc::POLLOUT != 0).then_some(())?;
        let anchor = Own(self.admit(rsocket, ends, libc::SOCK_CLOEXEC).ok()?);
        self.start_relay(rsocket);
        self.mark_shared(rsocket);
        let _ = socket::send_descriptor(mailbox, anchor.0);
        self.release(anchor.0);
        let listener = self.listener(key)?;
        listener.take_next();
        listener.fetch(keeper);
        Some(())
    }

    /// Leaves the port to other processes, and with it the clients that wait.
    pub fn yield_port(&mut self, key: c_int) {
        let Some(keeper) = self.keeper else { return };
        let port = self.listener(key).and_then(|listener| listener.port).map(Rdma);
        port.inspect(|port| _ = port.set_option(SOL_RDMA, LEAVE_PORT, &1));
        // A client is connected a moment before its confirmation gets here.
        let deadline = Some(Instant::now() + CONFIRMATION);
        loop {
            while self.post_next(key, keeper).is_some() {}
            let Some(listener) = self.listener(key).filter(|it| it.next.is_none()) else { break };
            port.inspect(|port| _ = port.poll(libc::POLLIN, events::milliseconds_until(deadline)));
            listener.fetch(keeper);
            if listener.next.is_none() {
                break;
            }
        }
        if let Some(listener) = self.listener(key) {
            listener.drop_port(Some(keeper));
        }
    }

    /// A client has come, or a plea for the port.
    pub fn tend_listener(&mut self, key: c_int) {
        let forks = self.forks;
        let (Some(keeper), Some(listener)) = (self.keeper, self.listener(key)) else { return };
        let (mut plea, mut yields, mut was_asked) = ([0], false, false);
        while listener.port.is_some() && Kernel(listener.mailbox[0]).receive(&mut plea, 0).is_ok() {
            was_asked = true;
            yields |= listener.doors.as_ref().is_none_or(|doors| {
                plea == [Plea::Transfer as u8] && doors.unused_since.is_some_and(|it| it != forks)
            });
        }
        if was_asked && let Err(reason) = listener.check() {
            return listener.serve_tcp_only(Some(keeper), reason);
        }
        // A client behind the next is still an edge for the program's sets.
        if let (Some(_), Some(doors)) = (listener.next, &listener.doors) {
            events::give(doors.bell.0, 0);
        }
        listener.fetch(keeper);
        if yields {
            info!("listener on {} leaves its RDMA port to another process", listener.name);
            self.yield_port(key);
        }
    }

    /// Returns the next deadline.
    pub fn expire_listeners(&mut self, now: Instant) -> Option<Instant> {
        let (keeper, forks) = (self.keeper?, self.forks);
        let neglect = |listener: &Listener| {
            listener.next.filter(|_| listener.forks != forks).map(|(.., since)| since + NEGLECT)
        };
        for index in 0..self.listeners.len() {
            let listener = self.listeners.get_mut(index)?;
            if listener.retry.is_some_and(|(due, _)| due <= now) {
                if listener.port.is_some() {
                    listener.retry = None;
                    listener.fetch(keeper);
                } else {
                    listener.want_port(Ok(keeper));
                }
            }
            if neglect(listener).is_some_and(|due| due <= now) {
                let key = listener.key();
                while self.post_next(key, keeper).is_some() {}
            }
        }
        let deadlines = self.listeners.iter().flat_map(|it| [it.retry.map(|it| it.0), neglect(it)]);
        deadlines.flatten().min()
    }

    /// Ends the RDMA side, because the program closes the listener or shuts it down.
    pub fn close_listener(&mut self, fd: c_int) {
        let forks = self.forks;
        let Some(listener) = self.listener_of(fd) else { return };
        let key = listener.key();
        if listener.forks != forks {
            self.yield_port(key);
        }
        let Some(index) = self.listeners.iter().position(|it| it.key() == key) else { return };
        let mut listener = self.listeners.swap_remove(index);
        listener.drop_port(self.keeper);
        listener.holders.assign(Role::Plain);
        drop(listener.mailbox.map(Own));
        state::CHANGED.notify();
    }
}
