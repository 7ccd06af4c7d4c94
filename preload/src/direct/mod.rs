//! Direct peers: programs that speak plain rsockets, such as native ones and rdma-core's preload.
//!
//! The program's descriptor is still a TCP socket. It is connected, within this host, to a relay:
//! a thread that copies between that *leg* and an rsocket. All such threads have a descriptor table
//! of their own, so the program's threads reach them only through memory and through the kernel.
//!
//! Call these with signals blocked and cancellation off, within `os::thread::as_library`.

// Each module imports only from those in the groups after its own.
mod handshake;

mod dial;
mod exit;
mod service;

mod attach;
mod port_lock;

mod relay;

mod label;
mod pipe;

mod dispatcher;
mod rsocket;

mod names;
mod reply;
#[allow(unsafe_code)]
mod sys;

pub use attach::Dialed;
pub use dial::{dial, may_dial};
pub use dispatcher::{has_relays, stop};
pub use exit::{finish, outlive_daemon, outlive_exec};
pub use handshake::{handshake, wants_handshake};
pub use label::{Claim, claim, names_of};
pub use names::{Names, Reason, may_be_relayed};
pub use service::serve;
