//! What a socket is at present.

use crate::internal::socket::datagram::Datagram;
use crate::internal::socket::listener::{Listener, Request};
use crate::internal::socket::reactor::{SharedId, SocketId};
use crate::internal::socket::stream::{Attempt, Connection};

#[expect(clippy::large_enum_variant, reason = "most sockets are connections")]
pub enum Role {
    /// With its id, if it is bound.
    Unconnected(Option<SocketId>),
    Listening(Listener),
    Connecting(Attempt),
    Answering(Request),
    Connected(Connection),
    Datagram(Datagram),
    Finished,
}

impl Role {
    pub fn id(&self) -> Option<&SocketId> {
        match self {
            Self::Unconnected(id) => id.as_ref(),
            Self::Listening(listener) => listener.id(),
            Self::Connecting(attempt) => Some(attempt.id()),
            Self::Answering(request) => Some(request.id()),
            Self::Connected(connection) => Some(connection.transport().id()),
            Self::Datagram(_) | Self::Finished => None,
        }
    }

    /// An earlier id of the same socket can still have had an event on its way.
    pub fn has_id(&self, id: &SharedId) -> bool {
        self.id().is_some_and(|own| own.is(id))
    }

    /// Takes the id of a socket that is only bound, or listens.
    pub fn take_port(&mut self) -> Option<SocketId> {
        match self {
            Self::Unconnected(id) => id.take(),
            Self::Listening(listener) => listener.take_id(),
            _ => None,
        }
    }

    /// The nearest of TCP's states, for `TCP_INFO`.
    pub fn tcp_state(&self) -> u8 {
        const ESTABLISHED: u8 = 1;
        const SYN_SENT: u8 = 2;
        const FIN_WAIT2: u8 = 5;
        const CLOSE: u8 = 7;
        const CLOSE_WAIT: u8 = 8;
        const LISTEN: u8 = 10;
        match self {
            Self::Connected(connection) => match connection.transport() {
                transport if transport.has_ended() => CLOSE,
                transport if transport.peer_has_ended() => CLOSE_WAIT,
                transport if transport.status().is_write_shut() => FIN_WAIT2,
                _ => ESTABLISHED,
            },
            Self::Connecting(_) => SYN_SENT,
            Self::Listening(_) => LISTEN,
            _ => CLOSE,
        }
    }
}
