//! Sockets over RDMA. On the wire they are upstream's; in behaviour, the kernel's.
//!
//! Locks are taken in this order: a listener, a socket, an id, an epoll set, then a backlog and the
//! reactor's tables. No control verb is called under a connected socket's lock.

// Each module imports only from those in the groups after its own.
mod epoll;
mod poll;

mod handle;

mod registration;

mod sock;

mod datagram;
mod listener;
mod runtime;

mod stream;

mod backlog;
mod link;

mod config;

mod options;
mod reactor;
mod readiness;

pub use datagram::Received;
pub use epoll::Epoll;
pub use handle::Socket;
pub use poll::{Target, poll};
pub use readiness::{deadline_after, has_passed};
pub use registration::{Interest, Registration};
pub use sock::{Blocking, end_streams, is_running};
