//! How a holder of the program's end of a leg learns the connection's true addresses.
//!
//! Each relay answers at a Unix socket that is named after its leg, with those addresses and a
//! token. The process that accepts a leg *claims* it by sending the token on it, which nobody else
//! can. Until then the relay has sent just the greeting, and forwards nothing.

use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::{Errno, Result};
use libc::uid_t;
use proto::address::{Address, family_length};

use super::names::{Names, may_be_relayed};
use super::sys::{self, Kernel, Owned};

/// It gets a leg past `TCP_DEFER_ACCEPT`.
pub const GREETING: [u8; 1] = [0];
/// How long a holder waits for the relay, whose process may be stopped.
const PATIENCE: Duration = Duration::from_secs(5);
const TOKEN_SIZE: usize = 8;
const ADDRESS_SIZE: usize = size_of::<libc::sockaddr_in6>();
const ANSWER_SIZE: usize = TOKEN_SIZE + 2 * ADDRESS_SIZE;
/// The token, and the id of the process that claims.
pub const CLAIM_SIZE: usize = TOKEN_SIZE + size_of::<u32>();

type Token = [u8; TOKEN_SIZE];

fn address_of(relay: &Address, program: &Address) -> Result<Address> {
    sys::abstract_address(format_args!("relay/{}/{}", relay.unmapped(), program.unmapped()))
}

pub struct Label {
    listener: Owned,
    token: Token,
    names: Names,
}

impl Label {
    /// For the leg between those two addresses.
    pub fn publish(relay: &Address, program: &Address, names: Names) -> Result<Self> {
        let listener = Owned::listening(&address_of(relay, program)?)?;
        Ok(Self { listener, token: sys::random()?, names })
    }

    pub fn entry(&self) -> libc::pollfd {
        self.listener.entry(libc::POLLIN)
    }

    pub fn answer(&self) -> Result<()> {
        let mut answer = [0; ANSWER_SIZE];
        let (token, addresses) = answer.split_at_mut(TOKEN_SIZE);
        token.copy_from_slice(&self.token);
        let names = [self.names.local, self.names.peer];
        for (mut room, address) in addresses.chunks_mut(ADDRESS_SIZE).zip(names) {
            let _ = room.write(address.bytes());
        }
        self.listener.accept().map(|asker| _ = asker.send(&answer))
    }

    /// The process that has sent `claim`, if it is one.
    pub fn claimant(&self, claim: &[u8]) -> Option<u32> {
        claim.strip_prefix(&self.token)?.try_into().ok().map(u32::from_ne_bytes)
    }
}

/// ECONNREFUSED if the socket is no leg. The relay's user must be root, ours or `owner`.
fn ask(local: &Address, peer: &Address, owner: Option<uid_t>) -> Result<(Names, Token)> {
    let socket = Owned::open(libc::AF_UNIX)?;
    socket.connect(&address_of(peer, local)?)?;
    if !socket.has_trusted_peer(owner) {
        return Err(Errno::EACCES);
    }
    let (mut answer, mut token) = ([0; ANSWER_SIZE], Token::default());
    socket.wait(libc::POLLIN, Instant::now() + PATIENCE);
    let length = socket.receive(&mut answer, 0)?;
    let mut rest = answer.get(..length).unwrap_or_default();
    rest.read_exact(&mut token).map_err(|_| Errno::EPROTO)?;
    let mut addresses = rest.chunks_exact(ADDRESS_SIZE).filter_map(|bytes| {
        let length = family_length(Address::from_bytes(bytes).ok()?.family())?;
        Address::from_bytes(bytes.get(..length)?).ok()
    });
    let names = addresses.next().zip(addresses.next()).map(|(local, peer)| Names { local, peer });
    Ok((names.ok_or(Errno::EPROTO)?.seen_from(local.family()), token))
}

#[expect(clippy::large_enum_variant, reason = "a signal handler cannot allocate")]
pub enum Claim {
    /// It is an ordinary local client.
    Plain,
    Client(Names),
    /// The program must not get it.
    Refused,
}

/// Judges a socket that has just been accepted. A direct client is refused unless the listener
/// `admits` those, or if there is no free descriptor. It is safe in a signal handler.
pub fn claim(listener: RawFd, accepted: RawFd, peer: &Address, admits: bool) -> Claim {
    let socket = Kernel(accepted);
    let local = may_be_relayed(peer).then(|| socket.local_address().ok()).flatten();
    let Some(local) = local.filter(|it| it.unmapped().ip().is_some_and(|ip| !ip.is_loopback()))
    else {
        return Claim::Plain;
    };
    match ask(&local, peer, Kernel(listener).owner()) {
        Ok((names, token)) if admits && send_claim(socket, token).is_ok() => Claim::Client(names),
        // A relay that has gone has reset its leg.
        Err(Errno::ECONNREFUSED) if socket.peer_address().is_ok() => Claim::Plain,
        _ => Claim::Refused,
    }
}

fn send_claim(socket: Kernel, token: Token) -> Result<()> {
    // Polling would miss the greeting under a low-water mark.
    let deadline = Instant::now() + PATIENCE;
    while socket.receive(&mut GREETING.clone(), 0) == Err(Errno::EAGAIN) {
        if Instant::now() >= deadline {
            return Err(Errno::ETIMEDOUT);
        }
        socket.wait(libc::POLLIN, Instant::now() + Duration::from_millis(1));
    }
    let mut claim = [0; CLAIM_SIZE];
    claim[..TOKEN_SIZE].copy_from_slice(&token);
    claim[TOKEN_SIZE..].copy_from_slice(&std::process::id().to_ne_bytes());
    (socket.send(&claim)? == CLAIM_SIZE).then_some(()).ok_or(Errno::EIO)
}

/// For a socket that came from another program, and has `peer`: its true addresses, if it is
/// relayed. It is safe in a signal handler.
pub fn names_of(fd: RawFd, peer: &Address) -> Option<Names> {
    let local = may_be_relayed(peer).then(|| Kernel(fd).local_address().ok())??;
    ask(&local, peer, Kernel(fd).owner()).ok().map(|(names, _)| names)
}
