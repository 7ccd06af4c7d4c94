//! What keeps every socket going while the program is elsewhere.
//!
//! One thread, the reactor, takes in completions and wakes readers, and waits for nothing else.
//! Whatever can be slow is done by workers. Both know a socket only as a [`Source`] with a [`Token`].

mod channel;
mod event_loop;
mod handle;
mod id;
mod releases;
mod sources;
mod spare_cqs;
mod timers;
mod token;
mod work_queues;
mod workers;

pub use channel::{Delivery, SocketId};
pub use event_loop::start;
pub use handle::{Handle, LentCq, Reactor};
pub use id::SharedId;
pub use sources::{LockWait, Source, Sources};
pub use token::Token;
pub use work_queues::Lane;
pub use workers::Inbox;
