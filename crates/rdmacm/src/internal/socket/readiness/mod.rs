//! Readiness is pushed: a socket tells those who watch it when its poll events change.

mod channels;
mod deadline;
mod epoll_set;
mod events;
mod members;
mod waker;
mod watchers;

pub use channels::{Channels, OWN_KEY};
pub use deadline::{Spin, deadline_after, has_passed};
pub use epoll_set::{CallerPolled, EpollSet, Turn};
pub use events::Events;
pub use waker::{Sleeper, WakerPool};
pub use watchers::{WaitQueues, WaiterId, Wake, Watchers};
