//! What a worker does for a socket: its connection events in order, then whatever else is due.

use super::service::CmEvent;
use super::socket::{Role, Socket};
use abi::Errno;
use os::sync::Mutex;

/// Only a listener comes near it. A request beyond it is rejected.
const MAX_EVENTS: usize = 8192;

/// The events that wait for a socket's turn. The reactor fills it without the socket's lock.
#[derive(Default)]
pub struct Inbox(Mutex<Events>);

#[derive(Default)]
struct Events {
    waiting: Vec<CmEvent>,
    has_lost_one: bool,
}

impl Inbox {
    /// Gives the event back if there is no room. The socket then fails, unless it `can_be_lost`.
    #[expect(clippy::result_large_err, reason = "boxing it would need memory")]
    pub fn push(&self, event: CmEvent, can_be_lost: bool) -> Result<(), CmEvent> {
        let mut events = self.0.lock();
        let is_full = can_be_lost && events.waiting.len() >= MAX_EVENTS;
        if is_full || events.waiting.try_reserve(1).is_err() {
            events.has_lost_one |= !can_be_lost;
            return Err(event);
        }
        events.waiting.push(event);
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Part {
    Client,
    Listener,
    Request,
    Connection,
    Datagram,
}

impl Socket {
    fn part(&self) -> Option<Part> {
        match self.lock().role {
            Role::Connecting(_) => Some(Part::Client),
            Role::Listening(_) => Some(Part::Listener),
            Role::Answering(_) => Some(Part::Request),
            Role::Connected(_) => Some(Part::Connection),
            Role::Datagram(_) => Some(Part::Datagram),
            Role::Unconnected(_) | Role::Finished => None,
        }
    }

    pub(super) fn take_turn(&self) {
        let events = std::mem::take(&mut *self.inbox.0.lock());
        for event in events.waiting {
            event.deliver(|event, request| match (self.part(), request) {
                (Some(Part::Listener), Some(request)) => {
                    self.on_request(request, event.private_data())
                }
                (Some(Part::Listener), None) => self.on_listener_event(event),
                (Some(Part::Client), None) => self.on_connect_event(event),
                (Some(Part::Connection), None) => self.on_connection_event(event),
                (Some(Part::Datagram), None) => self.on_datagram_event(event),
                _ => {}
            });
        }
        let loss = events.has_lost_one.then_some(Errno::ENOMEM);
        match self.part() {
            Some(Part::Client) => self.lock().check_attempt(loss),
            Some(Part::Listener) => self.tend_listener(),
            Some(Part::Request) => self.answer(),
            Some(Part::Connection) => self.tend_connection(loss),
            Some(Part::Datagram) => self.tend_datagram(),
            None => {}
        }
    }
}
