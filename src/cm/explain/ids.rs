//! Ids that cannot be made, are not this process's, or are not ready for a call.

use super::{OWN_CHANNEL, remedy};
use crate::cm::id::Id;
use abi::Errno;
use os::log::warning;

pub fn no_id(error: Errno) {
    let remedy = match error {
        Errno::EACCES => OWN_CHANNEL,
        Errno::EINVAL => "check the port space",
        _ => remedy(error),
    };
    warning!("cannot create an id: {error}; {remedy}");
}

pub fn unknown_id(uid: u64, is_inherited: bool) {
    if is_inherited {
        warning!("id {uid:#x} is not this process's: after fork, a child must create its own");
    } else {
        warning!("{uid:#x} is not a live id; check that it has not been destroyed already");
    }
}

/// For an id that is asked to `act` before it has a device.
pub fn too_early(id: &Id, act: &str) {
    warning!(
        "{id}: cannot {act}: it has no device yet; first resolve an address, and fetch the event"
    );
}

/// For a command that the kernel refused. EINVAL means that the id lacks what it `needs`.
pub fn refused_command(id: &Id, act: &str, needs: &str, error: Errno) {
    match error {
        Errno::EINVAL => warning!("{id}: cannot {act}: {error}; that needs {needs}"),
        Errno::EACCES => warning!("{id}: cannot {act}: {OWN_CHANNEL}"),
        _ => warning!("{id}: cannot {act}: {error}; {}", remedy(error)),
    }
}
