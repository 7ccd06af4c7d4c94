//! Which of the processes that share a listener holds its rsocket port.
//!
//! The holder listens at a Unix socket that is named after the address. The others connect there,
//! and the end of that connection tells them to try again.

use std::time::Instant;

use abi::{Errno, Result};
use libc::{POLLIN, uid_t};
use os::heap;
use proto::address::Address;

use super::rsocket::PAUSE;
use super::sys::{self, Kernel, Owned};

/// Further heirs wait in the kernel's queue, which serves them as well.
const MAX_HEIRS: usize = 256;

pub enum Standing {
    Holder(PortLock),
    /// With a socket that becomes readable when the holder has gone.
    Heir(Owned),
}

#[derive(Default)]
pub struct PortLock {
    /// None if a user who has no claim to the port has taken the name.
    listener: Option<Owned>,
    heirs: Vec<Owned>,
}

fn address_of(port: &Address) -> Result<Address> {
    sys::abstract_address(format_args!("port/{}", port.unmapped()))
}

fn connect(port: &Address) -> Result<Owned> {
    let socket = Owned::open(libc::AF_UNIX)?;
    socket.connect(&address_of(port)?).map(|()| socket)
}

/// Whether a preloaded program of ours or root's holds the port, at that address or at all of them.
pub fn is_held(port: &Address) -> bool {
    let [v4, v6] =
        [libc::AF_INET, libc::AF_INET6].map(|it| Address::any(it).with_port(port.port()));
    [*port, v4, v6].iter().any(|port| connect(port).is_ok_and(|it| it.has_trusted_peer(None)))
}

impl PortLock {
    /// `owner` is that of the listening socket.
    pub fn take(port: &Address, owner: Option<uid_t>) -> Result<Standing> {
        // The holder may go, or may have yet to listen.
        for _ in 0..10 {
            match Owned::listening(&address_of(port)?) {
                Ok(it) => {
                    return Ok(Standing::Holder(Self { listener: Some(it), heirs: Vec::new() }));
                }
                Err(Errno::EADDRINUSE) => {}
                Err(error) => return Err(error),
            }
            match connect(port) {
                Ok(socket) if socket.has_trusted_peer(owner) => return Ok(Standing::Heir(socket)),
                Ok(_) => break,
                Err(_) => std::thread::sleep(PAUSE),
            }
        }
        Ok(Standing::Holder(Self::default()))
    }

    pub fn entry(&self) -> libc::pollfd {
        let listener = self.listener.as_deref().filter(|_| self.heirs.len() < MAX_HEIRS);
        listener.unwrap_or(&Kernel(-1)).entry(POLLIN)
    }

    /// Heirs that have left would otherwise fill the kernel's queue.
    pub fn admit_heir(&mut self) -> Result<()> {
        self.heirs.retain(|heir| !heir.wait(POLLIN, Instant::now()));
        heap::push(&mut self.heirs, self.listener.as_ref().ok_or(Errno::EAGAIN)?.accept()?)
    }
}
