//! What the two ends say: a hello in the connection manager's private data, 32-bit messages on the
//! link, and two kinds of frame on TCP.

#![expect(deprecated, reason = "both ends need one hash, and std's default may change")]

use std::hash::{Hasher, SipHasher};
use std::net::{IpAddr, SocketAddr};

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::stream::wire::Extent;

/// The last byte is the version.
const MAGIC: [u8; 8] = *b"rspmove\x01";
const FIRST_PORT: u16 = 1024;

pub const FRAME_SIZE: usize = size_of::<RawFrame>();
/// How many of a direction's latest bytes a digest covers.
pub const RECENT: usize = 32;
pub const MAX_DATA: u32 = 32 * 1024;
pub const MAX_PIGGYBACK: u32 = (1 << 15) - 1;

/// Both ends' nonces. Each frame starts with it, which tells a frame from the program's bytes.
pub type Tag = [u8; 16];

/// A connection's two addresses, the lower first. That end listens, and the other connects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuple([(IpAddr, u16); 2]);

impl Tuple {
    /// Also says whether `local` is the end that listens.
    pub fn new(local: SocketAddr, peer: SocketAddr) -> (Self, bool) {
        let [local, peer] = [local, peer].map(|it| (it.ip().to_canonical(), it.port()));
        (Self([local.min(peer), local.max(peer)]), local < peer)
    }

    fn hash(&self) -> u64 {
        let mut hasher = SipHasher::new();
        for (ip, port) in self.0 {
            let ip = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            hasher.write(&ip.octets());
            hasher.write(&port.to_be_bytes());
        }
        hasher.finish()
    }

    /// Where the ends meet, in `RDMA_PS_IB`.
    pub fn port(&self) -> u16 {
        FIRST_PORT + (self.hash() % u64::from(u16::MAX - FIRST_PORT)) as u16
    }

    pub fn hello(&self, nonce: [u8; 8]) -> [u8; size_of::<RawHello>()] {
        zerocopy::transmute!(RawHello { magic: MAGIC, tuple: self.hash().into(), nonce })
    }

    /// The nonce of a hello that is meant for this connection.
    pub fn nonce_of(&self, private_data: &[u8]) -> Option<[u8; 8]> {
        let (hello, _) = RawHello::read_from_prefix(private_data).ok()?;
        (hello.magic == MAGIC && hello.tuple.get() == self.hash()).then_some(hello.nonce)
    }
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct RawHello {
    magic: [u8; 8],
    tuple: U64,
    nonce: [u8; 8],
}

pub fn tag(leader: [u8; 8], follower: [u8; 8]) -> Tag {
    zerocopy::transmute!([leader, follower])
}

/// It goes to a peer that has proved nothing yet, so it is too short to give the bytes away.
pub fn digest(tag: Tag, recent: &[u8; RECENT]) -> u32 {
    let [first, second]: [U64; 2] = zerocopy::transmute!(tag);
    let mut hasher = SipHasher::new_with_keys(first.get(), second.get());
    hasher.write(recent);
    hasher.finish() as u32 & DIGEST_MASK
}

/// The immediate data of a write on the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    /// So many more bytes are in the ring, and the sender's program has consumed so many more.
    Data {
        length: u32,
        consumed: u32,
    },
    Consumed(u32),
    /// The low bits of the offset at which the sender's TCP bytes end.
    Frozen(u32),
    /// The follower's digest of what it last sent on TCP.
    Sent(Option<u32>),
    /// The follower has read all of TCP, and will take a marker. With its digest of that.
    Drained(Option<u32>),
    Abort,
}

const CONTROL: u32 = 1 << 31;
const KIND_SHIFT: u32 = 28;
pub const OFFSET_MASK: u32 = (1 << KIND_SHIFT) - 1;
const HAS_DIGEST: u32 = 1 << 24;
const DIGEST_MASK: u32 = HAS_DIGEST - 1;

impl Message {
    #[inline]
    pub fn encode(self) -> u32 {
        let digest = |digest: Option<u32>| digest.map_or(0, |it| it & DIGEST_MASK | HAS_DIGEST);
        let (kind, value) = match self {
            Self::Data { length, consumed } => return consumed << 16 | length,
            Self::Consumed(count) => (0, count),
            Self::Frozen(offset) => (1, offset),
            Self::Sent(it) => (2, digest(it)),
            Self::Drained(it) => (3, digest(it)),
            Self::Abort => (4, 0),
        };
        CONTROL | kind << KIND_SHIFT | value & OFFSET_MASK
    }

    #[inline]
    pub fn decode(word: u32) -> Option<Self> {
        if word & CONTROL == 0 {
            return Some(Self::Data { length: word & 0xffff, consumed: word >> 16 });
        }
        let value = word & OFFSET_MASK;
        let digest = (value & HAS_DIGEST != 0).then_some(value & DIGEST_MASK);
        Some(match (word & !CONTROL) >> KIND_SHIFT {
            0 => Self::Consumed(value),
            1 => Self::Frozen(value),
            2 => Self::Sent(digest),
            3 => Self::Drained(digest),
            4 => Self::Abort,
            _ => return None,
        })
    }
}

/// When the sender of a record wants the peer's. Data that reaches a closed socket resets it, and
/// that discards what its kernel has yet to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// The sender waits for it.
    Now,
    /// At once if the record is fresh, and otherwise when that can do no harm.
    WhenSafe,
    /// At once if the record is fresh, and otherwise never: nobody holds the socket any more.
    IfFresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// The sender's TCP bytes end here. Only a holder of the connection can write it, or read the
    /// ring's key in it. `qps` are the sender's and the receiver's, so no third end can be between.
    Marker { qps: [u32; 2], ring: (u64, u32) },
    /// The sender's program has consumed the link's bytes up to `consumed`. Its own follow on TCP,
    /// from `start` on.
    Record { consumed: u64, start: u64, answer: Answer },
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct RawFrame {
    tag: Tag,
    kind: U32,
    key: U32,
    qps: [U32; 2],
    first: U64,
    second: U64,
}

/// What the front of the TCP stream is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parsed {
    Frame(Frame),
    /// Nothing, or what may be the start of a frame.
    Incomplete,
    Other,
}

impl Frame {
    pub fn marker(qps: [u32; 2], ring: Extent) -> Self {
        Self::Marker { qps, ring: (ring.address, ring.key) }
    }

    pub fn encode(self, tag: Tag) -> [u8; FRAME_SIZE] {
        let mut raw = RawFrame { tag, ..FromZeros::new_zeroed() };
        match self {
            Self::Marker { qps, ring: (address, key) } => {
                raw.qps = qps.map(U32::new);
                raw.first = address.into();
                raw.key = key.into();
            }
            Self::Record { consumed, start, answer } => {
                raw.kind = (1 + answer as u32).into();
                raw.first = consumed.into();
                raw.second = start.into();
            }
        }
        zerocopy::transmute!(raw)
    }

    pub fn parse(bytes: &[u8], tag: Tag) -> Parsed {
        if bytes.iter().zip(tag).any(|(&byte, expected)| byte != expected) {
            return Parsed::Other;
        }
        let Ok((raw, _)) = RawFrame::read_from_prefix(bytes) else { return Parsed::Incomplete };
        let record =
            |answer| Self::Record { consumed: raw.first.get(), start: raw.second.get(), answer };
        Parsed::Frame(match raw.kind.get() {
            0 => {
                Self::Marker { qps: raw.qps.map(U32::get), ring: (raw.first.get(), raw.key.get()) }
            }
            1 => record(Answer::Now),
            2 => record(Answer::WhenSafe),
            3 => record(Answer::IfFresh),
            _ => return Parsed::Other,
        })
    }
}
