//! Connecting the program's own socket to the relay of an rsocket that is connected already.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use abi::Errno;
use proto::address::Address;

use super::dispatcher::{RelayPermit, State};
use super::names::{Names, Reason, reason, relay_address};
use super::relay::Relay;
use super::reply::{self, Receiver, Sender};
use super::rsocket::{Options, Rsocket};
use super::sys::{Kernel, Owned};

/// How long either thread waits for the other's part.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a relay that has no leg yet looks whether the process is ending.
const EXIT_CHECK: Duration = Duration::from_millis(250);

/// The program's socket, once it has connected.
struct Attachment {
    address: Address,
    options: Options,
    relayed: Sender<()>,
}

/// An rsocket that waits for the program's socket. Dropping this resets it.
pub struct Dialed {
    process: u32,
    names: Names,
    relay: Address,
    attachment: Sender<Attachment>,
}

/// Where an isolated thread reports its rsocket, or why there is none.
pub type Offer = Sender<Result<Dialed, Reason>>;

impl Dialed {
    /// Disconnects the socket, blocking or not, and returns once it is connected to the relay.
    pub fn attach(self, fd: RawFd) -> Result<Names, Reason> {
        if self.process != std::process::id() {
            // Its lock may be held by a thread that this process does not have.
            std::mem::forget(self);
            return Err("the process was forked while it connected");
        }
        self.connect(Kernel(fd)).map_err(|_| "the socket could not be connected to its relay")
    }

    fn connect(self, socket: Kernel) -> abi::Result<Names> {
        let (family, deadline) = (socket.local_address()?.family(), Instant::now() + PATIENCE);
        let (relayed, confirmation) = reply::channel()?;
        socket.connect(&Address::from_bytes(&[0; size_of::<libc::sockaddr>()])?)?;
        socket.connect(&self.relay.seen_from(family))?;
        socket.wait(libc::POLLOUT, deadline);
        let (address, options) = (socket.local_address()?.unmapped(), Options::of(socket));
        self.attachment.send(Attachment { address, options, relayed });
        confirmation.receive(deadline).map(|()| self.names.seen_from(family))
    }
}

/// For an isolated thread: offers a connected rsocket to the program, and relays it if it is taken.
pub fn offer(state: &'static State, connected: Result<(Rsocket, Names), Reason>, offer: Offer) {
    let prepared = connected.and_then(|(remote, names)| {
        let permit = RelayPermit::take(state)?;
        let listener = Owned::listening(&relay_address(&names.peer)).map_err(reason)?;
        listener.set_abortive(true);
        let relay = listener.local_address().map_err(reason)?;
        let (attachment, attached) = reply::channel().map_err(reason)?;
        let dialed = Dialed { process: std::process::id(), names, relay, attachment };
        Ok((dialed, (remote, permit, listener, attached)))
    });
    let (dialed, (remote, permit, listener, attached)) = match prepared {
        Ok(prepared) => prepared,
        Err(why) => return offer.send(Err(why)),
    };
    let names = dialed.names;
    offer.send(Ok(dialed));
    if let Some((leg, attachment)) = await_leg(state, listener, &attached) {
        remote.apply(attachment.options);
        if let Ok(relay) = Relay::new(leg, remote, names, permit) {
            attachment.relayed.send(());
            relay.run(false);
        }
    }
}

/// Any local user can connect to the listener, but only the program's socket has its address.
fn await_leg(
    state: &State,
    listener: Owned,
    attached: &Receiver<Attachment>,
) -> Option<(Owned, Attachment)> {
    let attachment = loop {
        match attached.receive(Instant::now() + EXIT_CHECK) {
            Err(Errno::ETIMEDOUT) if !state.is_ending() => {}
            result => break result.ok()?,
        }
    };
    let deadline = Instant::now() + PATIENCE;
    while listener.wait(libc::POLLIN, deadline) && Instant::now() < deadline {
        let leg = listener.accept().ok()?;
        if leg.peer_address().is_ok_and(|it| it.socket_addr() == attachment.address.socket_addr()) {
            return Some((leg, attachment));
        }
    }
    None
}
