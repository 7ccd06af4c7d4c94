//! What each descriptor is to us. Reading takes no lock and makes no system call.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use libc::epoll_event;
use zerocopy::FromZeros;

use crate::os;
use crate::os::memory::Mapped;
use abi::{Errno, Result};

/// Declares [`Role`] with its packing into one word. Each variant may hold one number.
macro_rules! roles {
    ($($(#[$about:meta])* $tag:literal $name:ident $(($value:ident))?,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Role {
            /// The kernel's alone.
            Plain,
            $($(#[$about])* $name $((roles!(@number $value)))?,)*
        }

        impl Role {
            fn pack(self) -> u64 {
                match self {
                    Self::Plain => 0,
                    $(Self::$name $(($value))? => $tag $(| u64::from($value as u32) << 32)?,)*
                }
            }

            #[inline]
            fn unpack(word: u64) -> Self {
                match word as u32 {
                    $($tag => Self::$name $(({ let $value = (word >> 32) as c_int; $value }))?,)*
                    _ => Self::Plain,
                }
            }
        }
    };
    (@number $value:ident) => { c_int };
}

roles! {
    /// A TCP socket that may yet listen or connect over RDMA. `close` leaves this mark behind.
    1 Fresh,
    /// Ours or librdmacm's, and none of the program's business.
    2 Hidden,
    /// An RDMA connection, of which this descriptor is the anchor.
    3 Direct(rsocket),
    /// A TCP socket that waits while this rsocket tries to connect in its place.
    4 Connecting(rsocket),
    /// A TCP socket whose connect failed unseen.
    5 Failed(errno),
    /// An anchor inherited across `fork`.
    6 Inherited,
    /// A listener that this process has not yet waited on.
    7 Listening(mailbox),
    /// One that it has. The gate is readable while an RDMA client waits.
    8 Serving(gate),
    /// An epoll set whose RDMA members are in a repoll set, the annex.
    9 Set(annex),
    /// Either kind of set, inherited across `fork` and not yet waited on.
    10 InheritedSet,
    /// The TCP connection on which a client awaits the `RDMAV_FORK_SAFE` handshake.
    11 Invited,
    /// Its other end.
    12 Inviting,
    /// An epoll set with no annex, which has held a listener or is shared with the parent.
    13 ListenerSet,
}

impl Role {
    /// Whether there is anything to do when it is duplicated or closed.
    #[inline]
    pub fn is_tracked(self) -> bool {
        !matches!(self, Self::Plain | Self::Fresh | Self::Hidden)
    }
}

#[derive(FromZeros)]
pub struct Slot {
    role: AtomicU64,
    /// For an rsocket, the program's receives that are under way on it. For an annex, its members.
    pub users: AtomicU32,
    /// For an annex: whether the next wait asks the kernel before it.
    pub kernel_goes_first: AtomicBool,
    /// For a fresh socket, the count of [`FORKS`] when it was made.
    pub forks: AtomicU32,
    /// For an inherited anchor, the user that runs its owner's broker.
    pub brokers_user: AtomicU32,
    /// One more than the epoll set that a socket joined before it connected, and with what.
    early_set: AtomicI32,
    early_events: AtomicU32,
    early_data: AtomicU64,
}

impl Slot {
    pub fn early_watch(&self) -> Option<(c_int, epoll_event)> {
        let (events, u64) = (self.early_events.load(Relaxed), self.early_data.load(Relaxed));
        let set = self.early_set.load(SeqCst) - 1;
        (set >= 0).then_some((set, epoll_event { events, u64 }))
    }

    pub fn set_early_watch(&self, watch: Option<(c_int, epoll_event)>) {
        let (set, event) = watch.unwrap_or((-1, os::events::NO_EVENT));
        self.early_events.store(event.events, Relaxed);
        self.early_data.store(event.u64, Relaxed);
        self.early_set.store(set + 1, SeqCst);
    }
}

const PAGE: usize = 4096;
/// Sockets with higher numbers stay on TCP.
pub const LIMIT: usize = PAGE * PAGE;

static PAGES: [Mapped<[Slot; PAGE]>; PAGE] = [const { Mapped::new() }; PAGE];
/// One more than the highest descriptor that has had a role.
static END: AtomicI32 = AtomicI32::new(0);
/// How often this process and those that it came from have forked.
pub static FORKS: AtomicU32 = AtomicU32::new(0);
/// The process that the table describes, once it has started to use RDMA.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn slot(fd: c_int) -> Option<&'static Slot> {
    PAGES.get(fd as usize / PAGE)?.get()?.get(fd as usize % PAGE)
}

#[inline]
pub fn get(fd: c_int) -> Role {
    slot(fd).map_or(Role::Plain, |slot| Role::unpack(slot.role.load(SeqCst)))
}

pub fn set(fd: c_int, role: Role) -> Result<()> {
    let page = PAGES.get(fd as usize / PAGE).ok_or(Errno::EMFILE)?;
    let page = os::quietly(|| page.get_or_map(libc::MAP_PRIVATE)).ok_or(Errno::ENOMEM)?;
    END.fetch_max(fd + 1, SeqCst);
    page.get(fd as usize % PAGE).ok_or(Errno::EMFILE)?.role.store(role.pack(), SeqCst);
    Ok(())
}

/// Like [`set`], where the descriptor has had a role before or `role` is plain.
pub fn change(fd: c_int, role: Role) {
    if let Some(slot) = slot(fd) {
        slot.role.store(role.pack(), SeqCst);
    }
}

pub fn end() -> c_int {
    END.load(SeqCst)
}

pub fn all() -> impl Iterator<Item = (c_int, Role)> {
    (0..end()).map(|fd| (fd, get(fd))).filter(|&(_, role)| role != Role::Plain)
}

/// Whether this process, or one that it was forked from, has used RDMA.
#[inline]
pub fn in_use() -> bool {
    OWNER.load(Relaxed) != 0
}

pub fn owner() -> u32 {
    OWNER.load(Relaxed)
}

pub fn take_ownership() {
    OWNER.store(std::process::id(), SeqCst);
}

/// False in a child of `vfork`, which sees its parent's table and must not change it.
pub fn is_owner() -> bool {
    let is_owner = [0, std::process::id()].contains(&OWNER.load(SeqCst));
    MAY_BE_BORROWED.set(!is_owner);
    is_owner
}

/// Whose code a thread is running.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Program,
    /// Ours or librdmacm's, with signals blocked: every call passes straight through.
    Library,
    /// librdmacm's, in a call that a handler of the program's may interrupt.
    Rsocket,
    /// Other fork handlers, while ours hold the lock.
    Fork,
}

thread_local! {
    pub static CALLER: Cell<Caller> = const { Cell::new(Caller::Program) };
    /// A child of `vfork` has used this thread's memory, and may be the one that runs now.
    static MAY_BE_BORROWED: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn caller() -> Caller {
    if in_use() { CALLER.get() } else { Caller::Program }
}

/// Whether a call may be the program's.
#[inline]
pub fn is_program() -> bool {
    matches!(caller(), Caller::Program | Caller::Rsocket)
}

/// The role that this thread's call must honour.
#[inline]
pub fn role(fd: c_int) -> Role {
    match get(fd) {
        Role::Plain => Role::Plain,
        _ if !is_program() => Role::Plain,
        role if role.is_tracked() && MAY_BE_BORROWED.get() && !is_owner() => Role::Inherited,
        role => role,
    }
}
