//! Says in the log why something failed, and what to do about it.
//!
//! The causes are investigated only when a line is written.

mod addresses;
mod deviceless;
mod events;
mod host;
mod ids;
mod queues;

pub(super) use addresses::{listening, not_listening, unbound, unresolved, unrouted};
pub(super) use events::{event, unconnected};
pub(super) use host::{no_channel, no_devices, unlisted, unopened};
pub(super) use ids::{no_id, refused_command, too_early, unknown_id};
pub(super) use queues::{Queue, uncreated};
pub use queues::{out_of_memory, uncreated_qp};

use abi::Errno;

const OWN_CHANNEL: &str = "the kernel refuses a channel that was opened before fork or under other credentials; create a new one";

/// For the errors that any step can meet.
pub(super) fn remedy(error: Errno) -> &'static str {
    match error {
        Errno::EACCES | Errno::EPERM => {
            "the node is unreadable: give this user read and write permission (udev's default is mode 0666)"
        }
        Errno::EMFILE | Errno::ENFILE => "raise the limit on open files (ulimit -n)",
        Errno::ENOMEM => "free some memory, or raise the locked-memory limit (ulimit -l)",
        _ => "see the kernel's log",
    }
}
