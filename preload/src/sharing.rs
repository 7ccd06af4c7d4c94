//! Descriptors that go where our exports do not reach: to stdio, or to another process.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::abi::{Errno, Result};
use crate::anchor::Label;
use crate::os::memory::Mapped;
use crate::os::{self, quietly};
use crate::slots::{self, Role};
use crate::startup::Reason;
use crate::{listener, rendezvous, state};

/// Counts the claims of a whole family of forks. An owner that sees it move answers them before
/// its next call, or its own bytes could overtake those that a child wrote earlier.
static CLAIMS: Mapped<AtomicU32> = Mapped::new();
static ANSWERED: AtomicU32 = AtomicU32::new(0);

pub fn prepare() -> Result<()> {
    CLAIMS.get_or_map(libc::MAP_SHARED).map(drop).ok_or(Errno::ENOMEM)
}

fn claims() -> u32 {
    CLAIMS.get().map_or(0, |claims| claims.load(SeqCst))
}

#[inline]
pub fn has_news() -> bool {
    claims() != ANSWERED.load(SeqCst)
}

/// Runs `answer`, after which the claims so far count as answered.
pub fn answering(answer: impl FnOnce()) {
    let claims = claims();
    answer();
    ANSWERED.store(claims, SeqCst);
}

/// Hands over a descriptor that is about to reach another process.
pub fn send_away(fd: c_int) {
    if let Role::Direct(rsocket) = slots::role(fd)
        && slots::is_owner()
    {
        state::with(|state| state.mark_shared(rsocket));
    }
    hand_over(fd);
}

/// Makes `fd` work without our help, for whoever holds it.
pub fn hand_over(fd: c_int) {
    if !slots::role(fd).is_tracked() {
        return;
    }
    let is_owner = slots::is_owner();
    match slots::get(fd) {
        Role::Direct(rsocket) if is_owner => state::with(|state| state.start_relay(rsocket)),
        Role::Connecting(rsocket) if is_owner => {
            state::with(|state| state.fall_back(rsocket, Reason::Because("the socket is shared")));
        }
        Role::Invited | Role::Inviting if is_owner && rendezvous::complete(fd) => hand_over(fd),
        Role::Direct(_) | Role::Inherited => {
            if let Some(label) = Label::of(fd) {
                quietly(|| label.call_broker(fd));
                CLAIMS.get().inspect(|claims| _ = claims.fetch_add(1, SeqCst));
            }
            if is_owner {
                slots::change(fd, Role::Plain);
            }
        }
        Role::Listening(mailbox) => quietly(|| listener::ask_for_port(mailbox)),
        _ => {}
    }
}

/// Hands over what a new program would inherit.
pub fn before_new_program() {
    for (fd, role) in slots::in_use().then(slots::all).into_iter().flatten() {
        if role.is_tracked() && quietly(|| os::survives_exec(fd)) {
            hand_over(fd);
        }
    }
    if slots::in_use() && slots::is_owner() && slots::caller() == slots::Caller::Program {
        state::with(|state| {
            state.inheritable_relays().into_iter().for_each(|rsocket| state.mark_shared(rsocket));
        });
    }
}
