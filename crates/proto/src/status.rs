//! The status table: shared memory in which a process describes its connections to `rdmacm ss`.
//!
//! A [`Header`] is followed by [`Record`]s. Neither side trusts what the other may have written.
//! A command may be newer than a running process, so fields and codes keep their places and meanings.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, KnownLayout};

/// The name of the memfd.
pub const NAME: &CStr = c"rdmacm-status";
pub const MAGIC: u64 = u64::from_le_bytes(*b"rdmacm\x00\x01");
/// The most that a table holds, in bytes.
pub const LIMIT: usize = 1 << 28;

/// Bytes, padded with zeroes.
#[derive(FromBytes)]
#[repr(transparent)]
pub struct Bytes<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Bytes<WORDS> {
    /// What does not fit is cut.
    pub fn store(&self, mut bytes: &[u8]) {
        for word in &self.0 {
            let mut padded = [0; 8];
            let _ = std::io::Read::read(&mut bytes, &mut padded);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
    }

    pub fn load(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes())
    }
}

#[derive(FromBytes, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    /// In its own namespace. A child that did not come through `fork` may hold its parent's table.
    pub pid: AtomicU32,
    /// The first level that the log leaves out, or 0 before the settings are read.
    pub log_cutoff: AtomicU8,
    /// Whether the table is the preload's.
    pub is_preload: AtomicU8,
    /// How many records have ever been in use.
    pub records: AtomicU32,
    /// How many connections found no room.
    pub unlisted: AtomicU32,
    pub connects: AtomicU64,
    /// From TCP to RDMA.
    pub moves: AtomicU64,
    pub version: Bytes<4>,
    _spare: [AtomicU64; 23],
    pub tallies: [Tally; 62],
}

/// A cause of failures, or a reason to be on TCP.
#[derive(FromBytes)]
#[repr(C)]
pub struct Tally {
    /// The process's own name for it, or 0 while it is free.
    pub key: AtomicU64,
    pub count: AtomicU64,
    /// That of a failure, or 0 for a reason.
    pub errno: AtomicU64,
    pub text: Bytes<13>,
}

/// A listener or a connection.
#[derive(FromBytes, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// The number that the log gives its id.
    pub serial: AtomicU64,
    /// These two are `sockaddr`s. The preload leaves them to the kernel.
    pub local: Bytes<6>,
    pub peer: Bytes<6>,
    pub device: Bytes<8>,
    /// The code of a [`State`], or 0 while it is free.
    pub state: AtomicU8,
    /// The code of a [`Kind`].
    pub kind: AtomicU8,
    pub port: AtomicU8,
    /// Its tally's place, from 1.
    pub reason: AtomicU8,
    pub qp: AtomicU32,
    pub peer_qp: AtomicU32,
    /// That of a preloaded socket.
    pub fd: AtomicU32,
    pub next_free: AtomicU32,
    /// The rest is for sockets. These four are 0 or 1.
    pub is_unaccepted: AtomicU8,
    pub is_peer_full: AtomicU8,
    /// This end connected, has sent, and has had nothing since.
    pub awaits_reply: AtomicU8,
    /// For the preload.
    pub is_on_rdma: AtomicU8,
    /// What the program has handed over, and been given.
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub unsent: AtomicU64,
    pub unread: AtomicU64,
    pub pinned: AtomicU64,
    /// When bytes last moved, in milliseconds of `CLOCK_MONOTONIC_COARSE`.
    pub active_at: AtomicU64,
    _spare: [AtomicU64; 2],
}

const _: () = assert!(size_of::<Header>() == 8192 && size_of::<Record>() == 256);

macro_rules! codes {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal, $text:literal;)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $name {
            $($(#[$doc])* $variant = $code,)+
        }

        impl $name {
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }
    };
}

codes! {
    Kind {
        Id = 0, "id";
        Socket = 1, "socket";
        Preloaded = 2, "preload";
    }
}

codes! {
    State {
        Listening = 1, "listening";
        /// An address or a route.
        Resolving = 2, "resolving";
        Resolved = 3, "resolved";
        Connecting = 4, "connecting";
        /// The program has the request, and has not answered it.
        Requested = 5, "requested";
        Accepting = 6, "accepting";
        /// The program has the reply, and has yet to call `rdma_establish`.
        Responded = 7, "responded";
        Established = 8, "established";
        Disconnecting = 9, "disconnecting";
        Disconnected = 10, "disconnected";
        Failed = 11, "failed";
        /// It lasts until the program has acknowledged its events.
        Destroyed = 12, "destroyed";
        Datagram = 13, "datagram";
        /// A TCP socket, whose state the kernel knows.
        Kernel = 14, "kernel";
        /// A TCP socket that leads to a relay, whose rsocket has a record of its own.
        Relayed = 15, "relayed";
    }
}
