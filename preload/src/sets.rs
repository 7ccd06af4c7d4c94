//! Epoll. The program's set is always the kernel's own.
//!
//! Its RDMA connections go into a repoll set, the annex, which is one member of it. A wait that
//! reports the annex has that event replaced by the annex's own.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLIN, epoll_event};

use crate::os::events::{self, NO_EVENT};
use abi::{Errno, Result};

use crate::os::socket::{Kernel, Rdma};
use crate::slots::{self, Role};
use crate::state::{self, State};
use crate::{descriptors, rendezvous, sharing};
use sys::heap;

pub struct Set {
    pub annex: c_int,
    pub fds: Vec<c_int>,
}

/// The program's descriptors for one socket, and the sets that it has put them in.
#[derive(Default)]
pub struct Holders {
    pub fds: Vec<c_int>,
    pub watches: Vec<Watch>,
}

#[derive(Clone, Copy)]
pub struct Watch {
    set: c_int,
    fd: c_int,
    event: epoll_event,
}

/// Where a socket's watches go when it changes its role.
#[derive(Clone, Copy)]
pub enum Place {
    Kernel,
    /// Each with this rsocket.
    Annex(c_int),
    /// Out of the annexes.
    Nowhere(c_int),
    /// Beside a listener, with its gate.
    Gate(c_int),
}

impl Holders {
    pub fn of_fresh(fd: c_int) -> Result<Self> {
        let fds = descriptors::duplicates_of(fd)?;
        let early = |&fd: &c_int| {
            let (set, event) = slots::slot(fd)?.early_watch()?;
            // The set may have been closed since.
            let is_member = events::control(Kernel(set), EPOLL_CTL_MOD, fd, event).is_ok();
            is_member.then_some(Watch { set, fd, event })
        };
        Ok(Self { watches: heap::collect(fds.iter().filter_map(early))?, fds })
    }

    pub fn assign(&self, role: Role) {
        self.fds.iter().for_each(|&fd| slots::change(fd, role));
    }

    /// Takes the socket out of the kernel's sets, where it would show as hung up.
    pub fn suspend_watches(&self) {
        for watch in &self.watches {
            let _ = events::control(Kernel(watch.set), EPOLL_CTL_DEL, watch.fd, NO_EVENT);
        }
    }

    /// Applies `operation` to the list, if `apply` succeeds.
    fn record(
        &mut self,
        operation: c_int,
        watch: Watch,
        is_same_set: impl Fn(c_int) -> bool,
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let known = self.watches.iter().position(|it| it.fd == watch.fd && is_same_set(it.set));
        match (operation, known) {
            (EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST),
            (EPOLL_CTL_MOD | EPOLL_CTL_DEL, None) => return Err(Errno::ENOENT),
            (EPOLL_CTL_ADD | EPOLL_CTL_MOD | EPOLL_CTL_DEL, _) => {}
            _ => return Err(Errno::EINVAL),
        }
        self.watches.try_reserve(1)?;
        apply()?;
        known.map(|index| self.watches.swap_remove(index));
        self.watches.extend((operation != EPOLL_CTL_DEL).then_some(watch));
        Ok(())
    }
}

/// The data under which an annex is a member: a mark, the process, and the annex. The mark makes
/// it no address and no small number.
fn token(process: u32, annex: c_int) -> u64 {
    MARK << 46 | u64::from(process) << 24 | annex as u64
}

const MARK: u64 = 0x2_9d6b;

/// The process and the annex.
#[inline]
pub fn parse_token(data: u64) -> Option<(u32, c_int)> {
    (data >> 46 == MARK).then_some(((data >> 24) as u32 & 0x3f_ffff, data as c_int & 0xff_ffff))
}

/// Keeps count of the members.
fn control_annex(annex: c_int, operation: c_int, rsocket: c_int, event: epoll_event) -> Result<()> {
    events::control(Rdma(annex), operation, rsocket, event)?;
    let members = &slots::slot(annex).ok_or(Errno::EBADF)?.users;
    match operation {
        EPOLL_CTL_ADD => _ = members.fetch_add(1, Relaxed),
        EPOLL_CTL_DEL => _ = members.fetch_sub(1, Relaxed),
        _ => {}
    }
    Ok(())
}

/// A gate is an epoll set, which the kernel will not watch exclusively.
fn for_gate(event: epoll_event) -> epoll_event {
    let kept = EPOLLIN | libc::EPOLLRDNORM | libc::EPOLLET | libc::EPOLLONESHOT;
    epoll_event { events: event.events & kept.cast_unsigned(), ..event }
}

/// `epoll_ctl`, where `fd` has a role.
pub fn control(set: c_int, operation: c_int, fd: c_int, event: epoll_event) -> Result<()> {
    let in_kernel = || events::control(Kernel(set), operation, fd, event);
    let watch = Watch { set, fd, event };
    match slots::role(fd) {
        Role::Inherited => sharing::hand_over(fd),
        Role::Inviting => _ = rendezvous::complete(fd),
        _ => {}
    }
    match slots::role(fd) {
        Role::Fresh | Role::Invited => in_kernel().map(|()| note_early(operation, watch)),
        Role::Direct(_) | Role::Connecting(_) | Role::Listening(_) | Role::Serving(_) => {
            state::with(|state| state.control(operation, watch))
        }
        _ => in_kernel(),
    }
}

/// A slot has room for one set. A socket that joins two before it connects stays on TCP.
fn note_early(operation: c_int, Watch { set, fd, event }: Watch) {
    let Some(slot) = slots::slot(fd) else { return };
    match slot.early_watch() {
        Some((other, _)) if other != set && slots::get(fd) == Role::Fresh => {
            slots::change(fd, Role::Plain);
        }
        _ => slot.set_early_watch((operation != EPOLL_CTL_DEL).then_some((set, event))),
    }
}

impl State {
    fn annex_of(&mut self, set: c_int) -> Result<c_int> {
        if let Role::Set(annex) = slots::get(set) {
            return Ok(annex);
        }
        self.sets.try_reserve(1)?;
        let (fds, annex) = (heap::collect([set])?, events::open_rdma_set()?);
        let member = events::event(EPOLLIN, token(std::process::id(), annex));
        events::control(Kernel(set), EPOLL_CTL_ADD, annex, member)
            .and_then(|()| slots::set(set, Role::Set(annex)))
            .inspect_err(|_| Rdma(annex).close())?;
        self.sets.push(Set { annex, fds });
        Ok(annex)
    }

    fn control(&mut self, operation: c_int, watch: Watch) -> Result<()> {
        let Watch { set, fd, event } = watch;
        let in_kernel = || events::control(Kernel(set), operation, fd, event);
        if matches!(slots::get(fd), Role::Listening(_) | Role::Serving(_)) {
            let gate = (operation != EPOLL_CTL_DEL || matches!(slots::get(fd), Role::Serving(_)))
                .then(|| self.serve(fd));
            in_kernel()?;
            if let Some(gate) = gate.flatten() {
                let _ = events::control(Kernel(set), operation, gate, for_gate(event));
            }
            // The mark tells a forked child to serve the listener when it waits on the set.
            if slots::get(set) == Role::Plain || slots::get(set) == Role::Fresh {
                let _ = slots::set(set, Role::ListenerSet);
            }
            let holders = &mut self.listener_of(fd).ok_or(Errno::EBADF)?.holders;
            let _ = holders.record(operation, watch, |other| other == set, || Ok(()));
            return Ok(());
        }
        self.answer_any_claims();
        let (Role::Direct(rsocket) | Role::Connecting(rsocket)) = slots::get(fd) else {
            return in_kernel();
        };
        let annex = self.annex_of(set)?;
        let is_same_set = |other| slots::get(other) == Role::Set(annex);
        if let Some(attempt) = self.attempts.get_mut(rsocket as u64) {
            return attempt.holders.record(operation, watch, is_same_set, || Ok(()));
        }
        let holders = &mut self.connections.get_mut(rsocket as u64).ok_or(Errno::EBADF)?.holders;
        // An annex knows a socket once, where the kernel knows each of its descriptors.
        if holders.watches.iter().any(|other| is_same_set(other.set) && other.fd != fd) {
            self.start_relay(rsocket);
            return in_kernel();
        }
        let in_annex = || control_annex(annex, operation, rsocket, event);
        holders.record(operation, watch, is_same_set, in_annex)
    }

    /// Says whether all of them could be placed.
    pub fn place_watches(&mut self, holders: &mut Holders, place: Place) -> bool {
        let mut place_one = |&Watch { set, fd, event }: &Watch| match place {
            Place::Kernel if !holders.fds.contains(&fd) => Ok(()),
            Place::Kernel => events::control(Kernel(set), EPOLL_CTL_ADD, fd, event),
            Place::Gate(gate) => events::control(Kernel(set), EPOLL_CTL_ADD, gate, for_gate(event)),
            Place::Annex(rsocket) => {
                control_annex(self.annex_of(set)?, EPOLL_CTL_ADD, rsocket, event)
            }
            Place::Nowhere(rsocket) => match slots::get(set) {
                Role::Set(annex) => control_annex(annex, EPOLL_CTL_DEL, rsocket, NO_EVENT),
                _ => Ok(()),
            },
        };
        holders.watches.iter().filter(|watch| place_one(watch).is_err()).count() == 0
    }

    /// One of a set's descriptors closes. Its watches pass to `heir`, if it has another.
    pub fn leave_set(&mut self, set: c_int, heir: Option<c_int>) {
        let update = |holders: &mut Holders| {
            holders.watches.retain(|watch| watch.set != set || heir.is_some());
            for watch in holders.watches.iter_mut().filter(|watch| watch.set == set) {
                watch.set = heir.unwrap_or(set);
            }
        };
        self.listeners.iter_mut().for_each(|listener| update(&mut listener.holders));
        for (_, role) in slots::all() {
            let holders = match role {
                Role::Direct(key) => self.connections.get_mut(key as u64).map(|it| &mut it.holders),
                Role::Connecting(key) => {
                    self.attempts.get_mut(key as u64).map(|it| &mut it.holders)
                }
                _ => None,
            };
            holders.map(update);
        }
        if let (Role::Set(annex), None) = (slots::get(set), heir) {
            self.sets.retain(|other| other.annex != annex);
            let _ = events::control(Kernel(set), EPOLL_CTL_DEL, annex, NO_EVENT);
            slots::slot(annex).inspect(|slot| slot.users.store(0, Relaxed));
            Rdma(annex).close();
        }
    }

    /// A forked child waits on a set that it inherited, and so serves the listeners in it.
    fn serve_set(&mut self, set: c_int) {
        for (fd, _) in slots::all().filter(|(_, role)| matches!(role, Role::Listening(_))) {
            let watches = self.listener_of(fd).map(|listener| &listener.holders.watches);
            if watches.is_some_and(|watches| watches.iter().any(|watch| watch.set == set)) {
                self.serve(fd);
            }
        }
        if slots::get(set) == Role::InheritedSet {
            slots::change(set, Role::ListenerSet);
        }
    }
}

/// Comes before each wait.
#[inline]
pub fn prepare(set: c_int) {
    if slots::role(set) == Role::InheritedSet {
        state::with(|state| state.serve_set(set));
    }
}
