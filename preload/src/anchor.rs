//! The kernel socket that the program holds for an RDMA connection.
//!
//! It is an unconnected Unix socket, whose abstract name holds both addresses of the connection
//! and the name of its owner's broker. Whoever has it, after any `fork` or `exec`, can connect it
//! to that broker, and the owner then relays. Only a socket's own name is ever believed.

use std::ffi::c_int;
use std::net::IpAddr;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::os::socket::{self, Kernel};
use crate::os::{self, quietly};
use abi::{Errno, Result};
use proto::address::Address;

const PREFIX: &[u8] = b"\0rs:";

/// Tells one process's broker from another's.
pub type Broker = [u8; 6];

#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Label {
    broker: Broker,
    /// Makes the name unique while an earlier connection with the same addresses is still held.
    serial: u16,
    rsocket: [u8; 3],
    is_ipv6: u8,
    scope: u16,
    ends: [End; 2],
}

#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct End {
    ip: [u8; 16],
    port: u16,
}

impl Label {
    pub fn new(broker: Broker, serial: u16, rsocket: c_int, ends: [Address; 2]) -> Self {
        let ipv6 = ends.map(|end| end.as_ipv6());
        let scope = ipv6.iter().flatten().map(|end| end.sin6_scope_id).max();
        let ends = ends.map(|end| {
            let ip = match end.ip() {
                Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped().octets(),
                Some(IpAddr::V6(ip)) => ip.octets(),
                None => [0; 16],
            };
            End { ip, port: end.port() }
        });
        let [rsocket @ .., _] = rsocket.to_le_bytes();
        let (is_ipv6, scope) = (scope.is_some().into(), scope.unwrap_or(0) as u16);
        Self { broker, serial, rsocket, is_ipv6, scope, ends }
    }

    /// The label of `fd`, if it is an anchor.
    pub fn of(fd: c_int) -> Option<Self> {
        Self::parse(&quietly(|| Kernel(fd).name()).ok()?)
    }

    pub fn parse(name: &Address) -> Option<Self> {
        let digits = name.bytes().get(2..)?.strip_prefix(PREFIX)?;
        if name.family() != libc::AF_UNIX || digits.len() != 2 * size_of::<Self>() {
            return None;
        }
        let mut label = Self::new_zeroed();
        for (byte, pair) in label.as_mut_bytes().iter_mut().zip(digits.chunks(2)) {
            *byte = u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()?;
        }
        // Another spelling is another name, which anybody could bind.
        name_for(label.as_bytes()).is_ok_and(|exact| exact.bytes() == name.bytes()).then_some(label)
    }

    pub fn broker(&self) -> Broker {
        self.broker
    }

    pub fn rsocket(&self) -> c_int {
        let [low, middle, high] = self.rsocket;
        c_int::from_le_bytes([low, middle, high, 0])
    }

    /// Differs between the connections of a family of processes, or nearly.
    pub fn tag(&self) -> u16 {
        self.serial ^ u16::from_ne_bytes([self.broker[0], self.broker[1]])
    }

    pub fn local(&self) -> Address {
        self.address(self.ends[0])
    }

    pub fn peer(&self) -> Address {
        self.address(self.ends[1])
    }

    fn address(&self, end: End) -> Address {
        let ip = IpAddr::from(end.ip);
        let address =
            Address::from_ip(if self.is_ipv6 == 0 { ip.to_canonical() } else { ip }, end.port);
        let is_scoped = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let scoped = address.as_ipv6().filter(|_| is_scoped).and_then(|mut ipv6| {
            ipv6.sin6_scope_id = self.scope.into();
            Address::from_bytes(ipv6.as_bytes()).ok()
        });
        scoped.unwrap_or(address)
    }

    /// A new anchor with this label. `flags` are those of `socket`.
    pub fn open(&self, flags: c_int) -> Result<c_int> {
        bound(self.as_bytes(), flags)
    }
}

pub fn bound(identity: &[u8], flags: c_int) -> Result<c_int> {
    let name = name_for(identity)?;
    let fd = socket::open(libc::AF_UNIX, libc::SOCK_STREAM | flags)?;
    Kernel(fd).bind(&name).map(|()| fd).inspect_err(|_| os::close(fd))
}

/// In hexadecimal, since tools read these names from `/proc/net/unix` as text.
pub fn name_for(identity: &[u8]) -> Result<Address> {
    let mut path = [0; PREFIX.len() + 2 * size_of::<Label>()];
    let nibbles = identity.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = nibbles.map(|nibble| nibble + if nibble < 10 { b'0' } else { b'a' - 10 });
    let text = PREFIX.iter().copied().chain(digits);
    let length = path.iter_mut().zip(text).map(|(place, byte)| *place = byte).count();
    Address::from_path(path.get(..length).ok_or(Errno::EINVAL)?)
}
