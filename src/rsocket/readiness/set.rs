//! A repoll set: its members, and which of them are ready.
//!
//! Its descriptor is a kernel epoll set. That holds the members that are not rsockets, and a bell
//! that rings while an rsocket is ready. So the kernel can poll it, and nest it in another set.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::ptr;

use super::{ALWAYS, Watcher};
use crate::rsocket::registry::{self, Entry};
use crate::rsocket::socket::Socket;
use abi::{Errno, Result};
use os::heap::Shared;
use os::poll::{Epoll, EventFd};
use os::sync::Mutex;
use os::table::Table;

/// So many hot members at most, because a wait looks at each of them.
pub(super) const MAX_HOT: usize = 16;
/// The bell's data in the kernel's set: no pointer, descriptor or index that a program would use.
pub(super) const BELL_DATA: u64 = 0xD2B7_6F31_9C4E_A58B;

const EDGE: u32 = libc::EPOLLET as u32;
const ONE_SHOT: u32 = libc::EPOLLONESHOT as u32;
const EXCLUSIVE: u32 = libc::EPOLLEXCLUSIVE as u32;

pub struct Set(pub(super) Mutex<Members>);

struct Member {
    socket: Shared<Socket>,
    interest: u32,
    data: u64,
    events: u32,
    /// There was an edge since it was last reported.
    is_fresh: bool,
    /// Its one shot has been fired.
    is_spent: bool,
    is_queued: bool,
}

impl Member {
    fn report(&self) -> u32 {
        let is_quiet = self.is_spent || (self.interest & EDGE != 0 && !self.is_fresh);
        if is_quiet { 0 } else { self.events & (self.interest | ALWAYS) }
    }
}

pub(super) struct Members {
    /// None once the set is closed.
    pub kernel: Option<(Epoll, EventFd)>,
    /// False until the kernel's set has had more than the bell, and need not be asked.
    pub has_others: bool,
    pub close_on_exec: bool,
    by_key: Table<Member>,
    next_key: u64,
    count: usize,
    /// In the order of their turns. It also has keys that are no longer ready, or are gone.
    queue: VecDeque<u64>,
    pub ready: usize,
    pub hot: [Option<(u64, Shared<Socket>)>; MAX_HOT],
    pub is_ringing: bool,
    pub sleepers: usize,
    /// Rises with each wait that may sleep, and falls with each that may not.
    pub sleep_habit: u8,
    pub others_go_first: bool,
}

impl Set {
    /// `repoll_create`.
    pub fn open(flags: c_int) -> Result<RawFd> {
        if flags & !libc::EPOLL_CLOEXEC != 0 {
            return Err(Errno::EINVAL);
        }
        let (epoll, bell) = (Epoll::new()?, EventFd::new()?);
        let fd = epoll.0.raw();
        epoll.control(libc::EPOLL_CTL_ADD, bell.fd(), libc::EPOLLIN as u32, BELL_DATA)?;
        let members = Members {
            kernel: Some((epoll, bell)),
            has_others: false,
            close_on_exec: flags != 0,
            by_key: Table::default(),
            next_key: 0,
            count: 0,
            queue: VecDeque::new(),
            ready: 0,
            hot: Default::default(),
            is_ringing: false,
            sleepers: 0,
            sleep_habit: 0,
            others_go_first: false,
        };
        registry::insert(fd, Entry::Set(Shared::new(Self(Mutex::new(members)))?)).map(|()| fd)
    }

    /// The flag that `rfcntl` shows; see `State::close_on_exec`.
    pub fn close_on_exec(&self, change: Option<bool>) -> bool {
        let mut members = self.0.lock();
        members.close_on_exec = change.unwrap_or(members.close_on_exec);
        members.close_on_exec
    }

    /// `repoll_ctl`.
    pub fn control(
        set: &Shared<Self>,
        operation: c_int,
        fd: RawFd,
        interest: u32,
        data: u64,
    ) -> Result<()> {
        let Some(socket) = registry::find_socket(fd) else {
            registry::refuse_inherited(fd)?;
            let mut members = set.0.lock();
            members
                .kernel
                .as_ref()
                .ok_or(Errno::EBADF)?
                .0
                .control(operation, fd, interest, data)?;
            members.has_others = true;
            return Ok(());
        };
        let mut locked = socket.lock();
        locked.ensure_open()?;
        locked.publish();
        let key = locked.sets().find(|&(holder, _)| ptr::eq(holder, &**set)).map(|(_, key)| key);
        match (operation, key) {
            (libc::EPOLL_CTL_ADD, None) => {
                locked.watchers.try_reserve(1)?;
                let events = locked.published;
                let member = Member {
                    socket: socket.clone(),
                    interest,
                    data,
                    events,
                    is_fresh: true,
                    is_spent: false,
                    is_queued: false,
                };
                let key = set.0.lock().add(member)?;
                locked.watchers.push(Watcher::Set { set: set.clone(), key });
                if locked.is_hot() {
                    set.set_hot(key, true);
                }
            }
            (libc::EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST),
            (libc::EPOLL_CTL_MOD, Some(key)) if (interest | set.interest(key)) & EXCLUSIVE != 0 => {
                return Err(Errno::EINVAL);
            }
            (libc::EPOLL_CTL_MOD, Some(key)) => set.change(key, |member| {
                (member.interest, member.data, member.is_fresh, member.is_spent) =
                    (interest, data, true, false);
            }),
            (libc::EPOLL_CTL_DEL, Some(key)) => {
                set.remove(key);
                locked.watchers.retain(|watcher| !set.is(watcher));
            }
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, None) => return Err(Errno::ENOENT),
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn interest(&self, key: u64) -> u32 {
        self.0.lock().by_key.get(key).map_or(0, |member| member.interest)
    }

    fn is(&self, watcher: &Watcher) -> bool {
        matches!(watcher, Watcher::Set { set, .. } if ptr::eq(&**set, self))
    }

    pub fn close(&self) {
        let mut members = self.0.lock();
        members.ring(true);
        (members.kernel, members.hot, members.ready) = (None, Default::default(), 0);
        let all = std::mem::take(&mut members.by_key);
        drop(members);
        for member in all.values() {
            member.socket.lock().watchers.retain(|watcher| !self.is(watcher));
        }
    }

    /// Closes a set whose descriptor is already another's.
    pub(in crate::rsocket) fn abandon(&self) {
        self.0.lock().kernel.take().map(|(epoll, _)| epoll.0.into_raw());
        self.close();
    }

    pub(super) fn update(&self, key: u64, events: u32, edges: u32) {
        self.change(key, |member| {
            member.events = events;
            member.is_fresh |= edges & (member.interest | ALWAYS) != 0;
        });
    }

    fn change(&self, key: u64, change: impl FnOnce(&mut Member)) {
        let mut members = self.0.lock();
        members.change(key, change);
        members.ring_if_needed();
    }

    pub(super) fn remove(&self, key: u64) {
        let mut members = self.0.lock();
        members.change(key, |member| member.is_spent = true);
        members.count -= usize::from(members.by_key.remove(key).is_some());
        members.cool(key);
        members.ring_if_needed();
    }

    /// Whether the program waits in this set, so that a member can do without the reactor.
    pub(in crate::rsocket) fn can_attend(&self, key: u64) -> bool {
        let members = self.0.lock();
        members.is_waited_in()
            && members.hot.iter().any(|it| it.as_ref().is_none_or(|it| it.0 == key))
    }

    pub(in crate::rsocket) fn set_hot(&self, key: u64, is_hot: bool) {
        let mut members = self.0.lock();
        members.cool(key);
        let socket = members.by_key.get(key).filter(|_| is_hot).map(|member| member.socket.clone());
        if let Some((socket, free)) = socket.zip(members.hot.iter_mut().find(|it| it.is_none())) {
            *free = Some((key, socket));
        }
        // A sleeper must wake to add the member's channel to its wait.
        let ring = members.ready > 0 || (is_hot && members.sleepers > 0);
        members.ring(ring);
    }

    /// Puts right a bell that was left alone.
    pub(in crate::rsocket) fn settle(&self) {
        let mut members = self.0.lock();
        let ring = members.ready > 0 || (members.is_ringing && members.sleepers > 0);
        members.ring(ring);
    }
}

impl Members {
    fn add(&mut self, member: Member) -> Result<u64> {
        self.kernel.as_ref().ok_or(Errno::EBADF)?;
        if self.queue.len() > 2 * self.count {
            self.queue.retain(|&key| self.by_key.get(key).is_some());
        }
        // Room for every member to be queued, so that becoming ready cannot fail.
        self.queue.try_reserve(self.count + 1)?;
        let (key, events) = (self.next_key, member.events);
        self.by_key.insert(key, Member { events: 0, ..member })?;
        (self.next_key, self.count) = (key + 1, self.count + 1);
        self.change(key, |member| member.events = events);
        self.ring_if_needed();
        Ok(key)
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut Member)) {
        let Some(member) = self.by_key.get_mut(key) else { return };
        let was_ready = member.report() != 0;
        change(member);
        let is_ready = member.report() != 0;
        self.ready = self.ready + usize::from(is_ready) - usize::from(was_ready);
        if is_ready && !std::mem::replace(&mut member.is_queued, true) {
            self.queue.push_back(key);
        }
    }

    fn cool(&mut self, key: u64) {
        self.hot.iter_mut().for_each(|it| drop(it.take_if(|it| it.0 == key)));
    }

    /// Fills `events` from the ready members, each of which then goes to the back.
    pub fn collect(&mut self, events: &mut [libc::epoll_event]) -> usize {
        let mut filled = 0;
        for _ in 0..self.queue.len() {
            let Some(event) = events.get_mut(filled) else { break };
            let Some(key) = self.queue.pop_front() else { break };
            self.change(key, |member| {
                member.is_queued = false;
                if member.report() != 0 {
                    *event = libc::epoll_event { events: member.report(), u64: member.data };
                    filled += 1;
                    (member.is_fresh, member.is_spent) = (false, member.interest & ONE_SHOT != 0);
                }
            });
        }
        filled
    }

    fn is_waited_in(&self) -> bool {
        self.sleep_habit > 16
    }

    /// While a program that waits here is busy, the bell would cost two system calls for each
    /// event and nobody hears it. It is then left to the reactor's tick.
    pub fn ring_if_needed(&mut self) {
        if self.sleepers > 0 {
            // One that is ringing may be the only thing that will wake a sleeper.
            self.ring(self.ready > 0 || self.is_ringing);
        } else if !self.is_waited_in() || self.hot.iter().all(Option::is_none) {
            self.ring(self.ready > 0);
        }
    }

    pub fn ring(&mut self, ring: bool) {
        match &self.kernel {
            Some((_, bell)) if ring && !self.is_ringing => bell.set(),
            Some((_, bell)) if !ring && self.is_ringing => bell.clear(),
            _ => {}
        }
        self.is_ringing = ring;
    }
}
